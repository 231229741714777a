"""Converts the entries of a format 1 store to format 2. The SQLite and Redis stores both use it.

Format 1 kept each approval, held call and paused program as an entry `approval:ID`, with other entries that
pointed to those. Each becomes a call row. The digests of its caller are kept under `format_1` in the row's
body, for the ledger to check.
"""

import json
import logging
from collections.abc import Mapping
from hashlib import sha256
from math import inf
from typing import Any

from toolrail._data import errors
from toolrail._schema.json_tree import MASK
from toolrail.stores._base import ONLY_TENANT, CallRow, column

logger = logging.getLogger("toolrail")

Entries = Mapping[str, tuple[str, float]]
"""The text of each entry, and the time at which it expires."""
Fields = dict[str, Any]

OPEN_TOOLS = "format-1:open-tools"
"""An entry that lists the tools whose migrated records must still match a repeated call."""

_KEPT_SECONDS = 30 * 86_400
_LABEL = "the tool's "
_WAITING = ("pending", "ready", "held", "paused")
# The pointers become fields of the rows. MCP's sealed states last minutes, and end with their key.
_DROPPED = ("open:", "waiting:", "beside:", "running:", "mcp:")
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError)


def old_digest(*parts: Any) -> str:
    return sha256(json.dumps(parts).encode()).hexdigest()


def match_of(tool: str, user: str | None, run_id: str | None, argument_digests: Mapping[str, str]) -> str:
    """The `match` of a migrated record, until an equal call replaces it."""
    return old_digest(tool, user, run_id, sorted(argument_digests.items()))


def convert(entries: Entries, now: float) -> tuple[list[CallRow], Entries]:
    """Return the rows and the entries of format 2. An entry that cannot be read is kept as it is."""
    records: dict[str, Fields] = {}
    kept = {key: entry for key, entry in entries.items() if not key.startswith(_DROPPED)}
    for kind in ("approval:", "turn:"):
        for key in [key for key in entries if key.startswith(kind)]:
            (text, expires), id = entries[key], key.removeprefix(kind)
            try:
                old = json.loads(text)
                if kind == "approval:":
                    records[id] = _record(old, now)
                    del kept[key]
                else:
                    kept[key] = (_turn(id, old, records), expires)
            except _DAMAGE:
                logger.warning("The entry %s is damaged, so it was not upgraded.", key)
    _link_programs(records, entries)
    rows = [_row(record) for record in records.values()]
    if matched := [record for record in records.values() if record.get("match")]:
        # A person may settle an unknown call at any time.
        end = max(inf if record["state"] == "unknown" else record["expires"] for record in matched)
        kept[OPEN_TOOLS] = (json.dumps(sorted({record["tool"] for record in matched})), end)
    return rows, kept


