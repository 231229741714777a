"""What soak.py checks: the tools' journal against the history, and against what callers were told.

Each check yields a line for each fault.
"""

from collections import Counter, defaultdict
from itertools import accumulate

from soak_shop import CALLS_A_RUN, CAP, LARGE, Journal

from toolrail import CallRecord

SLOT_SECONDS = 6
IDEMPOTENT = ("look_up", "quote")
HAVE_NO_EFFECT = (*IDEMPOTENT, "run_python")


def actions(record: CallRecord) -> list[str]:
    return [entry.action for entry in record.log]


def is_open(record: CallRecord) -> bool:
    """Nobody settles an idempotent call, or one that was refused as the repeat of an unknown one."""
    needs_settling = record.tool not in IDEMPOTENT and actions(record)[-1] != "answered"
    return record.status == "running" or (record.status == "unknown" and needs_settling)


class Evidence:
    def __init__(self, journal: Journal, history: list[CallRecord]) -> None:
        self.journal, self.history = journal, history
        self.records = {record.id: record for record in history}
        self.effects, self.answers = journal.read("effects"), journal.read("answers")
        self.by_key = {effect["key"]: effect for effect in self.effects}
        self.by_ref = {(effect["tenant"], effect["ref"]): effect for effect in self.effects}
        self.notifications = journal.read("notifications")

    def of_tool(self, prefix: str) -> list[CallRecord]:
        return [record for record in self.history if record.tool.startswith(prefix)]

    def receipts(self):
        """Each receipt that a caller was given, beside its answer."""
        for answer in self.answers:
            if answer["status"] == "ok":
                output = answer["output"]
                for receipt in [output] if isinstance(output, str) else output["result"]:
                    yield answer, receipt

    def twice(self):
        for name, seen in {
            "effect": [(effect["tenant"], effect["ref"]) for effect in self.effects],
            "idempotency key": [effect["key"] for effect in self.effects],
            "record": [record.id for record in self.history],
        }.items():
            yield from (f"{name} {what}, {n} times" for what, n in Counter(seen).items() if n > 1)

    def lost(self):
        for effect in self.effects:
            record = self.records.get(effect["key"])
            ran = {"ref": effect["ref"], "cents": effect["cents"]}
            if record is None or (record.status, record.arguments) != ("ok", ran):
                yield f"{effect} is recorded as {record}"
        for record in self.history:
            has_effect = (record.repeat_of or record.id) in self.by_key
            if is_open(record):
                yield f"never ended: {record}"
            elif record.status == "ok" and record.tool not in HAVE_NO_EFFECT and not has_effect:
                yield f"had no effect: {record}"

    def misinformed(self):
        issued = {effect["receipt"] for effect in self.effects}
        for answer, receipt in self.receipts():
            if answer["kind"] != "reads" and receipt not in issued:
                yield f"no tool gave this result: {answer}"
        last = {(answer["tenant"], answer["ref"]): answer for answer in self.answers if answer["is_last"]}
        for call, answer in last.items():
            if answer["status"] != "ok" and call in self.by_ref:
                yield f"took effect, but ended as {answer}"

    def across_tenants(self):
        for answer, receipt in self.receipts():
            if not receipt.startswith(f"{answer['tenant']}/"):
                yield f"another's result: {answer}"
        for each in (*self.effects, *self.notifications):
            record = self.records.get(each["key"])
            if record is not None and record.tenant != each["tenant"]:
                yield f"{each} belongs to {record.tenant}"

    def unapproved(self):
        people = defaultdict(set)
        for vote in self.journal.read("approvals"):
            effect = self.by_key.get(vote["id"])
            if effect and effect["cents"] == vote["cents"] and vote["at"] < effect["since"]:
                people[vote["id"]].add(vote["by"])
        denied = {denial["id"] for denial in self.journal.read("denials")}
        for record in self.of_tool("wire"):
            effect = self.by_key.get(record.id)
            if effect and (record.id in denied or len(people[record.id]) < 1 + (effect["cents"] > LARGE)):
                yield f"ran: {record}"

    def out_of_turn(self):
        """A held call may run only once the call before it was approved."""
        before = {(r.tenant, r.run_id): r for r in self.of_tool("wire") if "asked" in actions(r)}
        for record in self.history:
            if "held" in actions(record) and (effect := self.by_key.get(record.id)):
                wire = before.get((record.tenant, record.run_id))
                if not (wire and any(e.action == "approved" and e.at < effect["since"] for e in wire.log)):
                    yield f"{record} ran ahead of {wire}"

    def over_a_limit(self):
        runs = defaultdict(list)
        for record in self.of_tool("spend"):
            runs[record.tenant, record.run_id].append(record)
        for run, records in runs.items():
            refused = sum(record.error == "BudgetExceeded" for record in records)
            # A call that was interrupted may have been charged, and is charged again when it is resumed.
            charged = sum(actions(record).count("started") for record in records) - refused
            if sum(record.id in self.by_key for record in records) > CALLS_A_RUN:
                yield f"{run} went over its budget"
            if refused and charged < CALLS_A_RUN:
                yield f"{run} was refused within its budget"
        # A call whose process is frozen or cut off for long loses its slot, as the manual says.
        ran = [
            (record, self.by_key[record.id]) for record in self.of_tool("label") if record.id in self.by_key
        ]
        capped = [effect for record, effect in ran if effect["at"] - record.created < SLOT_SECONDS]
        steps = sorted(step for effect in capped for step in ((effect["since"], 1), (effect["at"], -1)))
        if (most := max(accumulate(change for _, change in steps), default=0)) > CAP:
            yield f"{most} calls ran at once under a cap of {CAP}"

    def not_notified(self):
        firsts = defaultdict(dict)
        for notification in self.notifications:
            firsts[notification["key"]].setdefault(notification["id"], notification)
        for record in self.history:
            got = list(firsts[record.id].values())
            if missing := _notifications_due(record) - Counter(each["type"] for each in got):
                yield f"{list(missing)} of {record}"
            if got != sorted(got, key=lambda each: each["timestamp"]):
                yield f"out of order: {got}"

    def unexpected(self):
        """What the processes found themselves: an exception, an error in the log, a wrong decision."""
        return (fault["text"] for fault in self.journal.read("faults"))

    def faults(self) -> dict[str, list[str]]:
        checks = [self.twice, self.lost, self.misinformed, self.across_tenants, self.unapproved]
        checks += [self.out_of_turn, self.over_a_limit, self.not_notified, self.unexpected]
        return {check.__name__.replace("_", " "): list(check()) for check in checks}


def _notifications_due(record: CallRecord) -> Counter[str]:
    log, due = Counter(actions(record)), Counter[str]()
    if log["asked"]:
        due.update(pending=log["asked"] + log["edited"], denied=log["denied"], expired=log["expired"])
        due["approved"] = int(log["started"] > 0)
    if record.tool not in IDEMPOTENT:
        due["unknown"] = max(log["settled"], int(log["lost"] + log["interrupted"] > 0))
    return due
