"""Unknown and repeated names, at any depth and any length."""

import dataclasses
import datetime as dt
import json
from typing import Annotated, Literal

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    Discriminator,
    Field,
    Json,
    RootModel,
    Tag,
    create_model,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from tests.definition.calling import define, is_refused, output, taking
from tests.values.parsing import parse, parser_for, parser_of, refusal


class Options(BaseModel):
    dry_run: bool = False


class Open(BaseModel, extra="allow"):
    pass


class Careless(BaseModel, extra="ignore"):
    size: int = 0


@dataclasses.dataclass
class Flags:
    dry_run: bool = False


class Switches(TypedDict, total=False):
    dry_run: bool


class Aliased(BaseModel, populate_by_name=True):
    dry_run: bool = Field(alias="dryRun")
    size: int = Field(0, validation_alias=AliasChoices("size", "n", AliasPath("sizes", 0)))


class Legacy(BaseModel):
    dry_run: bool = False

    @model_validator(mode="before")
    @classmethod
    def old_names(cls, data):
        if "simulate" in data:
            data["dry_run"] = data.pop("simulate")
        return {**data, "seen": True}


class Wrapped(BaseModel):
    dry_run: bool = False

    @model_validator(mode="wrap")
    @classmethod
    def old_names(cls, data, handler):
        return handler({"dry_run" if name == "simulate" else name: data[name] for name in data})


class OwnInit(BaseModel):
    dry_run: bool = False

    def __init__(self, simulate=False, **fields):
        super().__init__(**{"dry_run": simulate, **fields})


@pytest.fixture(params=[int, Open, Careless, Legacy])
def holder(request):
    """The parser of a model that holds `inner`, beside a class with rules of its own."""
    return lambda inner: parser_for(create_model("Holder", inner=inner, other=(request.param | None, None)))


@pytest.mark.parametrize(
    "cls", [Options, Flags, Switches, Legacy, Wrapped, OwnInit, RootModel[Options], Options | None]
)
def test_an_unknown_name_in_any_class_is_refused(holder, cls):
    text = refusal(holder(list[cls]), {"x": {"inner": [{"dry_run": True}, {"dryrun": True}]}})
    assert "- x.inner[1]: unknown name dryrun; valid names: " in text
    assert "dry_run" in text


def test_the_schema_is_closed_unless_the_class_sets_extra():
    closed = [taking(cls).json_schema()["properties"]["value"] for cls in (Options, Open, Careless)]
    assert [each.get("additionalProperties") for each in closed] == [False, True, None]


def test_a_class_that_sets_extra_keeps_its_way(holder):
    assert parse(holder(Open), {"x": {"inner": {"a": 1}}})[0]["x"].inner.model_extra == {"a": 1}
    assert parse(holder(Open), {"x": {"inner": {}}})[0]["x"].inner.model_extra == {}
    assert parse(holder(Careless), {"x": {"inner": {"a": 1}}})[0]["x"].inner == Careless()


@pytest.mark.parametrize(
    "sent", [{"dryRun": True, "n": 2}, {"dry_run": True, "sizes": [2]}, {"dry_run": "true", "n": "2"}]
)
def test_every_spelling_of_a_field_works(holder, sent):
    inner = parse(holder(Aliased), {"x": {"inner": sent}})[0]["x"].inner
    assert (inner.dry_run, inner.size) == (True, 2)


def test_a_field_given_under_two_spellings_is_refused(holder):
    assert "- x.inner.dry_run: " in refusal(
        holder(Aliased), {"x": {"inner": {"dryRun": False, "dry_run": True}}}
    )


def test_a_spelling_that_pydantic_would_not_read_is_refused(holder):
    cls = create_model("ByAlias", dry_run=(bool, Field(False, alias="dryRun")))
    assert "valid names: dryRun" in refusal(holder(cls), {"x": {"inner": {"dry_run": True}}})
    assert "got a boolean" in refusal(holder(Aliased), {"x": {"inner": {"dry_run": True, "n": True}}})


