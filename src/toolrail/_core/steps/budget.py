"""Limits on how many calls run, and on what they cost."""

import json
from collections.abc import Sequence
from decimal import Context, Decimal
from hashlib import sha256
from json.encoder import encode_basestring_ascii
from typing import Any, Literal

from toolrail._core.caller import as_name
from toolrail._core.policy_types import Budget, is_cost
from toolrail._core.state import CallState, Handler
from toolrail._core.storage import on_store
from toolrail._data.calls import ToolResult
from toolrail._data.errors import BudgetExceeded, ToolDefinitionError
from toolrail._tools.spec import ToolSpec
from toolrail.stores import Charge, Store
from toolrail.stores._base import ONLY_TENANT

UNITS_PER_COST = 1_000_000
"""Costs are counted in whole millionths, so that sums are exact."""
RUN_IDLE_SECONDS = 30 * 86_400

_EXACT = Context(prec=40, traps=[])  # the thread's own context may round to a few digits


class Meter:
    """One limit of one budget."""

    def __init__(self, budget: Budget, unit: Literal["calls", "cost"]) -> None:
        self.budget = budget
        self.unit = unit
        self._amount = getattr(budget, unit)
        self._limit = self._amount if unit == "calls" else _to_units(self._amount)
        self._scopes = tuple(budget.per)
        self._window = None if budget.window is None else float(budget.window)
        self._idle_ttl = RUN_IDLE_SECONDS if "run" in self._scopes else None
        # The key leaves out the limit, so that changing the limit keeps the count.
        lists = [["list", *each] for each in (budget.names, budget.kinds, budget.tags)]
        self.key = f"budget:{_stored_digest(unit, ['list', *self._scopes], self._window, *lists)[:16]}"

    def charge(self, call: CallState, cost: int) -> Charge:
        key = self.key
        for scope in self._scopes:
            key += f":{self._holder(call, scope)}"
        return Charge(key, 1 if self.unit == "calls" else cost, self._limit, self._window, self._idle_ttl)

    def refusal(self, call: CallState) -> BudgetExceeded:
        amount = f"{self._amount} calls" if self.unit == "calls" else f"a cost of {self._amount}"
        per = "".join(f" per {scope}" for scope in self._scopes if scope != "all")
        if self._window is None:
            return BudgetExceeded(f"{call.name} was not run: it would exceed the budget of {amount}{per}.")
        rate = f"{amount}{per} in {self._window:g} s"
        return BudgetExceeded(f"{call.name} was not run: the rate limit is {rate}. Try again later.")

    def _holder(self, call: CallState, scope: str) -> str:
        if scope == "tool":
            return call.name
        if scope == "all":
            return ""
        tenant = (
            ""
            if call.tenant is None
            else _tenant_part(call.tenant(call.ctx) if callable(call.tenant) else call.tenant)
        )
        if scope == "tenant":
            return tenant
        if scope == "run" and call.run_id is not None:
            return f"{tenant}#{_quoted(call.run_id)}"
        return f"{tenant}/{_quoted(call.ctx.user)}"  # a user's calls that name no run count as one run


def meters_of(budgets: Sequence[Budget], specs: Sequence[ToolSpec], names_tenant: bool) -> list[Meter]:
    meters: dict[str, Meter] = {}
    for budget in budgets:
        if "tenant" in budget.per and not names_tenant:
            raise ToolDefinitionError("Budget(per='tenant') needs Executor(tenant=...) to name the tenant.")
        if budget.cost is not None and specs and not any(s.policy.cost for s in specs if budget.selects(s)):
            raise ToolDefinitionError(
                "Budget(cost=...) covers no tool that has a cost. Give the tools cost=."
            )
        for unit in ("calls", "cost"):
            if getattr(budget, unit) is not None:
                meter = Meter(budget, unit)
                if meters.setdefault(meter.key, meter) is not meter:
                    raise ToolDefinitionError(
                        f"Two budgets limit the same {unit}. Keep the lower: {budget!r}."
                    )
    return list(meters.values())


def charging(spec: ToolSpec, meters: Sequence[Meter], store: Store, proceed: Handler) -> Handler:
    price = spec.policy.cost
    fixed_cost = 0 if callable(price) else _to_units(price)
    cost_rule = price if callable(price) and any(meter.unit == "cost" for meter in meters) else None

    async def step(call: CallState) -> ToolResult:
        cost = fixed_cost
        if cost_rule is not None:
            cost = _to_units(await call.runtime.call(cost_rule, call.arguments, call.ctx))
        charges = [meter.charge(call, cost) for meter in meters]
        refused = await on_store(call.runtime, store, store.charge, charges)
        if refused is not None:
            raise meters[refused].refusal(call)
        return await proceed(call)

    return step


def _tenant_part(tenant: object) -> str:
    if tenant == ONLY_TENANT:
        return ""
    is_scalar = type(tenant) in (str, int, float, bool, type(None))
    return _stored_digest(tenant if is_scalar else ["value", as_name(tenant, "The tenant")])[:32]


def _stored_digest(*parts: object) -> str:
    """Counters in users' stores are named by this, so it must never change."""
    return sha256(json.dumps(parts).encode()).hexdigest()


def _quoted(value: object) -> str:
    """Quote a part of a key, so that a value with a colon cannot collide with another."""
    return "" if value is None else encode_basestring_ascii(str(value))


def _to_units(cost: Any) -> int:
    if not is_cost(cost):  # a negative cost would refill the budget
        raise ValueError("A cost must be a number from 0 to 10**12.")
    numerator, _, denominator = str(cost).partition("/")  # a Fraction's text is "1/3"
    units = _EXACT.divide(_EXACT.multiply(Decimal(numerator), UNITS_PER_COST), int(denominator or 1))
    return max(round(units), 1) if units else 0
