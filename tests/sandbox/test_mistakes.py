"""Programs that mean one thing in Python and would do another here, and the usual slips."""

import re

import pytest

from toolrail import sandbox_exec
from toolrail.sandbox._rewriting.checks import MODULES


@pytest.fixture
def charged(registry):
    cards = []
    registry.wrap(lambda card: cards.append(card) or {"id": card}, name="charge")
    registry.wrap(lambda: False, name="allowed", parallel_safe=True)
    return cards


@pytest.mark.parametrize(
    "code",
    [
        "any(charge(card) for card in (1, 2))",
        "next((card for card in (1, 2) if charge(card)), None)",
        "for paid in (charge(card) for card in (1, 2)):\n    break",
        "later = (charge(card) for card in (1, 2))",
        "import itertools\nlist(itertools.islice((charge(card) for card in (1, 2)), 1))",
        "def pay(n): return charge(n)\ndef go(n): return pay(n)\nall(go(n) for n in (1, 2))",
        "next(filter(None, (charge(card) for card in (1, 2))))",
        "import itertools as it\nlist(it.islice((charge(card) for card in (1, 2)), 1))",
        "def first(xs):\n    for x in xs: return x\nfirst(charge(card) for card in (1, 2))",
        "pay = lambda n: charge(n)\nany(pay(n) for n in (1, 2))",
        "ways = {'card': charge}\nany(ways['card'](n) for n in (1, 2))",
        "def attempt(how): return any(how(n) for n in (1, 2))\nattempt(charge)",
        "class Till:\n    def pay(self, n): return charge(n)\nt = Till()\nany(t.pay(n) for n in (1, 2))",
    ],
)
def test_a_generator_that_should_stop_early_is_refused(registry, charged, code):
    assert "Write a for loop" in str(sandbox_exec(code, registry).error)
    assert charged == []


@pytest.mark.parametrize(
    "code",
    [
        "sum(charge(card)['id'] for card in (1, 2))",
        "a, b = (charge(card)['id'] for card in (1, 2))\na + b",
        "sum(row['id'] for row in await asyncio.gather(*(charge(card) for card in (1, 2))))",
        "next(row['id'] + 1 for row in [charge(1), charge(2)] if row['id'] > 1)",
        "charge(1); charge(2)\nnext((n for n in [] if n), 3)",
        "len('+'.join(str(charge(card)['id']) for card in (1, 2)))",
        "charge(1); charge(2)\nnext(row['n'] for row in [{'n': 3}, {}])",
        "import itertools\ncharge(1); charge(2)\nnext(n for n in itertools.count() if n > 2)",
        "from datetime import date\ncharge(1); charge(2)\nnext(n for n in [3] if n < date.today().year)",
    ],
)
def test_other_generators_work(registry, charged, code):
    assert (sandbox_exec(code, registry).unwrap(), charged) == (3, [1, 2])


@pytest.mark.parametrize(
    "code",
    [
        "ok = allowed()\nif ok: charge(1)\nok = allowed()\nawait asyncio.gather(ok)",
        "ok = allowed()\nif ok: charge(1)\nasync def f(ok): await asyncio.gather(ok)",
        "oks = [allowed()]\nif oks[0]: charge(1)\nawait asyncio.gather(*oks)",
        "oks = [allowed()]\nsame = oks\nif any(same): charge(1)\nawait asyncio.gather(*oks, *same)",
        "ok, other = allowed(), allowed()\nif ok: charge(1)\nawait asyncio.gather(ok, other)",
    ],
)
def test_a_program_that_awaits_a_variable_must_await_all_its_calls(registry, charged, code):
    assert "Write await charge(...)" in str(sandbox_exec(code, registry).error)
    assert charged == []


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ('def charge(card) -> dict:\n    """Charge."""\ncharge(1)', "this stub would hide it"),
        ("await asyncio.gather([charge(1), charge(2)])", "write gather(*calls)"),
        ("from functions import charge", "need no import"),
        ("list(map(charge, [1]))", "list comprehension"),
        ("{'id': 1}.id", 'row["id"]'),
        ("asyncio.get_event_loop()", "Use asyncio.gather"),
        (
            "try: await asyncio.wait_for(charge(1), 5)\nexcept Exception: await charge(1)",
            "no asyncio.wait_for",
        ),
        ("from asyncio import *\nawait gather(charge(1))", "import asyncio"),
        ("def pay(n): return charge(n)\nawait asyncio.gather(pay(1))", "await charge("),
        ("async def pay(n): await charge(n)\nasyncio.create_task(pay(1))\n1", "await create_task("),
        ("asyncio.gather(charge(1))\n'paid'", "await gather("),
        ("charge = await charge(1)", "another name"),
        ("charge(1)\nsorted([2], key=lambda n: charge(n))", "list comprehension"),
        ("class Cart:\n    def __len__(self): return 0\nif Cart(): charge(1)", "ordinary method"),
        ("async def pay(n): charge(n)\nfor n in (1, 2): pay(n)\n'paid'", "await pay("),
        ("async def may(): return allowed()\nif may(): charge(1)", "await may("),
        ("async def may(): return allowed()\nif not may(): 0\nelse: charge(1)", "await may("),
        ("async def card(): return 1\ncharge(card=card())", "await card("),
    ],
)
def test_a_slip_gets_advice(registry, charged, code, advice):
    assert advice in str(sandbox_exec(code, registry).error)
    assert charged == []


def test_the_modules_that_are_named_exist():
    assert sandbox_exec(f"import {MODULES.replace(' and ', ', ')}").status == "ok"


@pytest.mark.parametrize(
    ("code", "given"),
    [
        ("charge({'é': 1}.keys())", ["é"]),
        ("ids = {'a': 1}.values()\nawait charge(card=ids)", [1]),
        ("charge({'ids': range(2), 'pairs': {'a': 1}.items()})", {"ids": [0, 1], "pairs": [("a", 1)]}),
        ("await asyncio.gather(charge(map(str, [1])))", ["1"]),
        ("charge(iter('ab'))", ["a", "b"]),
        ("import itertools\ncharge(itertools.islice([1, 2, 3], 2))", [1, 2]),
        ("from itertools import chain\ncharge(chain.from_iterable([[1], [2]]))", [1, 2]),
        ("import csv\ncharge(csv.DictReader(['a,b', '1,2']))", [{"a": "1", "b": "2"}]),
        ("import collections\ncharge(collections.deque([{'a': 1}.keys()]))", [["a"]]),
        ("import collections\nd = collections.defaultdict(list)\nd[1] = range(1)\ncharge(d)", {1: [0]}),
        ("class Cart:\n    def items(self): return {'a': 1}\ncharge(Cart().items())", {"a": 1}),
    ],
)
def test_a_view_reaches_a_tool_as_its_items(registry, charged, code, given):
    assert (sandbox_exec(code, registry).error, charged) == (None, [given])


@pytest.mark.parametrize("flags", [0, re.MULTILINE])
@pytest.mark.parametrize("pattern", [r"(\d+)$", r"\$\d", r"[$]\d+$", r"[]$]1", r"^\w+$|2$"])
def test_a_dollar_matches_before_a_final_newline(pattern, flags):
    text = "a\n$1 12\n"
    variables = {"text": text, "flags": int(flags)}
    result = sandbox_exec(f"import re\nre.findall({pattern!r}, text, flags)", variables=variables)
    assert result.unwrap() == re.findall(pattern, text, flags)
