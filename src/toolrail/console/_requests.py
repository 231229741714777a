"""A request as the handlers see it: its person, its body and its filters."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from functools import cached_property
from typing import Any, NoReturn
from urllib.parse import parse_qsl, unquote
from zoneinfo import ZoneInfo

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from toolrail.console._access import ConsoleAccess, ConsoleOptions
from toolrail.console._protection import is_json
from toolrail.extend import Unreadable, read_json

MAX_BODY = 1_000_000

_NAME_FILTERS = ("tool", "status", "tenant", "user", "run_id", "after")


@dataclass
class Visit:
    request: Request
    options: ConsoleOptions
    access: ConsoleAccess
    body: bytes

    @property
    def id(self) -> str:
        """The call or tool that the path names."""
        return str(self.request.path_params["id"])

    @cached_property
    def form(self) -> dict[str, str]:
        return parse_form(self.body)

    @cached_property
    def json(self) -> dict[str, Any]:
        if not is_json(self.request.headers):
            raise HTTPException(415, "Send the body as application/json.")
        try:
            data = parse_json(self.body.decode() or "{}")
        except ValueError as error:
            raise HTTPException(400, f"The body is not JSON: {error}.") from None
        if not isinstance(data, dict):
            raise HTTPException(400, "The body must be a JSON object.")
        return data

    def filters(self, zone: tzinfo = UTC) -> dict[str, Any]:
        """The keywords for `history` in the query string. A date stands for that whole day in `zone`."""
        query = self.request.query_params
        filters: dict[str, Any] = {name: query[name] for name in _NAME_FILTERS if query.get(name)}
        for name, days in ("since", 0), ("until", 1):
            if text := query.get(name):
                try:
                    filters[name] = _seconds(text, days, zone)
                except (ValueError, OverflowError):
                    raise HTTPException(
                        400, f"{name} takes a date such as 2027-01-31, or an ISO 8601 time."
                    ) from None
        return filters


Handler = Callable[[Visit], Response]


async def read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY:
            raise HTTPException(413, f"A request may hold at most {MAX_BODY:,} bytes.")
    return bytes(body)


def parse_form(body: bytes) -> dict[str, str]:
    """Browsers send each line break as CR LF."""
    pairs = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    return {name: value.replace("\r\n", "\n") for name, value in pairs}


def parse_json(text: str) -> Any:
    """A number that a float would round stays a string, so that a `Decimal` parameter gets every digit."""
    try:
        value = json.loads(text, parse_float=_exact, parse_constant=_not_a_number)
        read_json(text)  # refuses a key with two different values
    except (RecursionError, ArithmeticError):
        raise ValueError("it is too deep or too large") from None
    except Unreadable as error:
        raise ValueError(str(error)) from None
    return value


def _exact(text: str) -> float | str:
    return float(text) if Decimal(repr(float(text))) == Decimal(text) else text


def _not_a_number(text: str) -> NoReturn:
    raise ValueError(f"{text} is not a number")


def zone_of(request: Request) -> tzinfo:
    """The browser's time zone, which the page's script leaves in a cookie."""
    with suppress(LookupError, ValueError, OSError):
        return ZoneInfo(unquote(request.cookies["toolrail-zone"]))
    return UTC


def _seconds(text: str, days: int, zone: tzinfo) -> float:
    if len(text) <= len("2027-01-31"):
        return datetime.combine(date.fromisoformat(text) + timedelta(days), time(), zone).timestamp()
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