@pytest.mark.parametrize("cls", [Legacy, Wrapped, OwnInit])
def test_a_name_that_the_class_takes_for_itself_works(holder, cls):
    assert parse(holder(cls), {"x": {"inner": {"simulate": True}}})[0]["x"].inner.dry_run


@pytest.mark.parametrize("extra", [None, "allow", "ignore"])
def test_a_field_left_out_of_the_schema_cannot_be_set(holder, extra):
    cls = create_model("User", __config__={"extra": extra}, is_admin=(SkipJsonSchema[bool], False))
    assert "unknown name is_admin" in refusal(holder(cls), {"x": {"inner": {"is_admin": True}}})
    assert "unknown name is_admin" in refusal(holder(Json[cls]), {"x": {"inner": '{"is_admin": true}'}})


class Limited(Options):
    cents: int = Field(gt=0)


class Dated(Legacy):
    day: dt.date


@pytest.mark.parametrize("small", [Options, Flags, Switches, Legacy, Wrapped])
def test_a_union_does_not_drop_a_wrong_field_to_fit_a_smaller_member(holder, small):
    for union, sent in ((small | Limited, {"cents": 0}), (list[small] | list[Limited], [{"cents": 0}])):
        [line] = refusal(holder(union), {"x": {"inner": sent}}).splitlines()[1:]
        assert line.endswith(".cents: should be greater than 0")
    assert parse(holder(small | Limited), {"x": {"inner": {"cents": 1}}})[0]["x"].inner == Limited(cents=1)


@pytest.mark.parametrize("length", [1, 50])
def test_a_recursive_union_drops_no_name_at_any_depth(length):
    class Folder(Careless):
        items: list["Folder | Limited"]

    def sent(leaf):
        return {"x": {"items": [{"items": [{"cents": 1}] * length + [leaf]}]}}

    parser = parser_for(Folder)
    assert parse(parser, sent({"cents": 2}))[0]["x"].items[0].items[-1] == Limited(cents=2)
    assert f"x.items[0].items[{length}]: unknown name z" in refusal(parser, sent({"cents": 2, "z": 1}))


@pytest.mark.parametrize("wrong", [{"dryrun": True}, {"size": True}, {"options": {"dryrun": True}}])
def test_one_wrong_row_in_a_long_list_is_found(wrong):
    cls = create_model("Job", __base__=Legacy, size=(int, 0), options=(Options | None, None))
    rows = [{"size": 1, "options": {"dry_run": True}}, {"options": None}] * 20
    assert len(parse(parser_for(list[cls]), {"x": rows})[0]["x"]) == 40
    assert "- x[40]" in refusal(parser_for(list[cls]), {"x": [*rows, wrong]})


def test_a_union_does_not_drop_a_field_into_a_custom_constructor(holder):
    assert "cents" in refusal(holder(OwnInit | Limited), {"x": {"inner": {"cents": 0}}})


def test_a_union_does_not_drop_a_field_that_only_lax_mode_reads(holder):
    class Outer(Legacy):
        when: Options | create_model("Plain", day=dt.date)

    sent, day = {"day": "2031-03-09"}, dt.date(2031, 3, 9)
    assert parse(holder(Options | Dated), {"x": {"inner": sent}})[0]["x"].inner.day == day
    assert parse(holder(Outer), {"x": {"inner": {"when": sent}}})[0]["x"].inner.when.day == day


class ByCard(Legacy):
    kind: Literal["card", "debit"]
    last4: str = ""


class ByBank(BaseModel):
    kind: Literal["bank", "giro"]
    iban: str = ""


BY_FUNCTION = Annotated[
    Annotated[ByCard, Tag("card")] | Annotated[ByBank, Tag("bank")],
    Discriminator(lambda value: "card" if value["kind"] in ("card", "debit") else "bank"),
]


@pytest.mark.parametrize(
    "union", [ByCard | ByBank, Annotated[ByCard | ByBank, Field(discriminator="kind")], BY_FUNCTION]
)
@pytest.mark.parametrize(("kind", "name"), [("card", "iban"), ("giro", "last4"), ("bank", "simulate")])
def test_a_name_of_another_member_of_a_union_is_refused(holder, union, kind, name):
    assert f"unknown name {name}" in refusal(holder(union), {"x": {"inner": {"kind": kind, name: "1"}}})
    assert parse(holder(union), {"x": {"inner": {"kind": "debit", "simulate": True}}})[0]["x"].inner.dry_run


