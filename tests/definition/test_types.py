import collections
import dataclasses
import datetime as dt
import decimal
import enum
import os
import sys
import threading
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar

import attrs
import jsonschema
import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, TypeAdapter, create_model
from pydantic.json_schema import SkipJsonSchema

from tests.definition.calling import define, is_refused, output, properties, taking
from toolrail import ToolContext, ToolDefinitionError

T = TypeVar("T")


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


class Sku(str):
    pass


class Folder(TypedDict):
    """A folder.

    Attributes:
        name: What it is called.
    """

    name: str
    children: NotRequired[list["Folder"]]
    on_open: NotRequired[Callable[[], None]]


class Page(TypedDict, typing.Generic[T]):
    items: list[T]


class Pair(NamedTuple):
    left: int
    right: dt.date


@dataclasses.dataclass
class Job:
    dry_run: bool = False


@dataclasses.dataclass
class Archive:
    root: Folder
    lock: threading.Event | None = None


@attrs.define
class Seat:
    day: dt.date


class Hooked(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    title: str
    hook: threading.Event | None = None


DAY = dt.date(2031, 3, 9)


@pytest.mark.parametrize(
    ("annotation", "sent", "received", "wrong"),
    [
        (Iterable[int], [1], [1], ["x"]),
        (Sequence[dt.date], ["2031-03-09"], [DAY], [1]),
        (Mapping[int, Size], {"1": "s"}, {1: Size.SMALL}, {"x": "s"}),
        (tuple[int, str], [1, "a"], (1, "a"), [1]),
        (collections.deque[int], [1], collections.deque([1]), 1),
        (Literal[Size.LARGE], "l", Size.LARGE, "s"),
        (Literal[1, "a", None], None, None, True),
        (NewType("Id", int), 1, 1, True),
        (TypeVar("Bound", bound=int), 1, 1, "x"),
        (typing.AnyStr, "a", "a", [1]),
        (typing.SupportsFloat, 3, 3, "x"),
        (float | str, 3, 3, []),
        (decimal.Decimal, "1.10", decimal.Decimal("1.10"), "x"),
        (os.PathLike[str], "a", Path("a"), 1),
        (Sku, "a", Sku("a"), []),
        (int | Callable[[], int], 1, 1, "x"),
        (list[Annotated[int, "A count", Field(ge=1)]], [1], [1], [0]),
        (Folder, {"name": "a", "children": [{"name": "b"}]}, ..., {"name": "a", "children": [{}]}),
        (Folder, {"name": "a"}, ..., {"name": "a", "misspelt": 1}),
        (Page[dt.date], {"items": ["2031-03-09"]}, {"items": [DAY]}, {"items": ["x"]}),
        (Pair, [1, "2031-03-09"], Pair(1, DAY), [1]),
        (Seat, {"day": "2031-03-09"}, Seat(DAY), {"day": 1}),
        (Job, {"dry_run": True}, Job(True), {"dryrun": True}),
        (Archive, {"root": {"name": "a"}}, Archive({"name": "a"}), {"root": {}}),
        (Hooked, {"title": "a"}, Hooked(title="a"), {}),
    ],
)
def test_a_declared_type_is_shown_converted_and_enforced(annotation, sent, received, wrong):
    spec = taking(annotation)
    expected = sent if received is ... else received
    jsonschema.validate({"value": sent}, spec.json_schema(), jsonschema.Draft202012Validator)
    got = output(spec, {"value": sent})
    assert (got, type(got)) == (expected, type(expected))
    assert is_refused(spec, {"value": wrong})


@pytest.mark.parametrize(
    "annotation",
    [
        Annotated[int, Field(ge=1, lt=9)],
        Annotated[float, Field(gt=0.5, le=2)],
        Annotated[str, Field(min_length=1, max_length=2)],
        Annotated[list[str], Field(min_length=1, max_length=2)],
        Annotated[int | None, Field(ge=1)],
        dict[str, list[float | None]],
        Literal["a", "b"],
    ],
)
def test_the_quick_schemas_are_those_of_pydantic(annotation):
    assert taking(annotation).json_schema()["properties"]["value"] == TypeAdapter(annotation).json_schema()


def test_an_iterator_is_checked_before_the_tool_runs():
    def first(numbers: Iterator[int]):
        return next(numbers)

    assert output(define(first), {"numbers": [4, 5]}) == 4
    assert is_refused(define(first), {"numbers": [4, "x"]})


@pytest.mark.parametrize("annotation", [Callable[[], int], type[int], threading.Event, list[ToolContext]])
def test_no_json_form(annotation):
    with pytest.raises(ToolDefinitionError, match=r"'value' is required.*fixed=.*inject="):
        taking(annotation)

    def optional(value=None):
        """Do it."""

    optional.__annotations__["value"] = annotation | None
    assert properties(optional) == {}
    assert "'value' is left out" in define(optional).notes[0]


def test_schemas_have_no_titles_but_keep_a_field_of_that_name():
    assert taking(Hooked).json_schema()["properties"]["value"] == {
        "additionalProperties": False,
        "type": "object",
        "properties": {"title": {"type": "string"}},
        "required": ["title"],
    }
    folder = taking(Folder).json_schema()["$defs"]["Folder"]
    assert (folder["description"], folder["properties"]["name"]["description"]) == (
        "A folder.",
        "What it is called.",
    )


def test_classes_of_one_name_stay_apart_and_one_class_is_shared():
    old, new = create_model("Item", a=(int, ...)), create_model("Item", b=(str, ...))

    def move(x: list[old], y: list[new], first: Folder, second: list[Folder]):
        return x[0].a, y[0].b

    arguments = {"x": [{"a": 1}], "y": [{"b": "z"}], "first": {"name": "a"}, "second": []}
    validator = jsonschema.Draft202012Validator(define(move).json_schema())
    assert validator.is_valid(arguments)
    assert not validator.is_valid({**arguments, "y": [{"a": 1}]})
    assert output(define(move), arguments) == (1, "z")


def test_types_that_compare_equal_are_not_mixed_up():
    orders = [taking(each).json_schema()["properties"]["value"] for each in (dt.date | int, int | dt.date)]
    assert orders[0]["anyOf"] == orders[1]["anyOf"][::-1]
    assert is_refused(taking(Literal[1]), {"value": True})
    assert output(taking(Literal[True]), {"value": True}) is True


def test_defaults_that_are_secret_or_not_json_stay_out(monkeypatch):
    monkeypatch.setenv("SOME_SETTING", "from-the-environment")

    class Login(BaseModel):
        password: str = "hunter2"

    def connect(
        login: Login,
        api_key: str = "hunter2",
        url: str = "postgres://me:hunter2@db/x",
        headers: dict = {"Authorization": "hunter2"},  # noqa: B006
        wrapped: SecretStr = SecretStr("hunter2"),  # noqa: B008
        opaque: str = "a8F3kQ9zLm2Xv7Bn4Rt6",
        setting: str = "from-the-environment",
        ratio: float = float("nan"),
        marker: Any = object(),  # noqa: B008
        max_tokens: int = 5,
        size: Size = Size.SMALL,
        day: dt.date = DAY,
        note: str = None,  # noqa: RUF013
    ): ...

    shown = properties(connect)
    assert "hunter2" not in str(shown)
    defaults = {name: schema["default"] for name, schema in shown.items() if "default" in schema}
    assert defaults == {"max_tokens": 5, "size": "s", "day": "2031-03-09", "note": None}
    assert shown["note"]["anyOf"] == [{"type": "string"}, {"type": "null"}]


def test_a_limit_that_cannot_work_is_a_definition_error():
    with pytest.raises(ToolDefinitionError, match="'value'"):
        taking(Annotated[str, Field(pattern="(")])


def test_results():
    def days() -> Iterator[dt.date]: ...

    def nothing() -> None: ...

    def partly() -> int | threading.Event: ...

    spec = define(days)
    assert spec.result_schema() == {"type": "array", "items": {"type": "string", "format": "date"}}
    assert spec.load_result(["2031-03-09"]) == [DAY]
    assert spec.load_result(["soon"]) == ["soon"]
    for other in (define(days, result=str), define(nothing), define(partly)):
        assert other.result_schema() is None


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs the type statement")
def test_type_statements_and_type_parameters():
    names = {"dt": dt, "TypedDict": TypedDict, "ToolContext": ToolContext, "__name__": __name__}
    source = """
type Day = dt.date
type Many[T] = list[T]
type Tree = int | list[Tree]
type Broken = Missing
type Context = ToolContext
class Box[T](TypedDict):
    item: T
def tool[N: int](days: Many[Day], tree: Tree, box: Box[Day], n: "N", broken: Broken, ctx: Context):
    return days, tree, box, n, broken
"""
    exec(source, names)
    spec = define(names["tool"])
    good = {"days": ["2031-03-09"], "tree": [1, [2]], "box": {"item": "2031-03-09"}, "n": 1, "broken": "x"}
    assert output(spec, good) == ([DAY], [1, [2]], {"item": DAY}, 1, "x")
    for name, wrong in {"days": [1], "tree": [["x"]], "box": {"item": 1}, "n": "x"}.items():
        assert is_refused(spec, {**good, name: wrong})


class Frame(enum.Enum):
    SMALL = (640, 480)
    LARGE = (1920, 1080)


def test_an_enum_whose_values_are_not_scalars_is_chosen_by_name():
    def resize(size: Frame = Frame.SMALL):
        return size

    assert properties(resize)["size"] == {"type": "string", "enum": ["SMALL", "LARGE"], "default": "SMALL"}
    assert output(define(resize), {"size": "LARGE"}) is Frame.LARGE


def test_an_enum_of_numbers_says_what_they_mean():
    shown = taking(enum.Enum("Urgency", "LOW HIGH")).json_schema()["properties"]["value"]
    assert shown["description"] == "1 = LOW, 2 = HIGH."


def test_a_pattern_may_look_around():
    spec = taking(Annotated[str, Field(pattern=r"^(?!admin)\w+$")])
    assert output(spec, {"value": "ada"}) == "ada"
    assert is_refused(spec, {"value": "admin"})


def test_a_parameter_that_skips_the_schema_is_left_out():
    def grant(user: str, is_admin: SkipJsonSchema[bool] = False): ...

    assert list(properties(grant)) == ["user"]
    assert is_refused(define(grant), {"user": "ada", "is_admin": True})


def test_a_tuple_with_an_unpacked_part_is_flat():
    assert output(taking(tuple[int, *tuple[str, ...]]), {"value": [1, "a", "b"]}) == (1, "a", "b")


def test_a_class_shows_nothing_that_a_call_cannot_send():
    @dataclasses.dataclass
    class Basket:
        total: int = dataclasses.field(init=False, default=0)
        phrase: SecretStr = SecretStr("open")  # noqa: RUF009
        ratio: Annotated[float, Field(examples=[float("inf")])] = 1

    shown = taking(Basket).json_schema()["properties"]["value"]["properties"]
    assert list(shown) == ["phrase", "ratio"]
    assert "default" not in shown["phrase"]
    assert "examples" not in shown["ratio"]


def test_the_tag_of_a_union_is_required_despite_its_default():
    card, cash = (create_model(name, way=(Literal[name], name)) for name in ("card", "cash"))
    spec = taking(Annotated[card | cash, Field(discriminator="way")])
    assert [each["required"] for each in spec.json_schema()["$defs"].values()] == [["way"], ["way"]]
    assert output(spec, {"value": {"way": "cash"}}) == cash()


def test_a_stored_result_is_not_converted_a_second_time():
    receipt = create_model("Receipt", cents=Annotated[int, AfterValidator(lambda euros: euros * 100)])

    def pay() -> receipt: ...

    assert define(pay).load_result({"cents": 300}) == {"cents": 300}


def test_the_keys_of_a_numeric_enum_are_shown_as_the_text_that_json_needs():
    class Floor(enum.IntEnum):
        GROUND = 0

    def count(rooms: dict[Floor, int]):
        return rooms

    jsonschema.validate({"rooms": {"0": 4}}, define(count).json_schema())
    assert output(define(count), {"rooms": {"0": 4}}) == {Floor.GROUND: 4}


def test_classes_that_share_a_name_stay_apart_inside_other_classes():
    def order_of(kind):
        line = create_model("Line", tag=(Literal["line"], ...), amount=(kind, ...))
        note = create_model("Note", tag=(Literal["note"], ...))
        return list[create_model("Order", item=(line | note, Field(discriminator="tag")))]

    def merge(first: order_of(int), second: order_of(str)): ...

    spec = define(merge)
    schema = spec.json_schema()
    validator = jsonschema.Draft202012Validator(schema)
    whole, text = ([{"item": {"tag": "line", "amount": amount}}] for amount in (1, "one"))
    assert validator.is_valid({"first": whole, "second": text})
    assert not validator.is_valid({"first": whole, "second": whole})
    assert not validator.is_valid({"first": text, "second": text})
    assert len(schema["$defs"]) == 5
    for item in (
        body["properties"]["item"] for body in schema["$defs"].values() if "item" in body["properties"]
    ):
        assert {*item["discriminator"]["mapping"].values()} == {each["$ref"] for each in item["oneOf"]}
