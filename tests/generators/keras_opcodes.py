"""Write the opcode numbers that the Lambda reader needs, as each Python reports them.

python keras_opcodes.py PYTHON...   (2.7, 3.5 to 3.14)
"""

import json
import subprocess
import sys
from pathlib import Path

TARGET = Path(__file__).parents[2] / "src/sigserve/formats/keras/lambdas/opcodes.json"
REPORT = """
import json, opcode, sys
caches = getattr(opcode, "_inline_cache_entries", {})
caches = caches if isinstance(caches, dict) else dict(zip(opcode.opname, caches))
print(json.dumps(["%d.%d" % sys.version_info[:2], [
    [number, name, caches.get(name, 0), "by" * (number in opcode.hasjrel) + "to" * (number in opcode.hasjabs)]
    for name, number in opcode.opmap.items() if 0 < number < 256 and not name.startswith("INSTRUMENTED")
]]))
"""


def entry(number, name, caches, jump):
    return ":".join([str(number), name, str(caches or ""), jump]).rstrip(":")


if __name__ == "__main__":
    tables = dict(json.loads(subprocess.check_output([python, "-c", REPORT])) for python in sys.argv[1:])
    lines = {version: " ".join(entry(*row) for row in sorted(rows)) for version, rows in tables.items()}
    TARGET.write_text(json.dumps(lines, indent=0) + "\n")
