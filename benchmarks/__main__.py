"""Run the named suites, or all, and print a Markdown table. The exit status is 1 if a target is missed."""

import os
import platform
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks import looking, page, rest, scoring

SUITES = {
    "page": page.page,
    "show": looking.show,
    "rest": rest.rest,
    "tree": looking.tree,
    "scaling": looking.scaling,
    "memory": looking.memory,
    "score-parquet": scoring.parquet,
    "score-csv": scoring.csv,
    "score-memory": scoring.memory,
}


def main(names):
    if unknown := set(names) - SUITES.keys():
        sys.exit(f"There is no suite {min(unknown)}. The suites are {', '.join(SUITES)}.")
    print(
        f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python "
        f"{platform.python_version()}, TensorFlow {version('tensorflow')}\n"
    )
    print("| Measure | Medians | Ratio | Target |\n|---|---|---|---|")
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        for name in names or SUITES:
            for result in SUITES[name](Path(scratch)):
                print(result.row(), flush=True)
                missed |= not result.is_met
    return int(missed)


sys.exit(main(sys.argv[1:]))
