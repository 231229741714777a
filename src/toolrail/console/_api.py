"""The JSON API: the actions of the pages, for other front ends."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import UTC, tzinfo
from itertools import chain, islice
from typing import Any, cast

from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse

from toolrail import Approval, CallRecord, ToolResult, ToolSpec
from toolrail.console._requests import Handler, Visit
from toolrail.console._tools import SAMPLE, Figures, policies_of
from toolrail.extend import export_history, iso_time, record_as_json, whole_history

MAX_LIMIT = 1000

_EXPORT_TYPES = {"jsonl": "application/jsonl", "csv": "text/csv"}
_TYPE_NAMES = {int: "a whole number", str: "a string", bool: "true or false", dict: "an object"}


def json_response(data: Any, status: int = 200) -> Response:
    """The JSON is ASCII, since a model can write lone surrogates, which UTF-8 cannot encode."""
    return Response(json.dumps(data), status, media_type="application/json")


def export_response(visit: Visit, zone: tzinfo = UTC) -> Response:
    format = visit.request.query_params.get("format", "jsonl")
    if format not in _EXPORT_TYPES:
        raise HTTPException(400, "format takes jsonl or csv.")
    records = whole_history(visit.access.executor.history_sync, **visit.filters(zone))
    first = list(islice(records, 1))  # a bad filter must fail before the response has begun
    lines = export_history(chain(first, records), cast(Any, format))

    def chunks() -> Iterator[str]:
        if format == "csv":
            yield "\ufeff"  # without it, Excel does not read UTF-8
        while chunk := "".join(islice(lines, 500)):
            yield chunk

    headers = {"Content-Disposition": f'attachment; filename="history.{format}"'}
    return StreamingResponse(chunks(), headers=headers, media_type=_EXPORT_TYPES[format])


def _body(visit: Visit, *required: str, **types: type) -> dict[str, Any]:
    """Check the JSON body. Unknown members are refused, or misspelt edits would be silently dropped."""
    if unknown := visit.json.keys() - types.keys():
        raise HTTPException(
            400, f"There is no member {min(unknown)!r}. The body takes: {', '.join(types) or 'none'}."
        )
    body = {name: visit.json.get(name) for name in types}
    for name, value in body.items():
        if types[name] not in (object, type(value)) and (value is not None or name in required):
            raise HTTPException(400, f"{name} must be {_TYPE_NAMES[types[name]]}.")
    return body


def _limit(visit: Visit) -> int:
    text = visit.request.query_params.get("limit", "100")
    if not (text.isdecimal() and len(text) < 9 and 1 <= int(text) <= MAX_LIMIT):
        raise HTTPException(400, f"limit takes a whole number from 1 to {MAX_LIMIT}.")
    return int(text)


def _after(page: Sequence[Approval | CallRecord], limit: int) -> str | None:
    return page[-1].id if len(page) == limit else None


def _approval(approval: Approval) -> dict[str, Any]:
    data = asdict(approval) | {"created": iso_time(approval.created), "expires": iso_time(approval.expires)}
    del data["ctx"]
    return data


def _result(result: ToolResult) -> Response:
    return json_response({"status": result.status, "text": result.text, "approval_id": result.approval_id})


def _tool(visit: Visit, spec: ToolSpec, off: dict[str, list[str | None]]) -> dict[str, Any]:
    return {
        "name": spec.name,
        "description": spec.description,
        "schema": spec.json_schema(),
        "policies": policies_of(spec, visit.access.executor),
        "disabled_for": off.get(spec.name, []),
    }


def me(visit: Visit) -> Response:
    access = visit.access
    return json_response(
        {
            "name": access.person.name,
            "roles": access.person.roles,
            "tenant": None if access.sees_all_tenants else access.executor.tenant,
            "may_switch": access.may_switch,
            "may_try": access.may_try,
        }
    )


def approvals(visit: Visit) -> Response:
    limit = _limit(visit)
    page = visit.access.executor.approvals_sync(limit=limit, **visit.filters())
    return json_response({"approvals": list(map(_approval, page)), "after": _after(page, limit)})


def history(visit: Visit) -> Response:
    limit = _limit(visit)
    page = visit.access.executor.history_sync(limit=limit, **visit.filters())
    return json_response({"calls": list(map(record_as_json, page)), "after": _after(page, limit)})


def call(visit: Visit) -> Response:
    approval = visit.access.approval(visit.id)
    behind = visit.access.waiting_behind([approval])[approval.id] if approval.status == "pending" else []
    record = visit.access.record(visit.id)
    return json_response(
        record_as_json(record)
        | {"approval": _approval(approval) if approval.version else None, "attempt": approval.attempt}
        | {"waiting_behind": [each.id for each in behind]}
    )


def approve(visit: Visit) -> Response:
    body = _body(visit, "version", version=int, arguments=dict)
    return json_response(_approval(visit.access.approve(visit.id, **body)))


def deny(visit: Visit) -> Response:
    body = _body(visit, "version", version=int, reason=str)
    return json_response(_approval(visit.access.deny(visit.id, **body)))


def settle(visit: Visit) -> Response:
    body = _body(visit, "ran", attempt=int, ran=bool, output=object)
    return json_response(_approval(visit.access.settle(visit.id, **body)))


def resume(visit: Visit) -> Response:
    _body(visit)
    return _result(visit.access.resume(visit.id))


def tools(visit: Visit) -> Response:
    off = visit.access.switched_off()
    return json_response({"tools": [_tool(visit, spec, off) for spec in visit.access.tools.values()]})


def tool(visit: Visit) -> Response:
    spec = visit.access.tool(visit.id)
    figures = Figures.of(visit.access.executor.history_sync(tool=spec.name, limit=SAMPLE))
    latest = {"counts": figures.counts, "median": figures.percentile(50), "p95": figures.percentile(95)}
    return json_response(_tool(visit, spec, visit.access.switched_off()) | {"latest_calls": latest})


def disable(visit: Visit) -> Response:
    visit.access.switch(visit.id, False, **_body(visit, tenant=str))
    return tool(visit)


def enable(visit: Visit) -> Response:
    visit.access.switch(visit.id, True, **_body(visit, tenant=str))
    return tool(visit)


def try_call(visit: Visit) -> Response:
    return _result(visit.access.try_call(visit.id, **_body(visit, "arguments", arguments=dict, key=str)))


ROUTES: dict[str, Handler] = {
    "GET /api/me": me,
    "GET /api/approvals": approvals,
    "GET /api/history": history,
    "GET /api/history/export": export_response,
    "GET /api/calls/{id}": call,
    "POST /api/calls/{id}/approve": approve,
    "POST /api/calls/{id}/deny": deny,
    "POST /api/calls/{id}/settle": settle,
    "POST /api/calls/{id}/resume": resume,
    "GET /api/tools": tools,
    "GET /api/tools/{id}": tool,
    "POST /api/tools/{id}/disable": disable,
    "POST /api/tools/{id}/enable": enable,
    "POST /api/tools/{id}/try": try_call,
}
