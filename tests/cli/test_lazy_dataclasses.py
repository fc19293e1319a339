"""The command line's dataclasses behave as Python's own, though their methods are compiled later."""

import copy
import dataclasses
import inspect
from types import FunctionType

import pytest

from sigserve.cli import lazy_dataclasses

pytestmark = pytest.mark.skipif(not hasattr(dataclasses, "_create_fn"), reason="Python 3.13 needs no help")


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    monkeypatch.setattr(dataclasses, "_create_fn", dataclasses._create_fn)  # to have it put back
    lazy_dataclasses.install()


def point_class(module="sigserve.cli.lazy_dataclasses"):
    @dataclasses.dataclass(frozen=True, order=True)
    class Point:
        """Without this, `dataclass` would ask for the signature of `__init__` at once."""

        __module__ = module
        x: int
        tags: tuple = dataclasses.field(default_factory=tuple)

    return Point


def test_every_method_works_at_its_first_use():
    point = point_class()
    assert not isinstance(vars(point)["__init__"], FunctionType)
    with pytest.raises(TypeError, match=r"Point\.__init__\(\) missing 1"):
        point()
    assert point(1) == copy.copy(point(1)) != dataclasses.replace(point(1), x=2)
    assert point(1) < point(2)
    assert hash(point(1)) == hash((1, ()))
    assert repr(point(1)).endswith("Point(x=1, tags=())")
    with pytest.raises(dataclasses.FrozenInstanceError):
        point(1).x = 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        del point(1).x
    assert list(inspect.signature(point_class()).parameters) == ["x", "tags"]


def test_a_used_method_is_a_plain_function_of_the_class_that_defines_it():
    point = point_class()
    child = type("Child", (point,), {})
    assert child(3).x == 3
    assert isinstance(vars(point)["__init__"], FunctionType)
    assert "__init__" not in vars(child)


def test_the_classes_of_other_packages_are_left_alone():
    assert isinstance(vars(point_class("json"))["__init__"], FunctionType)