def _name(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _record(old: Fields, now: float) -> Fields:
    user, run_id, ttl = _name(old["user"]), _name(old["run_id"]), old["expires"] - old["created"]
    record = {
        **{
            name: old[name]
            for name in ("id", "tool", "created", "expires", "arguments", "epoch", "waits_for")
        },
        "tenant": _name(old["tenant"]),
        "user": user,
        "run_id": run_id,
        "call_id": old["request"]["id"],
        "ttl": ttl,
        "retention": ttl + _KEPT_SECONDS,
        # Format 1 kept no times of decisions or runs, so the whole log is dated when the call was made.
        "log": [[old["created"], "held" if old["automatic"] else "asked"]],
        "format_1": {
            "names_tenant": old["tenant"] is not None,
            "caller": old["caller"],
            "context": {name: each for name, each in old["state"].items() if not name.startswith(_LABEL)},
            "labels": [name.removeprefix(_LABEL) for name in old["state"] if name.startswith(_LABEL)],
            "match": match_of(old["tool"], user, run_id, old["digests"]),
        },
    }
    if not old["automatic"]:
        _add_decision(record, old)
    _add_state(record, old, now)
    return record


def _log(record: Fields, *entry: Any) -> None:
    record["log"].append([record["created"], *entry])


def _add_decision(record: Fields, old: Fields) -> None:
    by = _name(old["decided_by"])
    record |= {"revision": 1, "preview": old["preview"], "reason": old["reason"], "decided_by": by}
    record["secrets"] = [name for name, value in old["arguments"].items() if MASK in json.dumps(value)]
    if old["edits"]:
        shown = {name: MASK if name in record["secrets"] else value for name, value in old["edits"].items()}
        record |= {"edits": shown, "arguments": old["arguments"] | shown}
        _log(
            record,
            "edited",
            by,
            {"before": {name: old["arguments"].get(name) for name in shown}, "after": shown},
        )
    if old["granted"]:
        record["votes"] = [[by, []]]
        _log(record, "approved", by)
    elif old["status"] == "denied":
        _log(record, "denied", by, {"reason": old["reason"]} if old["reason"] else {})


def _add_state(record: Fields, old: Fields, now: float) -> None:
    status, result, is_current = old["status"], old["result"], now < old["expires"]
    if old["waits_for"]:
        waiting = "paused"
    else:
        waiting = "held" if old["automatic"] else "ready" if old["granted"] else "pending"
    if status in ("running", "unknown"):  # An old replica can no longer record how its call ends.
        record |= {"state": "unknown", "before": waiting, "was_unknown": True}
        _log(record, "lost")
    elif status in ("pending", "approved", "expired"):
        record["state"] = waiting if is_current else "expired"
        if not is_current:
            _log(record, "expired")
    elif status == "denied":
        record["state"] = "denied"
    elif result.get("error") == "ToolPaused":  # It paused again, and handed over to a newer record.
        record |= {"state": "alias", "repeat_of": result["approval_id"]}
    else:
        _finish(record, result)
        record["was_unknown"] = bool(old["runs"] and not old["delivered"])
    is_open = record["state"] in (*_WAITING, "unknown")
    if is_open:
        request = {
            name: old["request"][name] for name in ("arguments", "positional") if old["request"]["faithful"]
        }
        edits = {"edits": old["edits"], "unedited": old["arguments"]} if old["edits"] else {}
        record |= {"request": request | edits, "checkpoint": old["checkpoint"]}
    is_unheard = (record["state"] == "denied" and not old["delivered"]) or record.get("was_unknown")
    if (is_open and record["state"] != "held") or (is_unheard and is_current):
        record["match"] = record["format_1"]["match"]


def _finish(record: Fields, outcome: Fields) -> None:
    error = outcome.get("error")
    record |= {"state": "done", "outcome": outcome, "error": error}
    record["status"] = getattr(errors, error).status if error else "ok"
    _log(record, "finished")


def _newest(records: Mapping[str, Fields], id: str | None) -> Fields | None:
    record = records.get(id or "")
    while record and record["state"] == "alias":
        record = records.get(record["repeat_of"])
    return record


def _turn(turn_id: str, old: Fields, records: dict[str, Fields]) -> str:
    members = [record for entry in old["calls"] if (record := _newest(records, entry.get("record")))]
    ids = []
    for place, (entry, call) in enumerate(zip(old["calls"], old["reply"]["calls"], strict=True)):
        ids.append(entry.get("record") or old_digest(turn_id, place)[:24])
        if "record" not in entry and members:  # Format 1 kept a failed call's error in the turn itself.
            shared = ("created", "expires", "tenant", "user", "run_id", "ttl", "retention")
            failed = records[ids[-1]] = {name: members[0][name] for name in shared}
            failed |= {"id": ids[-1], "tool": call["name"], "call_id": call["id"], "log": [], "format_1": {}}
            _finish(failed, entry)
            members.append(failed)
    for record in members:
        record |= {"turn_id": turn_id, "pinned_until": record["expires"]}
    return json.dumps({"format": 2, "provider": old["provider"], "reply": old["reply"], "calls": ids})


def _link_programs(records: dict[str, Fields], entries: Entries) -> None:
    """Set `parent` on each call that a program made. The program inherits those calls' labels."""

    def pointer(key: str) -> str | None:
        return entries[key][0] if key in entries else None

    for id, record in records.items():
        program_id = pointer(f"waiting:{id}") or pointer(f"waiting:{pointer(f'beside:{id}')}")
        if program := _newest(records, program_id):
            record |= {"parent": program["id"], "pinned_until": program["expires"]}
            program["format_1"]["labels"] += record["format_1"]["labels"]
        if record["state"] == "alias" and record.get("revision") and (newest := _newest(records, id)):
            newest["log"][:0] = record["log"]  # The history omits aliases, but must show the approver.
            record["revision"] = 0


def _row(record: Fields) -> CallRow:
    state, is_waiting = record["state"], record["state"] in _WAITING
    record["format_1"].pop("match", None)
    body = {"format": 2, "version": 1, **{name: value for name, value in record.items() if value is not None}}
    statuses = {"done": record.get("status"), "expired": "denied", "alias": None}
    approval = "approved" if is_waiting and state != "pending" else state
    kept_until = max(record["log"][-1][0] + record["retention"], record.get("pinned_until", 0))
    return CallRow(
        record["id"],
        1,
        record["created"],
        column(record["tool"]) or "",
        json.dumps(body, separators=(",", ":")),
        column(ONLY_TENANT if record["tenant"] is None else record["tenant"]),
        column(record["user"]),
        column(record["run_id"]),
        "pending" if is_waiting else statuses.get(state, state),
        approval if record.get("revision") or state == "unknown" else None,
        record.get("match"),
        due=record["expires"] if is_waiting else None,
        keep_until=None if is_waiting or state == "unknown" else kept_until,
        pinned_until=record.get("pinned_until"),
    )
