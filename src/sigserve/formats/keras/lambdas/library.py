"""Recognise a library's own function that was given to a Lambda, as in `Lambda(tf.abs)`.

Keras stores the name of such a function, or else its bytecode, which reaches into the library's insides.
"""

from __future__ import annotations

import re

from sigserve.formats.keras.lambdas import allowed

_HOMES = {
    r"keras\.(src\.)?(legacy\.)?backend(\.tensorflow_backend)?$": ("K",),
    r"keras\.(src\.)?activations": ("keras.activations",),
    r"keras\.(src\.)?ops": ("ops",),
    r"tensorflow(_core)?\.python\.ops\.(gen_)?(nn|math|array|image|clip)_": (
        "tf",
        "tf.nn",
        "tf.image",
        "tf.math",
    ),
}
# The name does not tell the two versions of these apart.
_AMBIGUOUS = ("dropout", "resize", "where")


def listed_function(origin: str, name: str) -> str | None:
    """The path on the allow-list of the function `name` from `origin`, which is a module or its file."""
    module = re.sub(r"[/\\]", ".", origin[-300:].removesuffix(".py"))
    if application := re.search(r"keras[._](?:src\.)?applications\.(\w+)$", module):
        path = f"keras.applications.{application[1]}.{name}"
        return path if allowed.is_function(path) else None
    homes = next((homes for pattern, homes in _HOMES.items() if re.search(pattern, module)), ())
    paths = (f"{home}.{name.removesuffix('_v2')}" for home in homes if not name.startswith(_AMBIGUOUS))
    return next(filter(allowed.is_function, paths), None)
