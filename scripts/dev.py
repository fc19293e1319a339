"""Install everything into .venv, then run the demo, the tests or the benchmarks. Needs only Python 3.11+.

python3 scripts/dev.py demo [serve flags]    serve the broken example
python3 scripts/dev.py test [pytest flags]   run the tests; gets two browsers and nginx with apt-get if it may
python3 scripts/dev.py lint                  run ruff, import-linter, and mypy for Linux, macOS and Windows
python3 scripts/dev.py bench [suite ...]     run the benchmarks
python3 scripts/dev.py install               only install
python3 scripts/dev.py lock                  pin the dependencies anew
"""

import ctypes.util
import hashlib
import os
import shutil
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
BIN = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
LOCK = ROOT / "requirements.lock"
PLATFORMS = ("linux", "darwin", "win32")
# Debian's packages that some tests need, and the programs that show that each is there.
PACKAGES = {
    "chromium": ("chromium", "chromium-browser", "google-chrome"),
    "curl": ("curl",),
    "firefox-esr": ("firefox-esr", "firefox"),
    "nginx": ("nginx", "/usr/sbin/nginx"),
}


def succeeds(program, *arguments):
    return subprocess.run([BIN / program, *arguments], cwd=ROOT, capture_output=True).returncode == 0


def call(program, *arguments):
    if status := subprocess.run([BIN / program, *arguments], cwd=ROOT).returncode:
        sys.exit(status)


def call_side_by_side(commands):
    """Each command's output is printed in one piece, under its name."""

    def run(command):
        program, *arguments = command
        return subprocess.run([BIN / program, *arguments], cwd=ROOT, capture_output=True, text=True)

    status = 0
    with ThreadPoolExecutor() as pool:
        for command, done in zip(commands, pool.map(run, commands), strict=True):
            print(f"$ {' '.join(command)}\n{done.stdout}{done.stderr}", flush=True)
            status = status or done.returncode
    sys.exit(status)


def install(extras):
    wanted = hashlib.sha256(
        LOCK.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)
    ).hexdigest()
    stamps = [ENVIRONMENT / f"installed{name}" for name in dict.fromkeys((extras, "[dev]"))]
    if any(stamp.is_file() and stamp.read_text() == wanted for stamp in stamps):
        return
    print(f"Installing into {ENVIRONMENT}. With TensorFlow, that is about 700 MB to download.", flush=True)
    if not any(BIN.glob("pip*")):
        try:
            venv.create(ENVIRONMENT, with_pip=True)
        except (subprocess.CalledProcessError, SystemExit):
            sys.exit(
                "This Python cannot make a virtual environment. On Debian and Ubuntu, install python3-venv."
            )
    pip = ("python", "-m", "pip", "--disable-pip-version-check")
    options = ("install", "--quiet", "--constraint", LOCK)
    settings = subprocess.run(
        [BIN / pip[0], *pip[1:], "config", "list"], capture_output=True, text=True
    ).stdout
    # uv takes minutes less, but knows nothing of a package index that pip was told to use.
    if not (
        ".index-url" not in settings
        and succeeds(*pip, *options, "uv")
        and succeeds("uv", "pip", *options, "--python", BIN / "python", "--editable", f".{extras}")
    ):
        call(*pip, *options, "--no-compile", "--editable", f".{extras}")
    stamps[0].write_text(wanted)


def install_programs():
    """Where this fails, the tests that need the program are skipped, and say why."""
    missing = [package for package, programs in PACKAGES.items() if not any(map(shutil.which, programs))]
    if sys.platform == "linux" and not ctypes.util.find_library("vulkan"):
        missing.append("libvulkan1")  # the tests of --device run on Chromium's software driver
    if not missing:
        return

    def as_root(*command):
        sudo = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
        command = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", *command]
        return shutil.which(command[0]) and subprocess.run(command, stdout=subprocess.DEVNULL).returncode == 0

    if shutil.which("apt-get") and as_root("true"):
        print(f"Installing {', '.join(missing)} with apt-get, for the tests.", flush=True)
        as_root("apt-get", "update")
        install = ("apt-get", "-o", "DPkg::Lock::Timeout=120", "install", "--yes", "--no-install-recommends")
        added = [package for package in missing if as_root(*install, package)]
        if "nginx" in added and Path("/run/systemd/system").is_dir():  # the package starts it on port 80
            as_root("systemctl", "disable", "--now", "nginx")
        missing = [package for package in missing if package not in added]
    if missing:
        print(f"Could not install {', '.join(missing)}. The tests that need it will be skipped.", flush=True)


def become(program, *arguments):
    """Hand the process over, so that signals reach the program itself."""
    os.chdir(ROOT)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # without bytecode, TensorFlow starts half as fast
    if os.name == "nt":
        sys.exit(call(program, *arguments))
    os.execv(BIN / program, [str(BIN / program), *arguments])


def main(task="", *arguments):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"sigserve needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    if task not in ("demo", "test", "lint", "bench", "install", "lock"):
        sys.exit(__doc__)
    install("" if task == "demo" else "[dev]")
    # pip leaves an editable install uncompiled, and PYTHONDONTWRITEBYTECODE would keep it so.
    call("python", "-m", "compileall", "-q", "src")
    if task == "demo":
        become("sigserve", "serve", "examples/relations", *arguments)
    elif task == "test":
        install_programs()
        become("python", "-m", "pytest", f"--numprocesses={min((os.cpu_count() or 1) + 1, 4)}", *arguments)
    elif task == "bench":
        become("python", "-m", "benchmarks", *arguments)
    elif task == "lock":
        flags = [
            "--extra=dev",
            "--universal",
            "--python-version=3.11",
            "--no-header",
            "--no-annotate",
            "--quiet",
        ]
        call("uv", "pip", "compile", "pyproject.toml", *flags, "--output-file", LOCK, *arguments)
    elif task == "lint":
        call("ruff", "check")
        call("ruff", "format", "--check")
        # A cache holds one platform, so each has its own.
        types = [("mypy", f"--platform={name}", f"--cache-dir=.mypy_cache/{name}") for name in PLATFORMS]
        call_side_by_side([*types, ("lint-imports",)])


if __name__ == "__main__":
    main(*sys.argv[1:])
