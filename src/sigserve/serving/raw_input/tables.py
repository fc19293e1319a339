"""Uploaded CSV files and form fields, as the columns of a table."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.codecs.csv.options import Unannounced
from sigserve.codecs.files.uploads import Part
from sigserve.errors import InputError
from sigserve.model.signature import Signature
from sigserve.recipes import csv_tables, raw_values
from sigserve.recipes.steps.tables import ROW
from sigserve.text import quoted


def table_of(
    parts: Sequence[Part], signature: Signature, most_cells: int, model_keys: Collection[str] = ()
) -> raw_values.Table:
    """The fields of a form are one row. Files are joined."""
    if all(part.file_name is None and part.field and not part.is_csv for part in parts):
        names = [part.field for part in parts]
        if twice := [name for name in signature.inputs if names.count(name) > 1]:
            raise InputError(f"The table has the column {quoted(twice)} twice. Give each once.")
        return raw_values.Table(np.array([[part.as_text() for part in parts]], object), names)
    most, reading = most_cells // len(parts), Unannounced()
    files = [
        csv_tables.read(part.title, part.as_table_text(reading, []), signature, reading, most, [], model_keys)
        for part in parts
    ]
    if len({(*file.names, file.width) for file in files}) > 1:
        raise InputError("The uploads have different columns. Send CSV files with one header.")
    return raw_values.Table(np.concatenate([file.cells for file in files]), files[0].names)


def for_recipe(table: raw_values.Table, signature: Signature) -> dict[str, Array]:
    if ROW in signature.inputs:
        return raw_values.fit_table(table, signature)
    if not table.names:
        return {ROW: table.cells}
    return {name: table.cells[:, at] for at, name in enumerate(table.names)}
