import dataclasses
import functools
import inspect
import math
import operator
import subprocess
import sys
import xmlrpc.client

import pytest
from pydantic import BaseModel, field_validator

from tests.definition.calling import call, define, output, properties
from toolrail import Registry, ToolDefinitionError, register_parameter_source
from toolrail._signature import sources
from toolrail._signature.signatures import from_signature, written_signature


class Shop:
    """Sells things."""

    def __call__(self, item: str):
        """Unused summary.

        Args:
            item: What to sell.
        """
        return item

    def price(self, item: str):
        """Price an item."""
        return 3

    @classmethod
    def open(cls, hour: int):
        return cls.__name__, hour

    @functools.singledispatchmethod
    def stock(self, item: int):
        return "number"

    priced = functools.partialmethod(price, "tea")


def test_methods_and_their_owners():
    shop = Shop()
    assert (
        define(shop.price).owner is define(shop).owner is define(functools.partial(shop.price)).owner is shop
    )
    assert define(math.sqrt).owner is None
    assert output(define(Shop.open), {"hour": 9}) == ("Shop", 9)
    assert output(define(shop.stock), {"item": 1}) == "number"
    assert output(define(shop.priced), {}) == 3
    assert define(shop.stock).owner is shop


def test_docs_of_callable_objects_and_overrides():
    class Branch(Shop):
        def price(self, item: str): ...

    assert define(Shop()).description == "Sells things."
    assert properties(Shop())["item"]["description"] == "What to sell."
    assert define(Branch().price).description == "Price an item."


def test_a_method_in_a_class_body_is_a_clear_error():
    registry = Registry()
    with pytest.raises(ToolDefinitionError, match="not bound to an object"):

        class Service:
            @registry.tool
            def act(self): ...

    assert output(define(Shop.price, fixed={"self": Shop()}), {"item": "tea"}) == 3


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda: 1, "Pass name="),
        (Shop(), "Pass name="),
        ("text", "not callable"),
        (classmethod(len), "not callable"),
        (xmlrpc.client.ServerProxy("http://127.0.0.1:9").anything, "wrap_schema"),
    ],
    ids=range(5),
)
def test_what_cannot_be_a_tool_as_it_is(fn, message):
    with pytest.raises(ToolDefinitionError, match=message):
        Registry().wrap(fn)


def test_decorators():
    def double(n: int):
        return 2 * n

    def lookup(db: object, key: str):
        return db, key

    @functools.wraps(lookup)
    def with_db(key):
        return lookup("db", key)

    @functools.wraps(double)
    def by_position(*args):
        return double(*args)

    for wrapped in (functools.lru_cache(double), functools.singledispatch(double), by_position):
        assert output(define(wrapped), {"n": 2}) == 4
    assert properties(with_db) == {"key": {"type": "string"}}
    assert output(define(with_db), {"key": "k"}) == ("db", "k")


def test_classes_are_called_to_make_an_object():
    @dataclasses.dataclass
    class Point:
        x: int
        tags: list[str] = dataclasses.field(default_factory=list)

    class Charge(BaseModel):
        cents: int

        @field_validator("cents")
        @classmethod
        def from_dollars(cls, value):
            return value * 100

    assert output(define(Point), {"x": 1}) == Point(1)
    assert (define(Point).description, dict(define(Point).defaults)) == ("", {})
    assert output(define(Charge), {"cents": 2}).cents == 200


def test_builtins_without_a_signature():
    assert output(define(math.log), {"x": 8, "base": 2}) == 3
    assert output(define(math.log), {"x": 1}) == 0
    assert output(define(math.hypot), {"coordinates": [3, 4]}) == 5
    assert output(define({"a": 1}.pop), {"key": "b", "default": 2}) == 2
    assert output(define(functools.partial(operator.sub, 5)), {"b": 3}) == 2


def test_a_gap_with_no_known_default_is_refused():
    def find(text: str, start: int = ..., end: int = ..., /):
        return start, end

    assert "start: required" in call(define(find), {"text": "b", "end": 2}).text
    with pytest.raises(ToolDefinitionError, match="no known default"):
        define(find, hide="start")


def test_plain_functions_are_read_as_inspect_reads_them():
    def mixed(a, b: int = 1, /, c: "str" = "x", *, d, e: float = 2.0) -> list:
        local = 1
        return [local]

    def variadic(a, /, b=1, *rest: int, c, d=2, **more: str):
        local = 1
        return [local]

    for fn in (mixed, variadic, lambda *rest: None, lambda **more: None, lambda: None):
        assert written_signature(fn) == from_signature(inspect.signature(fn))


def test_a_simple_function_makes_the_same_tool_as_when_it_is_wrapped():
    def simple(a: int, /, b: list[str] | None = None, *, c: dict[str, float] = {}, token: str = "t") -> int:  # noqa: B006
        """Count things.

        The `b` values are compared
        in order.
        """
        return a

    direct, wrapped = define(simple), define(functools.partial(simple))
    assert direct.json_schema() == wrapped.json_schema()
    assert (direct.description, direct.notes) == (wrapped.description, wrapped.notes)
    assert direct.result_schema() == {"type": "integer"}
    assert output(direct, {"a": 1}) == 1


def test_a_simple_function_loads_only_the_modules_that_it_needs():
    script = """
import sys, toolrail
def add(a: int, b: int) -> int: "Add."
toolrail.Registry().wrap(add).json_schema()
print(*(name.rpartition(".")[2] for name in sys.modules if name.startswith(("toolrail.", "pydantic"))))
"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    unneeded = "pydantic callables docstring_styles markers narrowing option_checks refs scopes signatures"
    assert "registry" in loaded.split() and set(loaded.split()).isdisjoint(unneeded.split())


def test_a_parameter_source(monkeypatch):
    monkeypatch.setattr(sources, "_sources", list(sources._sources))

    def by_schema(**values):
        return values

    def by_signature(*args, **kwargs):
        return args, kwargs

    def declared(a: int, /, b: str = "x"): ...

    known = {
        by_schema: {"description": "From afar.", "properties": {"n": {"type": "integer"}}},
        by_signature: inspect.signature(declared),
        declared: 3,
    }
    register_parameter_source(known.get)
    assert define(by_schema).description == "From afar."
    assert output(define(by_schema, rename={"n": "count"}), {"count": 1}) == {"n": 1}
    assert output(define(by_signature), {"a": 1, "b": "y"}) == ((1,), {"b": "y"})
    with pytest.raises(ToolDefinitionError, match="returned a value of type int"):
        define(declared)


def test_a_wrapper_may_give_leading_parameters_names_of_its_own():
    def view(req: str, page: int = 1):
        return req, page

    @functools.wraps(view)
    def checked(request, *args, **kwargs):
        return view(request, *args, **kwargs)

    assert output(define(checked), {"req": "a", "page": 2}) == ("a", 2)


def test_a_wrapper_keeps_an_optional_parameter_of_its_own():
    def pay(cents: int, memo: str = ""): ...

    @functools.wraps(pay)
    def guarded(cents, dry_run=False, *args, **kwargs):
        return dry_run, kwargs

    assert output(define(guarded), {"cents": 1, "memo": "rent"}) == (False, {"memo": "rent"})
