"""A program makes the calls that CPython makes, or is refused before the first one.

Set SANDBOX_SEEDS to run more generated programs than the default.
"""

import ast
import asyncio
import gc
import inspect
import os
import random
from textwrap import indent

import pytest

from toolrail import Registry, SandboxLimits, ToolError, sandbox_exec

SEEDS = int(os.environ.get("SANDBOX_SEEDS", "300"))
LIMITS = SandboxLimits(compute=2, calls=300)

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


@pytest.fixture(autouse=True)
def collect_unawaited_coroutines():
    yield
    gc.collect()  # or their warnings would appear in a later test


# `PAY(x)` is a call, awaited or not as the program's style has it. `CARDS` is any iterable of strings.
SOURCES = ["cards", "cards[:2]", "['a', 'bad', 'c']", "'aab'", "dict.fromkeys(cards).keys()", "[]"]
ITERATORS = [
    "(c for c in CARDS)",
    "(c + 'x' for c in CARDS if c != 'b')",
    "(c for c in CARDS if c not in seen)",
    "(c\n for c in\n CARDS)",
    "(c for c in CARDS for _ in range(2))",
    "(c for c in CARDS if PAY(c))",
    "(c for n, c in enumerate(CARDS, 1) if n % 2)",
    "(b for a, b in zip(CARDS, CARDS))",
    "(m.group() for m in re.finditer('[a-c]+$', ' '.join(CARDS) + '\\n'))",
    "[c for c in CARDS if c not in seen]",
    "reversed(list(CARDS))",
    "reversed(cards)",
    "iter(CARDS)",
    "map(str.lower, CARDS)",
    "filter(lambda c: c not in seen, CARDS)",
    "itertools.islice(CARDS, 3)",
    "itertools.chain(CARDS, CARDS)",
    "sorted(set(CARDS))",
]
STATEMENTS = [
    "for c in CARDS:\n    seen.add(c)\n    PAY(c)",
    "for c in CARDS:\n    if not PAY(c):\n        break",
    "for n, c in enumerate(CARDS):\n    PAY(c)\n    if len(cards) < 7:\n        cards.append(c + 'y')",
    "for a, b in zip(CARDS, CARDS):\n    PAY(a + b)\n    if cards:\n        cards.pop()",
    "for a, b in zip(CARDS, CARDS, strict=True):\n    PAY(a + b)",
    "todo = iter(CARDS)\nfor a, b in zip(todo, todo):\n    PAY(a + b)",
    "todo = ITERATOR\nfor n in range(3):\n    for c in list(itertools.islice(todo, 2)):\n        PAY(c)",
    "todo = ITERATOR\nfor n in range(2):\n    try:\n        for c in todo:\n            PAY(c)\n"
    "    except RuntimeError:\n        pass",
    "todo = enumerate(CARDS)\nnext(todo, None)\nfor n, c in todo:\n    PAY(c)",
    "todo = ITERATOR\nif any(c == 'b' for c in todo):\n    [PAY(c) for c in todo]",
    "PAY(next((c for c in CARDS if c > 'a'), 'none'))",
    "more = []\nmore.extend(c for c in CARDS if c not in more)\n[PAY(c) for c in more]",
    "PAY(str(sum([PAY(c) for c in CARDS])))",
    "found = {c: PAY(c) for c in CARDS}\nPAY(f'{len(found)} {PAY(\"f\")}')",
    "PAY('p') and PAY('no') or PAY('q')",
]
PLAIN_STATEMENTS = [
    "any(charge(c) for c in CARDS)",
    "sum(charge(c) for c in CARDS)",
    "def pay(c):\n    return charge(c)\nall([pay(c) for c in CARDS])",
    "for pay in [charge, lambda c: charge(c + 'z')]:\n    pay('a')",
    "charge('a')\nlist(map(charge, CARDS))",
]
ASYNC_STATEMENTS = [
    "await asyncio.gather(*[charge(c) for c in CARDS])",
    "await asyncio.gather(*(charge(c) for c in CARDS), return_exceptions=True)",
    "await asyncio.gather(charge('a'), charge(cards[3]))",
    "tasks = [charge(c) for c in CARDS]\nfor n in 0, 2:\n    await asyncio.gather(*tasks[n : n + 2])",
    "tasks = {c: charge(c) for c in CARDS}\n"
    "done = await asyncio.gather(*tasks.values(), return_exceptions=True)\n"
    "[PAY(c) for c, paid in zip(tasks, done) if paid is True]",
    "tasks = []\nfor c in CARDS:\n    tasks.append(charge(c))\nPAY('first')\nawait asyncio.gather(*tasks)",
    "one, two = charge('1'), charge('2')\nawait two\nawait one",
    "later = charge('later')\nif PAY('no'):\n    await later",
    "tasks = [asyncio.create_task(charge(c)) for c in 'ab']\nawait asyncio.wait(tasks)",
    "async def twice(c):\n    PAY(c)\n    PAY(c + '2')\n"
    "await asyncio.gather(*[twice(c) for c in CARDS], return_exceptions=True)",
    "async def retry(call, c):\n    for n in range(2):\n        try:\n            return await call(c)\n"
    "        except RuntimeError:\n            pass\n[await retry(charge, c) for c in CARDS]",
    "await asyncio.wait_for(charge('a'), 5)",
    "for task in [charge(c) for c in CARDS]:\n    await task",
]
WRAPPERS = [
    "BODY",
    "try:\n    BODY\nexcept Exception:\n    PAY('again')",
    "try:\n    BODY\nexcept RuntimeError:\n    pass\nfinally:\n    PAY('end')",
]


