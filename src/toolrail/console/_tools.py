"""What the console says of a tool: its policies, and figures on its latest calls."""

import math
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, tzinfo

from toolrail import Approvers, Budget, CallRecord, Executor, ToolSpec
from toolrail.console._text import duration

SAMPLE = 1000
"""The figures cover this many of the latest calls, so a page costs the same however long the history is."""

CHARTED = ("ok", "error", "denied", "unknown", "pending", "running")

_MAX_COLUMNS = 36
_STEPS = {60: "minute", 300: "5 minutes", 900: "15 minutes", 3600: "hour", 21600: "6 hours", 86400: "day"}
_HOOKS = {"before": "check each call", "after": "check each result", "redact": "redact what the model reads"}
_BOUNDS = (0.01, 0.1, 1, 10)
_BANDS = ("Under 10 ms", "10 to 100 ms", "0.1 to 1 s", "1 to 10 s", "Over 10 s")


@dataclass(frozen=True)
class Figures:
    counts: dict[str, int]
    """The number of calls with each status."""
    seconds: list[float]
    """The duration of each call that ran, sorted."""

    @classmethod
    def of(cls, records: list[CallRecord]) -> "Figures":
        counts: Counter[str] = Counter(record.status for record in records)
        seconds = sorted(record.seconds for record in records if record.seconds is not None)
        return cls({status: counts[status] for status in CHARTED if counts[status]}, seconds)

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    def percentile(self, percent: int) -> float | None:
        return self.seconds[math.ceil(len(self.seconds) * percent / 100) - 1] if self.seconds else None

    @property
    def bands(self) -> dict[str, int]:
        counts = Counter(bisect_right(_BOUNDS, seconds) for seconds in self.seconds)
        return {label: counts[index] for index, label in enumerate(_BANDS)}


def over_time(records: list[CallRecord], zone: tzinfo) -> tuple[str, list[tuple[float, Figures]]]:
    """Return an interval's name, and the start and figures of each. `records` are newest first."""
    first, last = records[-1].created, records[0].created
    needed = (last - first) / (_MAX_COLUMNS - 1)
    step = next((step for step in _STEPS if step >= needed), math.ceil(needed / 86400) * 86400)
    midnight = (
        datetime.fromtimestamp(last, zone).replace(hour=0, minute=0, second=0, microsecond=0).timestamp()
    )
    groups: dict[int, list[CallRecord]] = {}
    for record in records:
        groups.setdefault(int((record.created - midnight) // step), []).append(record)
    indexes = range(min(min(groups), max(groups) - 11), max(groups) + 1)
    columns = [(midnight + index * step, Figures.of(groups.get(index, []))) for index in indexes]
    return _STEPS.get(step, f"{step // 86400} days"), columns


def policies_of(spec: ToolSpec, executor: Executor) -> dict[str, str]:
    """Each policy that applies to a tool, in a sentence."""
    policy = spec.policy
    rule = policy.require_approval
    approval = "Always" if rule else "Not asked for by the tool"
    if isinstance(rule, Approvers):
        approval = f"Always, by {rule}"
    elif callable(rule):
        approval = "When its rule asks for it"
    place = "On a remote worker" if policy.remote else policy.isolation == "process" and "In its own process"
    once = "Once for each value of its rule" if callable(policy.once) else "Once in a run for equal arguments"
    guards = [guard for guard in executor.guard_list if guard.selects(spec)]
    checks = [words for hook, words in _HOOKS.items() if any(getattr(guard, hook) for guard in guards)]
    cap = executor.caps.get(policy.kind)
    said = {
        "Approval": approval,
        "Destinations": policy.destinations and f"Asks unless trusted: {', '.join(policy.destinations)}",
        "Repeats": once if policy.once else "Safe to repeat" if policy.idempotent else "Not safe to repeat",
        "Order": "May overlap other calls" if policy.parallel_safe else "One call at a time in a run",
        "Time limit": policy.timeout and duration(policy.timeout),
        "Retries": policy.retries and f"Up to {policy.retries}",
        "Cache": policy.cache_ttl and f"Results are kept for {duration(policy.cache_ttl)}",
        "Cost": "Set by its rule" if callable(policy.cost) else policy.cost and f"{policy.cost:g} a call",
        "Guards": ", ".join(checks).capitalize(),
        "Budgets": "; ".join(_allowance(budget) for budget in executor.budget_list if budget.selects(spec)),
        "Cap": cap and f"{cap} calls of the kind {policy.kind} at once",
        "Runs": place,
        "Tags": ", ".join(sorted(policy.tags)),
    }
    return {name: str(text) for name, text in said.items() if text}


def _allowance(budget: Budget) -> str:
    limits = [f"{budget.calls:,} calls"] if budget.calls is not None else []
    limits += [f"{budget.cost:,} in cost"] if budget.cost is not None else []
    scopes = " and ".join(scope for scope in budget.per if scope != "all")
    window = f" in any {duration(budget.window)}" if budget.window else ""
    return " and ".join(limits) + (f" for each {scopes}" if scopes else " in all") + window
