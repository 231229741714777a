"""The pages, and the forms that they post. Each works without the script."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from toolrail import Approval, ApprovalStatus, CallRecord, LogEntry
from toolrail.console._access import ConsoleAccess
from toolrail.console._api import export_response
from toolrail.console._forms import FormError, FormField, field_error, fields_of, read_changes
from toolrail.console._rendering import render, url_for
from toolrail.console._requests import Handler, Visit, zone_of
from toolrail.console._tools import SAMPLE, Figures, over_time, policies_of

CARDS_PER_PAGE = 20
ROWS_PER_PAGE = 50

_MAX_COUNTED = 100


@dataclass(frozen=True)
class Card:
    """A call, with all that a person needs in order to decide it."""

    approval: Approval
    record: CallRecord
    schema: dict[str, Any]
    """Empty if this process does not have the tool."""
    behind: list[CallRecord]

    @property
    def fields(self) -> list[FormField]:
        return fields_of(self.schema, self.approval.arguments)

    def entries(self, action: str) -> list[LogEntry]:
        return [entry for entry in self.record.log if entry.action == action]


def _cards(access: ConsoleAccess, approvals: list[Approval]) -> list[Card]:
    behind = access.waiting_behind([approval for approval in approvals if approval.status == "pending"])
    cards = []
    for approval in approvals:
        spec = access.executor.registry.specs.get(approval.tool)
        schema = spec.json_schema() if spec else {}
        cards.append(Card(approval, access.record(approval.id), schema, behind.get(approval.id, [])))
    return cards


def _page(visit: Visit, template: str, section: str, status: int = 200, **values: Any) -> Response:
    count = visit.access.executor.approvals_sync
    counts = {
        "inbox": len(count("pending", limit=_MAX_COUNTED)),
        "check": len(count("unknown", limit=_MAX_COUNTED)),
    }
    values = {"problem": None, "typed": {}, "result": None, **values}
    values |= {"access": visit.access, "section": section, "counts": counts}
    return render(visit.request, visit.options, template, status, **values)


def _problem(error: HTTPException | FormError, form: str) -> dict[str, Any]:
    """What a page needs in order to show an error beside the form that caused it."""
    if isinstance(error, FormError):
        return {"status": 422, "problem": {"text": str(error), "form": form, "field": error.name}}
    return {"status": error.status_code, "problem": {"text": error.detail, "form": form, "field": None}}


def _redirect(visit: Visit, path: str) -> Response:
    return RedirectResponse(url_for(visit.request, path), 303)


# Calls that wait for a person


def inbox(visit: Visit) -> Response:
    return _queue(visit, "pending", "inbox")


def to_check(visit: Visit) -> Response:
    return _queue(visit, "unknown", "check")


def _queue(visit: Visit, status: ApprovalStatus, section: str) -> Response:
    access, query = visit.access, visit.request.query_params
    found = access.executor.approvals_sync(status, limit=CARDS_PER_PAGE + 1, after=query.get("after") or None)
    approvals = found[:CARDS_PER_PAGE]
    after = approvals[-1].id if len(found) > CARDS_PER_PAGE else None
    # The page's script sends the ids of its cards, to get the new state of those that left the queue.
    for id in set(query.getlist("shown")[: 2 * CARDS_PER_PAGE]) - {approval.id for approval in approvals}:
        with suppress(HTTPException):
            approvals.append(access.approval(id))
    return _page(visit, "queue.html", section, cards=_cards(access, approvals), after=after)


def call(visit: Visit, **values: Any) -> Response:
    [card] = _cards(visit.access, [visit.access.approval(visit.id)])
    section = {"pending": "inbox", "unknown": "check"}.get(card.approval.status, "history")
    return _page(visit, "call.html", section, card=card, **values)


def _decision(decide: Callable[[Visit], object]) -> Handler:
    def handler(visit: Visit) -> Response:
        try:
            decide(visit)
        except (HTTPException, FormError) as error:
            problem = _problem(error, decide.__name__)
            # If the call has changed, refilling the form would turn its old values into edits.
            typed = visit.form if problem["status"] == 422 else {"reason": visit.form.get("reason", "")}
            return call(visit, typed=typed, **problem)
        return _redirect(visit, f"/calls/{visit.id}")

    return handler


def _seen_number(visit: Visit, name: str = "version") -> int:
    try:
        return int(visit.form[name])
    except (KeyError, ValueError):
        raise HTTPException(400, f"The form did not say which {name} of the call you saw.") from None


@_decision
def approve(visit: Visit) -> None:
    visit.access.approve(visit.id, _seen_number(visit))


@_decision
def edit(visit: Visit) -> None:
    approval = visit.access.as_seen(visit.id, _seen_number(visit))
    [card] = _cards(visit.access, [approval])
    changes = read_changes(card.fields, visit.form, approval.arguments)
    if not changes:
        raise HTTPException(
            422, "Nothing was changed. Change a field, or cancel and approve the call as it is."
        )
    try:
        visit.access.approve(visit.id, approval.version, changes)
    except HTTPException as refusal:
        raise field_error(card.fields, refusal.detail) or refusal from None


@_decision
def deny(visit: Visit) -> None:
    visit.access.deny(visit.id, _seen_number(visit), visit.form.get("reason", "").strip())


@_decision
def settle(visit: Visit) -> None:
    if visit.form.get("ran") not in ("yes", "no"):
        raise HTTPException(422, "Say whether the call took effect.")
    output = visit.form.get("output", "").strip() or None
    visit.access.settle(visit.id, _seen_number(visit, "attempt"), visit.form["ran"] == "yes", output)


def resume(visit: Visit) -> Response:
    try:
        return call(visit, result=visit.access.resume(visit.id))
    except HTTPException as error:
        return call(visit, **_problem(error, "resume"))


# The history


def _records(visit: Visit) -> dict[str, Any]:
    filters = visit.filters(zone_of(visit.request))
    found = visit.access.executor.history_sync(limit=ROWS_PER_PAGE + 1, **filters)
    records = found[:ROWS_PER_PAGE]
    chosen = {name: visit.request.query_params[name] for name in filters if name != "after"}
    return {"records": records, "filters": chosen, "after": records[-1].id if found != records else None}


def history(visit: Visit) -> Response:
    return _page(visit, "history.html", "history", **_records(visit))


def export(visit: Visit) -> Response:
    return export_response(visit, zone_of(visit.request))


def run(visit: Visit) -> Response:
    values = _records(visit)
    if "run_id" not in values["filters"] or not values["records"]:
        raise HTTPException(
            404, "There is no such run. The link may be wrong, or its records have been deleted."
        )
    return _page(visit, "run.html", "history", **values)


# Tools


def tools(visit: Visit) -> Response:
    access, query = visit.access, visit.request.query_params
    words = query.get("q", "").casefold().split()
    specs = [
        s for s in access.tools.values() if all(w in f"{s.name} {s.description}".casefold() for w in words)
    ]
    names = [spec.name for spec in specs]
    start = names.index(query["after"]) + 1 if query.get("after") in names else 0
    shown = specs[start : start + ROWS_PER_PAGE]
    records = access.executor.history_sync(limit=SAMPLE)
    return _page(
        visit,
        "tools.html",
        "tools",
        rows=[(spec, Figures.of([r for r in records if r.tool == spec.name])) for spec in shown],
        after=shown[-1].name if start + ROWS_PER_PAGE < len(specs) else None,
        off=access.switched_off(),
        **_chart(visit, records),
    )


def tool(visit: Visit, **values: Any) -> Response:
    access = visit.access
    spec = access.tool(visit.id)
    schema = spec.json_schema()
    return _page(
        visit,
        "tool.html",
        "tools",
        spec=spec,
        schema=schema,
        fields=fields_of(schema),
        policies=policies_of(spec, access.executor),
        off=access.switched_off().get(spec.name, []),
        key=secrets.token_hex(12),  # so that a form which is sent twice runs once
        **_chart(visit, access.executor.history_sync(tool=spec.name, limit=SAMPLE)),
        **values,
    )


def _chart(visit: Visit, records: list[CallRecord]) -> dict[str, Any]:
    step, columns = over_time(records, zone_of(visit.request)) if records else ("", [])
    return {
        "figures": Figures.of(records),
        "step": step,
        "columns": columns,
        "is_sample": len(records) == SAMPLE,
    }


def switch(visit: Visit) -> Response:
    try:
        visit.access.switch(visit.id, visit.form.get("to") == "on", visit.form.get("tenant"))
    except HTTPException as error:
        return tool(visit, **_problem(error, "switch"))
    return _redirect(visit, f"/tools/{visit.id}")


def try_call(visit: Visit) -> Response:
    try:
        arguments = read_changes(fields_of(visit.access.tool(visit.id).json_schema()), visit.form, {})
        result = visit.access.try_call(visit.id, arguments, visit.form.get("key") or None)
    except (HTTPException, FormError) as error:
        return tool(visit, typed=visit.form, **_problem(error, "try"))
    return tool(visit, typed=visit.form, result=result)


ROUTES: dict[str, Handler] = {
    "GET /": inbox,
    "GET /check": to_check,
    "GET /calls/{id}": call,
    "POST /calls/{id}/approve": approve,
    "POST /calls/{id}/edit": edit,
    "POST /calls/{id}/deny": deny,
    "POST /calls/{id}/settle": settle,
    "POST /calls/{id}/resume": resume,
    "GET /history": history,
    "GET /history/export": export,
    "GET /runs": run,
    "GET /tools": tools,
    "GET /tools/{id}": tool,
    "POST /tools/{id}/switch": switch,
    "POST /tools/{id}/try": try_call,
}