def generate(seed):
    """A program, and whether its tool is async."""
    choose = random.Random(seed).choice
    is_async = choose([True, True, False])
    statements = STATEMENTS + (ASYNC_STATEMENTS * 2 if is_async else PLAIN_STATEMENTS)
    code = "import asyncio, itertools, re\ncards, seen = ['a', 'b', 'no', 'a'], set()\n"
    for _ in range(choose([1, 2, 3])):
        body, wrapper = choose(statements), choose(WRAPPERS)
        code += wrapper.replace("    BODY", indent(body, "    ")).replace("BODY", body) + "\n"
    while "ITERATOR" in code or "CARDS" in code:
        code = code.replace("ITERATOR", choose(ITERATORS), 1)
        code = code.replace("CARDS", choose(choose([SOURCES, SOURCES, ITERATORS])), 1)
    return code.replace("PAY(", "await charge(" if is_async else "charge("), is_async


def recorder(calls):
    def charge(card: str) -> bool:
        calls.append(card)
        if card == "bad":
            raise ToolError("declined")
        return card != "no"

    return charge


def in_cpython(code, is_async):
    calls = []

    def charge(card):
        try:
            return recorder(calls)(card)
        except ToolError as error:
            raise RuntimeError(error) from None

    async def charge_async(card):
        try:
            return charge(card)
        finally:
            await asyncio.sleep(0)

    async def main():
        compiled = compile(code, "program", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(running := eval(compiled, {"charge": charge_async if is_async else charge})):
            await running

    try:
        asyncio.run(main())
    except Exception:
        return "error", calls
    return "ok", calls


def in_sandbox(code):
    """None if the program is refused."""
    calls, registry = [], Registry()
    registry.wrap(recorder(calls))
    result = sandbox_exec(code, registry, limits=LIMITS)
    return None if "was not run" in str(result.error) and not calls else (result.status, calls)


def test_generated_programs():
    compared = 0
    for seed in range(SEEDS):
        code, is_async = generate(seed)
        if outcome := in_sandbox(code):
            assert outcome == in_cpython(code, is_async), f"seed {seed}:\n{code}"
            compared += 1
    assert compared > SEEDS * 0.6, "refusing everything is no way to pass"


@pytest.mark.parametrize(
    "code",
    [
        "tasks = [charge(c) for c in ['a', 'bad', 'c', 'd']]\n"
        "for i in (0, 2):\n    await asyncio.gather(*tasks[i:i + 2])",
        "tasks = {c: charge(c) for c in ['a', 'bad', 'c']}\n"
        "done = await asyncio.gather(*tasks.values(), return_exceptions=True)\n"
        "[k for k, r in zip(tasks, done) if r is True]",
        "cards = (c for c in 'abc')\nwhile batch := list(itertools.islice(cards, 2)):\n"
        "    for c in batch:\n        await charge(c)",
        "seen = set()\nfor c in (c for c in 'aab' if c not in seen):\n    seen.add(c)\n    await charge(c)",
        "todo = (c for c in ['a', 'bad', 'c'])\nfor attempt in range(2):\n    try:\n"
        "        for c in todo:\n            await charge(c)\n    except RuntimeError:\n        pass",
        "q = ['a']\nfor i, c in enumerate(q):\n    await charge(c)\n    if i < 2:\n        q.append(c + 'x')",
    ],
)
def test_common_idioms_are_not_refused(code):
    code = f"import asyncio, itertools\n{code}"
    assert in_sandbox(code) == in_cpython(code, is_async=True)
