"""Get the model that `--builder` names: a variable, a function, a class, or a call of one of those two."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import inspect
import re
import shlex
import sys
import traceback
from collections import Counter
from typing import Any, NamedTuple

from sigserve.engines.keras import old_defaults, subclass_inputs
from sigserve.engines.keras.libraries import keras_for
from sigserve.engines.keras.subclass_inputs import Inputs
from sigserve.engines.keras.training_scripts import guard
from sigserve.engines.keras.training_scripts.effects import Analysis
from sigserve.engines.keras.training_scripts.loading import described
from sigserve.engines.keras.training_scripts.slicing import Slicer, is_main_block
from sigserve.engines.keras.user_code import UserModule
from sigserve.errors import Code, ModelError
from sigserve.formats.keras.era import Era
from sigserve.formats.keras.from_script.tensor_code.scripts import Scripts
from sigserve.formats.keras.model import KerasModel
from sigserve.formats.scripts.parsing import Script
from sigserve.formats.scripts.statements import called_name, root_of
from sigserve.model.decision import Decision, Support
from sigserve.text import quoted

_FLAG = "--builder"


class Made(NamedTuple):
    """A builder's model, with variables for its weights."""

    keras_model: Any
    inputs: Inputs | None
    """None for a model that was built as a graph, and so states its inputs."""
    decisions: list[Decision]


def make(model: KerasModel) -> Made:
    """Call this within `explaining`."""
    choices, index = model.interpretation.choices, model.source.index
    with guard.no_training(), old_defaults.of_the_time(model):
        builder = _Builder(model)
        built = builder.make()
        if _is_graph(built):
            made = Made(built, None, [])
        else:
            builder.require_plain_call(built)
            made = Made(*subclass_inputs.call_once(builder.make, built, choices.input_shapes, index))
    source = builder.module.script.text if builder.module.script else ""
    made.decisions.extend([*builder.decisions, *old_defaults.doubts(made.keras_model, model, source)])
    return made


def _is_graph(built: Any) -> bool:
    try:
        return all(hasattr(each, "_keras_history") for each in built.inputs) and bool(built.outputs)
    except (AttributeError, TypeError, ValueError):
        return False


