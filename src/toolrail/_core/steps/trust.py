"""Trusted destinations: a call needs approval unless each of its destinations has a trusted origin.

A value is trusted if the user said it (`ctx.trusted`), the developer wrote it (a default or an enum), or it
came from a `trusted` field of an earlier result in this run. This is an allowlist, so respelling a value
cannot bypass it. A run's trusted values are stored as digests, and losing them only causes more approvals.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import partial
from hashlib import blake2b
from typing import Any

from toolrail._core.call_json import shown_arguments
from toolrail._core.digests import Canonical, digest
from toolrail._core.failures import logger
from toolrail._core.state import CallState, Handler
from toolrail._core.steps.destinations import folded, is_said_in, links_in
from toolrail._core.storage import on_store
from toolrail._data.approvers import NeedsApproval
from toolrail._data.calls import ToolResult
from toolrail._data.errors import InvalidArguments, StoreError
from toolrail._results import to_plain
from toolrail._schema.json_tree import MASK, subschemas
from toolrail._tools.labels import destinations_in, literals_in, steps_of, values_at
from toolrail._tools.spec import ToolSpec
from toolrail.stores import Store

MOST_TRUSTED_VALUES = 50_000
"""For one run. Values beyond this are not stored, and so need approval."""
KEEP_SECONDS = 86_400
"""Counted from when the run last stored a value."""
_BETWEEN_TEXTS = " \0 "
_MOST_NAMED = 3
_LONGEST_SHOWN = 200
_MOST_SEARCHES = 1000
"""The most searches of `ctx.trusted` for one call, to keep its time linear. Other values need approval."""

Choice = tuple[tuple[str, ...], str]
"""A path in the arguments, and the value that the model chose for it."""


class Trust:
    """Applies one tool's `trusted` and `destinations` options."""

    def __init__(self, spec: ToolSpec, store: Store) -> None:
        schema, policy = spec.json_schema(), spec.policy
        self._store = store
        self._destinations = [steps_of(path, schema) for path in policy.destinations or ()]
        paths = policy.trusted if isinstance(policy.trusted, tuple) else ()
        self._fields = [path.split(".") for path in paths] if paths else [[]]
        self._defaults = {k: json.dumps(v) for k, v in to_plain(dict(spec.defaults), is_result=False).items()}
        self._field_names = {name for _, node in subschemas(schema) for name in node.get("properties", ())}
        self._enums = {
            name: set(self._leaves(list(literals_in(node, schema))))
            for name, node in schema.get("properties", {}).items()
        }

    async def question(self, call: CallState) -> NeedsApproval | None:
        """Why a call needs approval, if one of its destinations is not trusted."""
        choices: list[Choice] = []
        for is_as_sent, arguments in enumerate(self._readings(call)):
            names = self._field_names if is_as_sent else None
            for name, value in arguments.items():
                if rests := [steps[1:] for steps in self._destinations if steps[0] == name]:
                    found = destinations_in(value, rests, names, (name,))
                    choices += [(path, text) for path, each in found for text in self._leaves(each)]
            for name, value in arguments.items():
                if [name] not in self._destinations:
                    choices += [((name,), link) for text in self._leaves(value) for link in links_in(text)]
        untrusted = await self._untrusted(call, choices)
        if not untrusted:
            return None
        has_secret = Canonical(call.given).has_secret or call.spec.has_passwords
        named = [
            f"{'A value' if has_secret else _quoted(text)} in {'.'.join(path)}"
            for path, text in untrusted[:_MOST_NAMED]
        ]
        more = f" and {len(untrusted) - len(named)} more" if len(untrusted) > len(named) else ""
        return NeedsApproval(
            f"{', '.join(named)}{more} came neither from the user nor from a trusted source."
        )

    def vouching(self, proceed: Handler) -> Handler:
        """Store the trusted fields of each result: fresh, cached or stored."""

        async def step(call: CallState) -> ToolResult:
            if call.run_id is None:  # without a run, no later call could use them
                return await proceed(call)
            # A result is trusted only if its arguments were, or a lookup could echo an attacker's value as
            # trusted.
            readings = [] if call.invalid else self._readings(call)
            choices: list[Choice] = [
                ((k,), t) for each in readings for k, v in each.items() for t in self._leaves(v)
            ]
            call.renders = True
            result = await proceed(call)
            is_as_chosen = call.invalid is None and not (call.record and call.record.edits)
            if is_as_chosen and not await self._untrusted(call, choices):
                await self._learn(call, result)
            return result

        return step

    def _readings(self, call: CallState) -> list[dict[str, Any]]:
        """The arguments as JSON: as validated, and also as sent if validation may have renamed fields."""
        # A field that a model excludes from its dump is checked as it was sent.
        readings = [shown_arguments(call, partial(to_plain, is_result=False))]
        if not _is_flat(call.given) and not Canonical(call.given).is_json:
            with suppress(InvalidArguments):
                sent = call.unvalidated()
                readings += [to_plain(sent, is_result=False)] if Canonical(sent).is_data else []
        defaults = self._defaults
        return [
            {k: v for k, v in each.items() if k in call.given and not (k in defaults and _is(v, defaults[k]))}
            for each in readings
        ]

    async def _untrusted(self, call: CallState, choices: list[Choice]) -> list[Choice]:
        said = call.ctx.trusted
        text = said if isinstance(said, str) else _BETWEEN_TEXTS.join(map(str, said or ()))
        left = []
        for place, (path, value) in enumerate(dict.fromkeys(choices)):
            is_said = place < _MOST_SEARCHES and "\0" not in value and is_said_in(value, text)
            if not (is_said or value in self._enums.get(path[0], ())):
                left.append((path, value))
        if not left or call.run_id is None:
            return left
        try:
            members = [_member(value) for _, value in left]
            known = await on_store(call.runtime, self._store, self._store.has_members, _key(call), members)
        except StoreError as error:
            logger.warning("The trusted values of a run were not read, so %s may ask: %s", call.name, error)
            return left
        return [choice for choice, is_known in zip(left, known, strict=True) if not is_known]

    async def _learn(self, call: CallState, result: ToolResult) -> None:
        data: Any = result.text
        if not isinstance(result.output, str):
            try:
                data = json.loads(result.text, parse_float=Decimal)
            except ValueError:  # a policy replaced the text, so it has no fields
                return
        found = [value for steps in self._fields for value in values_at(data, steps)]
        members = [_member(text) for text in dict.fromkeys(self._leaves(found, keys=False)) if text != MASK]
        try:
            if members:
                add, limits = self._store.add_members, (MOST_TRUSTED_VALUES, KEEP_SECONDS)
                await on_store(call.runtime, self._store, add, _key(call), members, *limits)
        except StoreError as error:
            logger.warning("The trusted values that %s gave were not kept: %s", call.name, error)

    def _leaves(self, value: Any, keys: bool = True) -> Iterator[str]:
        """Each string and number in JSON data, and each key that the schema does not declare."""
        pending = [value]
        while pending:
            value = pending.pop()
            if isinstance(value, str):
                if value:
                    yield value
            elif isinstance(value, list):
                pending += reversed(value)
            elif isinstance(value, dict):
                pending += reversed(value.values())
                pending += value.keys() - self._field_names if keys else ()
            elif value is not None and not isinstance(value, bool):
                yield str(value)


def _is_flat(values: dict[str, Any]) -> bool:
    return all(isinstance(value, str | int | float | None) for value in values.values())


def _is(value: Any, written: str) -> bool:
    return value is None or json.dumps(value) == written


def _key(call: CallState) -> str:
    return f"trusted:{digest(call.caller)}"


def _member(value: str) -> str:
    return blake2b(folded(value).encode(errors="surrogatepass"), digest_size=12).hexdigest()


def _quoted(text: str) -> str:
    return json.dumps(
        text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}...", ensure_ascii=False
    )
