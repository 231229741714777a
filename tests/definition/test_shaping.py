import functools
import json
from typing import Annotated, Optional, TypedDict, Unpack

import pytest
from pydantic import Field

from tests.definition.calling import call, define, is_refused, output, properties
from toolrail import ToolContext, ToolDefinitionError


def send(to: str, tenant: str, debug: bool = False, **headers: str) -> dict:
    """Send a message.

    Args:
        to: The receiver.
        tenant: The paying tenant.
        debug: Log everything.
    """
    return {"to": to, "tenant": tenant, "debug": debug, **headers}


WITHHELD = {
    "fixed": (send, {"fixed": {"tenant": "acme"}}),
    "injected": (send, {"inject": {"tenant": lambda ctx: "acme"}}),
    "partial": (functools.partial(send, tenant="acme"), {}),
    "decorated partial": (functools.cache(functools.partial(send, tenant="acme")), {}),
    "updated partial": (functools.update_wrapper(functools.partial(send, tenant="acme"), send), {}),
}


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("way", WITHHELD)
def test_hidden_stays_hidden(way, is_open):
    fn, options = WITHHELD[way]
    spec = define(fn, hide="debug", rename={"to": "receiver"}, open_kwargs=is_open, **options)
    shown = json.dumps([spec.description, spec.json_schema(), call(spec, {}).text])
    assert "tenant" not in shown and "debug" not in shown and "acme" not in shown
    assert output(spec, {"receiver": "x"}) == {"to": "x", "tenant": "acme", "debug": False}
    for name in ("tenant", "debug", "to"):
        assert is_refused(spec, {"receiver": "x", name: "other"})
    assert is_refused(spec, {"receiver": "x", "extra": "1"}) is not is_open
    assert dict(spec.llm_to_python) == {"receiver": "to"}


def test_open_kwargs_keep_their_type():
    spec = define(send, open_kwargs=True)
    assert spec.json_schema()["additionalProperties"] == {"type": "string"}
    assert is_refused(spec, {"to": "a", "tenant": "b", "extra": [1]})


def test_a_fixed_name_may_go_to_kwargs_but_a_typo_may_not():
    spec = define(send, fixed={"locale": "en"}, open_kwargs=True)
    assert output(spec, {"to": "a", "tenant": "b"})["locale"] == "en"
    assert is_refused(spec, {"to": "a", "tenant": "b", "locale": "fr"})
    with pytest.raises(ToolDefinitionError, match="Did you mean 'tenant'"):
        define(send, fixed={"tennant": "acme"})


def plain(a: int, b: int = 1, c: int = Field(2), ctx: Optional[ToolContext] = None):  # noqa: UP045
    return a, b, c, ctx.user


@pytest.mark.parametrize(
    ("fn", "options", "message"),
    [
        (plain, {"fixed": {"z": 1}}, "not a parameter"),
        (plain, {"hide": "a"}, "plain default"),
        (plain, {"hide": "c"}, "plain default"),
        (plain, {"fixed": {"a": 1}, "rename": {"a": "x"}}, "both fixed= and rename="),
        (plain, {"hide": "b", "rename": {"b": "x"}}, "both hide= and rename="),
        (plain, {"rename": {"a": "b"}}, "two parameters"),
        (plain, {"hide": "b", "rename": {"a": "b"}}, "two parameters"),
        (plain, {"fixed": {"ctx": None}}, "ToolContext"),
        (plain, {"open_kwargs": True}, "open_kwargs"),
        (functools.partial(plain, b=2), {"fixed": {"b": 3}}, "already binds"),
        (functools.partial(plain, ctx=ToolContext()), {}, "ToolContext"),
        (functools.partial(plain, z=1), {}, "cannot take"),
        (functools.partial(plain, 1, a=1), {}, "cannot take"),
    ],
)
def test_shaping_mistakes(fn, options, message):
    with pytest.raises(ToolDefinitionError, match=message):
        define(fn, **options)


def test_names_can_be_swapped_and_the_context_arrives():
    spec = define(plain, rename={"a": "b", "b": "a"})
    assert output(spec, {"a": 1, "b": 2}, ToolContext(user="u")) == (2, 1, 2, "u")
    assert dict(spec.defaults) == {"a": 1, "c": 2}


def test_every_kind_of_parameter_is_passed_in_its_place():
    def spread(ctx: ToolContext, a: int, b: int = 5, /, c: int = 6, *rest: int, d: int = 7):
        return a, b, c, rest, d

    assert output(define(spread), {"a": 1, "rest": [8, 9]}) == (1, 5, 6, (8, 9), 7)
    assert output(define(spread, fixed={"a": 0}, hide="b"), {"c": 3, "d": 4}) == (0, 5, 3, (), 4)
    assert output(define(spread, fixed={"rest": [2]}), {"a": 1}) == (1, 5, 6, (2,), 7)
    assert "rest" not in properties(functools.partial(spread, c=1))


def test_an_alias_leaves_no_way_in_by_the_old_name():
    def trip(origin: Annotated[str, Field(alias="from")], **more):
        return origin

    spec = define(trip, open_kwargs=True)
    assert output(spec, {"from": "a"}) == "a"
    assert is_refused(spec, {"from": "a", "origin": "b"})


class Filters(TypedDict, total=False):
    city: str
    limit: int


def test_kwargs_take_the_names_of_their_typed_dict():
    def find(**filters: Unpack[Filters]):
        return filters

    spec = define(find)
    assert output(spec, {"limit": 2}) == {"limit": 2}
    assert is_refused(spec, {"limit": "many"}) and is_refused(spec, {"other": 1})


def test_kwargs_take_documented_names_but_no_attributes():
    class Account:
        """An account.

        Attributes:
            is_admin: Set by staff.

        Args:
            **settings: More settings.
                theme (str): The colours.
        """

        def __init__(self, **settings): ...

    assert properties(Account) == {"theme": {"type": "string", "description": "The colours."}}