class _Builder:
    """Makes a new model on each call."""

    def __init__(self, model: KerasModel) -> None:
        self.model, self.era = model, model.interpretation.era
        self.flag = str(model.interpretation.choices.builder)
        self.reference, self.name, self.call = _parse(self.flag)
        self.decisions: list[Decision] = []
        self.module = self._load()
        self.is_used = False

    def _load(self) -> UserModule:
        _restart_default_names(self.era)
        mentioned = (
            [node.id for node in ast.walk(self.call) if isinstance(node, ast.Name)] if self.call else []
        )
        return UserModule(self.reference, _FLAG, [self.name, *mentioned], self._up_to_saving)

    def make(self) -> Any:
        found = self.module.require(self.name)
        if hasattr(found, "layers") and not isinstance(found, type):
            if self.is_used:  # only running the script again gives a new one
                self.module = self._load()
                found = self.module.require(self.name)
        elif callable(found):
            _restart_default_names(self.era)
            found = self._called(found)
        self.is_used = True
        return self._model_in(found)

    def require_plain_call(self, built: Any) -> None:
        """The model will get only its inputs, so its script must not always give it more, such as a mask."""
        name = type(built).__name__
        files = [self.model.source.file, *([self.module.script.path] if self.module.script else [])]
        sites = [site for file in files for site in Scripts(file).sites([name]) if site.instance]
        uses = [site.call_arguments for site in sites if site.subject.name == name]
        given = [each.always_given for each in uses if each.is_called]
        if given and all(given):
            raise ModelError(
                f"its script always calls {name} with a value for {quoted(given[0])}, and without that it "
                f"computes something else. Add a class that passes the value, and give that to {_FLAG}: "
                f"class Served({name}): def call(self, x): return super().call(x, {given[0][0]}=...)"
            )

    def _called(self, function: Any) -> Any:
        args = [self._value(each) for each in self.call.args] if self.call else []
        kwargs = {str(each.arg): self._value(each.value) for each in self.call.keywords} if self.call else {}
        is_class = inspect.isclass(function)
        signature = inspect.signature(function.__init__ if is_class else function)
        try:
            signature.bind(*[None] * is_class, *args, **kwargs)
        except TypeError as error:
            needed = [
                name for name, each in signature.parameters.items() if _is_required(each) and name != "self"
            ]
            example = f"{self.reference}:{self.name}({', '.join(f'{name}=...' for name in needed)})"
            raise ModelError(
                f"{_FLAG} cannot call {quoted([self.name])}: {error}. Give its arguments, as in "
                f"{_FLAG} {shlex.quote(example)}.",
                Code.INVALID_ARGUMENT,
            ) from error
        project = self.module.project
        try:
            with project.as_script() if project else contextlib.nullcontext():
                return function(*args, **kwargs)
        except (Exception, SystemExit) as error:  # the user's code can fail in any way
            cause = project.failure_behind(error) if project else None
            problem = cause or f"{self._place_of(error)} fails with {described(error)}."
            raise ModelError(f"{_FLAG} cannot call {quoted([self.name])}: {problem}") from None

    def _place_of(self, error: BaseException) -> str:
        """The last line of the user's script on the way to the error."""
        script = self.module.script
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno or 1 for frame in frames if script and frame.filename == str(script.path)]
        # An unknown of a template is raised one call further in than the line to edit.
        place = (
            lines[-2:][0] if isinstance(error, NotImplementedError) and lines else next(reversed(lines), 0)
        )
        return str(script.place(ast.Pass(lineno=place))) if script and place else "it"

    def _value(self, node: ast.expr) -> Any:
        """A literal, in which the script's own variables may stand."""
        if isinstance(node, ast.Name):
            return self.module.require(node.id)
        if isinstance(node, ast.Tuple | ast.List):
            items = [self._value(each) for each in node.elts]
            return tuple(items) if isinstance(node, ast.Tuple) else items
        try:
            value = ast.literal_eval(node)
        except (ValueError, TypeError):
            value = ...
        if value is ...:
            raise ModelError(
                f"{_FLAG} has the argument {quoted([ast.unparse(node)])}. Give a plain value, or a "
                f"variable of {self.reference}.",
                Code.INVALID_ARGUMENT,
            )
        return value

    def _model_in(self, result: Any) -> Any:
        """A function may return several things, such as an autoencoder with its two halves."""
        values = list(result.values()) if isinstance(result, dict) else result
        values = values if isinstance(values, list | tuple) else [result]
        models = [each for each in values if hasattr(each, "layers") and hasattr(type(each), "weights")]
        if len(models) > 1:
            stored = Counter(weight.shape for weight in self.model.source.index.weights if weight.shape)
            models = [each for each in models if subclass_inputs.weight_shapes(each) == stored]
            if len(models) != 1:
                raise ModelError(
                    f"{_FLAG} {self.flag} gives several models, of which {len(models)} fit the weights. "
                    "Name a function that returns only the right one."
                )
        if not models:
            raise ModelError(
                f"{_FLAG} {self.flag} gives a {type(result).__name__}. It must give a keras.Model."
            )
        return models[0]

    def _up_to_saving(self, script: Script) -> Script:
        """A notebook may give several models one name. The right one is saved under the file's name."""
        body = [inner for each in script.tree.body for inner in _unwrapped(each)]
        analysis = Analysis(body)
        makers = [each for each in body if self.name in analysis.of(each).sets - analysis.of(each).reads]
        makers = [each for each in makers if "load_model" not in ast.unparse(each)]
        if makers and _depends_on_order(script, self.name):
            self._note_last(script, "was not run from top to bottom, and then made another model", makers[-1])
        elif makers and _is_sweep(makers[-1]):
            self._note_last(script, f"sets {quoted([self.name])} in each round of a loop", makers[-1])
        saving = [each for each in body if _saves(each, self.model.source.file.name)]
        last = saving[-1] if saving else None
        if last and makers and isinstance(last, ast.Expr) and root_of(last.value) == self.name:
            # What comes afterwards, such as a new value for a Lambda's global, is no part of that model.
            kept = body[: body.index(last)]
            if makers[0] in kept and len(script.orders) == 1 and called_name(last.value).startswith("save"):
                return _with_body(script, kept)
        if len(makers) < 2:
            return script
        if saving:
            later = [each for each in makers if each.lineno > saving[-1].lineno]
            kept = [each for each in body if not later or each.lineno < later[0].lineno]
            return _with_body(script, kept) if later else script
        self._note_last(script, f"sets {quoted([self.name])} {len(makers)} times", makers[-1])
        return script

    def _note_last(self, script: Script, doubt: str, maker: ast.stmt) -> None:
        self.decisions = [
            Decision(
                rule="keras-weights-only",
                question=f"{script.path} {doubt}.",
                support=Support.LIKELY,
                chosen=f"the model at {script.place(maker)}",
                evidence="it is the last, from top to bottom",
                remedy=f"If another made the weights, copy it to a file of its own for {_FLAG}.",
                needs=_FLAG,
            )
        ]


