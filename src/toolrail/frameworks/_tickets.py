"""Finds the record of a call that was paused under store format 1, which tied the two with a ticket."""

import json
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from toolrail import Runtime
from toolrail.extend import Front, on_store


def ticket_key(*identity: Any) -> str:
    return f"framework:{sha256(json.dumps(_form(identity)[1:]).encode()).hexdigest()}"


async def ticketed_id(runtime: Runtime, front: Front, key: str) -> str | None:
    text = await on_store(runtime, front.store, front.store.get, key)
    return None if text is None else str(json.loads(text)["approval_id"])


def _form(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return ["list", *map(_form, value)]
    if isinstance(value, Mapping):
        return ["map", *[[_form(key), _form(value[key])] for key in sorted(value, key=repr)]]
    return value if isinstance(value, str | int | float | None) else ["value", str(value)]
