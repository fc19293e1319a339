"""The files that tests/generators/side_files.py saved with real libraries, and their golden values."""

import json
import tarfile
from pathlib import Path

import numpy as np

SAVED = Path(__file__).parents[1] / "recipes" / "side_files" / "saved"


def releases(library):
    return sorted(path.name.removesuffix(".tar.gz") for path in SAVED.glob(f"{library}*"))


def extract(path, folder):
    with tarfile.open(path) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # which came with Python 3.11.4
        archive.extractall(folder)


def unpack(release, folder):
    """Returns the golden values."""
    extract(SAVED / f"{release}.tar.gz", folder)
    return json.loads((folder / "golden.json").read_text())


def texts(values):
    """As a step gets them. NaN is an empty cell."""
    return np.array([b"" if value != value else str(value).encode() for value in values], object)


def through(steps, values):
    """The one result of the steps, which must be of the type and shape that they promised."""
    specs = steps[0].takes()
    for step in steps:
        specs, values = step.gives(specs), step.apply(values)
    [spec], [result] = specs.values(), values.values()
    assert result.dtype == spec.dtype.name
    assert all(promised in (-1, size) for promised, size in zip(spec.shape, result.shape, strict=True))
    return result