def _depends_on_order(script: Script, name: str) -> bool:
    """Whether a notebook's cells, as they were run, give the variable statements that it otherwise lacks."""
    if len(script.orders) == 1:
        return False
    written, ran = (
        {each.lineno for each in Slicer(order.tree.body).needed_for([name]) if isinstance(each, ast.Assign)}
        for order in script.orders
    )
    return not ran <= written


def _with_body(script: Script, statements: list[ast.stmt]) -> Script:
    return dataclasses.replace(script, tree=ast.Module(statements, []))


def _is_sweep(statement: ast.stmt) -> bool:
    """Whether it is a loop over listed settings. The rounds of a cross-validation make the same model."""
    return isinstance(statement, ast.For) and isinstance(statement.iter, ast.List | ast.Tuple)


def _unwrapped(statement: ast.stmt) -> list[ast.stmt]:
    return statement.body if isinstance(statement, ast.If) and is_main_block(statement) else [statement]


def _saves(statement: ast.stmt, file_name: str) -> bool:
    stem = re.sub(r"(-\d+)?\.index$", "", file_name)
    calls = [node for node in ast.walk(statement) if re.match("save|ModelCheckpoint", called_name(node))]
    texts = [node.value for call in calls for node in ast.walk(call) if isinstance(node, ast.Constant)]
    return any(isinstance(text, str) and re.split(r"[/\\]", text)[-1] == stem for text in texts)


def _is_required(parameter: inspect.Parameter) -> bool:
    is_starred = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not is_starred


def _parse(flag: str) -> tuple[str, str, ast.Call | None]:
    """The module, the name in it, and the call of that name if one is given."""
    found = re.fullmatch(r"(.+?):(\w+)(\(.*\))?", flag, re.DOTALL)
    with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        if found and not found[3]:
            return found[1], found[2], None
        call = ast.parse(found[2] + found[3], mode="eval").body if found else None
        if found and isinstance(call, ast.Call) and isinstance(call.func, ast.Name):
            return found[1], found[2], call
    raise ModelError(
        f"{_FLAG} takes module:function, and got {quoted([flag])}. Give train.py:model, train.py:Network, "
        "or a call such as 'train.py:build(classes=10)'.",
        Code.INVALID_ARGUMENT,
    )


def _restart_default_names(era: Era) -> None:
    """The names of layers are the keys of the signature, which must not depend on what was built before."""
    if era.is_keras_3:
        keras_for(era).backend.clear_session(free_memory=False)
    if "tf_keras" in sys.modules:
        sys.modules["tf_keras"].backend.reset_uids()