def test_the_first_member_of_a_left_to_right_union_drops_no_name(holder):
    union = Annotated[Legacy | Limited, Field(union_mode="left_to_right")]
    assert "unknown name cents" in refusal(holder(union), {"x": {"inner": {"cents": 1}}})


def test_a_union_in_a_model_that_is_the_tool_drops_no_name():
    def is_even(cents):
        assert cents % 2 == 0
        return cents

    even = create_model("Even", cents=Annotated[int, AfterValidator(is_even)])
    spec = define(create_model("Pay", how=Options | even))
    assert output(spec, {"how": {"cents": 2}}).how.cents == 2
    assert is_refused(spec, {"how": {"cents": 3}})


def test_a_name_that_a_validator_only_renames_is_still_unknown():
    class Lowered(BaseModel):
        dry_run: bool = False
        options: Options | None = None

        @model_validator(mode="before")
        @classmethod
        def lower(cls, data):
            return {name.lower(): value for name, value in data.items()}

    parser = parser_for(Lowered)
    assert parse(parser, {"x": {"DRY_RUN": True}})[0]["x"].dry_run
    assert "unknown name DryRun" in refusal(parser, {"x": {"DryRun": True}})
    assert "unknown name OPTIONS" in refusal(parser, {"x": {"OPTIONS": {"dryrun": True}}})


class Row(BaseModel):
    sku: str
    qty: int = 1


@pytest.mark.parametrize("length", [1, 2000])
@pytest.mark.parametrize("row", [{"sku": "a"}, {"sku": "a", "qty": 2}, {"sku": "a:b"}])
@pytest.mark.parametrize("rows", [list[Row], list, Annotated[list[Row], AfterValidator(lambda v: v + v[:1])]])
def test_a_name_given_twice_is_refused_at_any_length(length, row, rows):
    def tool(rows: rows, note: str = "", cents: int = 0): ...

    parser = parser_of(tool)
    start = json.dumps({"note": "see: this", "rows": [row] * length})[:-2]
    assert parser.parse(start + '], "cents": 1}')[0]["cents"] == 1
    assert parser.parse(start + '], "cents": 1, "cents": 1}')[0]["cents"] == 1
    assert '"cents" twice' in refusal(parser, start + '], "cents": 1, "c\\u0065nts": 900}')
    assert '"sku" twice' in refusal(parser, start + ', {"sku": "a", "sku": "b"}]}')


def test_a_default_does_not_hide_a_name_given_twice():
    def tool(cents: int, note: str = Field("")): ...

    assert "twice" in refusal(parser_of(tool), '{"cents": 1, "cents": 900}')


def test_a_flood_of_wrong_items_is_refused_by_its_first_ones():
    checked = []
    item = Annotated[int, Field(gt=0), AfterValidator(lambda value: checked.append(value) or value)]
    text = refusal(parser_for(list[item]), json.dumps({"x": [0, 1] * 20_000}))
    assert text.splitlines()[1::4] == ["- x[0]: should be greater than 0", "- and many more"]
    assert len(checked) < 22_000  # the whole list is validated once


def test_a_flood_is_still_repaired_or_refused_by_its_last_items():
    parser = parser_for(Annotated[list[int], Field(min_length=1000)])
    assert parser.parse({"x": ["1"] * 12_000})[0]["x"] == [1] * 12_000
    assert "x[600]: expected an integer" in refusal(parser, {"x": [1] * 600 + ["a"] * 12_000})


def test_a_guessed_class_does_not_drop_a_name():
    def deploy(options):
        """Deploy.

        Args:
            options (Options): How.
        """

    assert parse(parser_of(deploy), {"options": {"dry_run": True}})[0] == {"options": Options(dry_run=True)}
    assert parse(parser_of(deploy), {"options": {"dryrun": True}})[0] == {"options": {"dryrun": True}}
