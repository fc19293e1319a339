"""Python runs this as it starts. It hands a command that needs TensorFlow to `server.py`.

This process then stands in for the fork: it passes signals on, and ends as the fork does.
"""

import os
import sys

# A test names a script example.py to have it forked, as with the manual's blocks of Python.
SCRIPTS = ("sigserve", "tensorflow_model_server", "example.py")
WITHOUT_TENSORFLOW = {"show", "check", "--help", "--version"}


def is_worth_a_fork(arguments):
    if arguments[:2] == ["-P", "-c"]:
        return arguments[2].startswith("from sigserve.")  # a helper process
    is_known = bool(arguments) and os.path.basename(arguments[0]) in SCRIPTS
    return is_known and not WITHOUT_TENSORFLOW & set(arguments)


def inherited_descriptors():
    listed = map(int, os.listdir("/proc/self/fd"))
    return [each for each in listed if os.path.lexists(f"/proc/self/fd/{each}") and os.get_inheritable(each)]


def stand_in(address):
    """Returns only if the server declines, and then this process runs the command itself."""
    import marshal
    import signal
    import socket

    descriptors = inherited_descriptors()
    request = (sys.prefix, sys.path, sys.orig_argv, dict(os.environ), os.getcwd(), descriptors, os.getpid())
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.connect(address)
        socket.send_fds(server, [marshal.dumps(request)], descriptors)
        fork = int(server.recv(20))
        if not fork:
            return
        with open("/proc/self/comm", "w") as name:  # for `servers.children`
            name.write(f"fork {fork}")

        def pass_on(number, frame):
            if os.path.exists(f"/proc/{fork}"):
                os.kill(fork, number)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, pass_on)
        status = int(server.recv(20))
    if status < 0:
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


if os.environ.get("SIGSERVE_TEST_FORK_SERVER") and is_worth_a_fork(sys.orig_argv[1:]):
    stand_in(os.environ["SIGSERVE_TEST_FORK_SERVER"])
