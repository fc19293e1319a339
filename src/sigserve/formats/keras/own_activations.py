"""Tell whether `swish` in a file is Keras's, or a script's own. Files store both by name alone."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sigserve.formats.keras.catalog import CLASSIC_ACTIVATIONS
from sigserve.formats.scripts import nearby
from sigserve.formats.scripts.parsing import Script, raw_text, read_scripts
from sigserve.formats.scripts.statements import called_name, root_of

_LIBRARIES = ("keras", "tensorflow", "tf_keras")


@dataclass
class Uses:
    """What one script does with the name of an activation."""

    path: Path
    functions: list[str | ast.Lambda] = field(default_factory=list)
    """The repository's functions that it gives to Keras under that name."""
    is_registered: bool = False
    """It is in `get_custom_objects()`, so that the name in quotes means that function too."""
    uses_built_in: bool = False


def own_activations(names: Collection[str], model: Path, is_keras_3: bool) -> dict[str, list[Uses]]:
    """Those of the names that scripts near the model give a function of their own, with those scripts."""
    texts = {path: raw_text(path) for path in nearby.scripts_near(model)} if names else {}
    found = {name: _givers(name.rpartition(">")[2], model, texts, is_keras_3) for name in names}
    return {name: givers for name, givers in found.items() if givers}


def _givers(name: str, model: Path, texts: dict[Path, str], is_keras_3: bool) -> list[Uses]:
    paths = [path for path, text in texts.items() if name in text]
    signs = re.compile(rf"def +{re.escape(name)}\b|custom_object")
    if not any(signs.search(texts[path]) for path in paths):
        return []
    with_keras = [path for path in paths if re.search(r"keras|import \*", texts[path])]
    uses = [_uses(name, script, texts, is_keras_3) for script in read_scripts(with_keras)]
    givers = [each for each in uses if each.functions]
    # The script of this model may take Keras's, while that of another model has its own.
    naming = [each for each in uses if model.name in texts[each.path]]
    if any(each.uses_built_in for each in naming):
        imports = " ".join(
            re.findall(r"\b(?:from|import) [\w., ]+", "\n".join(texts[e.path] for e in naming))
        )
        modules = re.findall(r"\w+", imports)
        return [
            each for each in givers if each in naming or (each.is_registered and each.path.stem in modules)
        ]
    return givers


def _uses(name: str, script: Script, texts: dict[Path, str], is_keras_3: bool) -> Uses:
    uses, registered = Uses(script.path), []
    nodes = list(ast.walk(script.tree))
    imported = _imported(nodes, texts)

    def own(value: ast.expr) -> str | None:
        """The name of the repository's function that this refers to."""
        if not isinstance(value, ast.Name | ast.Attribute):
            return None
        root = root_of(value) or ""
        word = value.attr if isinstance(value, ast.Attribute) else imported.get(root) or root
        definition = re.compile(rf"def +{word}\b")
        if isinstance(value, ast.Name) and definition.search(script.text):
            return word
        is_local = imported.get(root, root) is not None
        return word if is_local and any(map(definition.search, texts.values())) else None

    for node in nodes:
        for value in _entries(name, node):
            inner = value.args[0] if isinstance(value, ast.Call) and value.args else value  # Activation(f)
            if function := inner if isinstance(inner, ast.Lambda) else own(inner):
                registered.append(function)
        for value in _passed_on(node):
            word = getattr(value, "attr", None) or getattr(value, "id", "")
            is_named = name in (word, imported.get(word))
            if is_named and own(value):
                # Many scripts have a `sigmoid` in NumPy, for a network or a plot of their own.
                if name not in CLASSIC_ACTIVATIONS or _may_make_layer(node, imported):
                    uses.functions.append(name)
            elif isinstance(node, ast.Call):
                uses.uses_built_in |= is_named or (isinstance(value, ast.Constant) and value.value == name)
    # Keras 3 takes its own function for a name in quotes, whatever is registered.
    if registered and "custom_object" in script.text and not (is_keras_3 and uses.uses_built_in):
        uses.functions += registered
        uses.is_registered = bool(re.search("get_custom_objects|custom_object_scope", script.text))
        uses.uses_built_in &= not uses.is_registered
    return uses


def _may_make_layer(node: ast.AST, imported: dict[str, str | None]) -> bool:
    """Whether it calls a class from a library."""
    if not isinstance(node, ast.Call) or not called_name(node)[:1].isupper():
        return False
    root = root_of(node.func) or ""
    return imported[root] is None if root in imported else imported.get("*", "") is None


def _imported(nodes: Sequence[ast.AST], scripts: Collection[Path]) -> dict[str, str | None]:
    """The original of each imported name. None for what comes from a library."""
    local = {part for path in scripts for part in path.with_suffix("").parts}.difference(_LIBRARIES)
    found: dict[str, str | None] = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                package = (getattr(node, "module", None) or alias.name).partition(".")[0]
                is_local = package in local or bool(getattr(node, "level", None))
                found[alias.asname or alias.name.partition(".")[0]] = alias.name if is_local else None
    return found


def _entries(name: str, node: ast.AST) -> list[ast.expr]:
    """What it puts into a dictionary under the name."""
    match node:
        case ast.Dict(keys, values):
            pairs = zip(keys, values, strict=True)
            return [value for key, value in pairs if isinstance(key, ast.Constant) and key.value == name]
        case ast.Assign([ast.Subscript(slice=ast.Constant(key))], value) if key == name:
            return [value]
        case ast.Call() if called_name(node) in ("dict", "update"):
            return [each.value for each in node.keywords if each.arg == name]
    return []


def _passed_on(node: ast.AST) -> list[ast.expr]:
    """The values that may reach a layer from here. A Lambda stores its function's code, and not its name."""
    match node:
        case ast.Call(function, args, keywords):
            called = called_name(node)
            is_own_helper = isinstance(function, ast.Name) and not hasattr(builtins, called)
            if called != "Lambda" and (called[:1].isupper() or is_own_helper):
                return [*args, *(each.value for each in keywords)]
            return [each.value for each in keywords if "act" in (each.arg or "")]
        case ast.Assign(targets, value) if not isinstance(targets[0], ast.Subscript):
            return [value]
        case ast.arguments():
            return [*node.defaults, *filter(None, node.kw_defaults)]
        case ast.IfExp():
            return [node.body, node.orelse]
        case ast.List() | ast.Tuple():
            return node.elts
        case ast.Dict(keys, values):  # of settings
            return [
                value for key, value in zip(keys, values, strict=True) if key and "act" in ast.unparse(key)
            ]
    return []
