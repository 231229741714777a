"""What runs is what was approved, whatever validation makes of the arguments."""

import dataclasses
import datetime as dt
import itertools
import threading
import uuid
from collections.abc import Iterable
from contextlib import nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any

import pytest
from pydantic import AfterValidator, BaseModel, Field, FilePath, SecretStr

from tests.probes import anthropic_reply, eventually
from toolrail import ApprovalError, Registry, ToolCall


@pytest.fixture
def make(driven, tools, sqlite_url):
    return partial(driven, tools, store=sqlite_url, tenant="main")


ticks = itertools.count()


class Cached(BaseModel):
    value: int

    @cached_property
    def doubled(self):
        return 2 * self.value


class Relative(BaseModel):
    value: Annotated[int, AfterValidator(lambda hours: dt.datetime.now() + dt.timedelta(hours=hours))]


class Money:
    def __init__(self, cents):
        self.cents = cents


class Opaque(BaseModel):
    value: Annotated[int, AfterValidator(Money)]


class Lazy(BaseModel):
    value: Annotated[Iterable[int], Field(default=())]


class Stamped(BaseModel):
    value: int
    second: int = Field(default_factory=lambda: next(ticks) // 4)


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
@pytest.mark.parametrize("model", [Cached, Relative, Opaque, Stamped, Lazy])
def test_an_approval_fits_its_own_call_and_no_other(make, tools, model):
    def pay(order: model):
        return "paid"

    tools.wrap(pay, require_approval=True, preview=lambda order: getattr(order, "doubled", None))
    small, large = ({"value": [n] if model is Lazy else n} for n in (1, 99_999))
    approval_id = make().ask("pay", order=small).approval_id
    assert "The tool ran" not in str(make().approve(approval_id).arguments)
    assert make().ask("pay", order=large).status == "pending"
    assert make().resume(approval_id).status == "ok"


def test_a_payee_cannot_change_beside_a_generated_value(make, tools):
    ibans, sent = {"ola": "DE01"}, {"to": "ola"}

    @dataclasses.dataclass
    class Transfer:
        to: Annotated[str, AfterValidator(lambda name: ibans[name])]
        id: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)

    @tools.tool(require_approval=True)
    def pay(order: Transfer):
        return "paid"

    make().approve(approval_id := make().ask("pay", order=sent).approval_id)
    ibans["ola"] = "DE02"
    assert make().resume(approval_id).status == "pending"
    make().approve(approval_id)
    assert make().resume(approval_id).status == "ok"


@dataclasses.dataclass
class Order:
    cents: int
    id: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)


@pytest.mark.parametrize("rewrite", [lambda order, cents: {"cents": cents}, dataclasses.replace])
def test_a_guard_may_rewrite_an_argument_that_holds_a_generated_value(make, tools, rewrite):
    @tools.tool(require_approval=True)
    def pay(order: Order):
        return order.cents

    def capped_at(cents):
        return make(guards=lambda call: {"order": rewrite(call.arguments["order"], cents=cents)})

    make().approve(approval_id := capped_at(10).ask("pay", order={"cents": 99}).approval_id)
    assert capped_at(20).resume(approval_id).status == "pending"
    make().approve(approval_id)
    assert capped_at(20).resume(approval_id).output == 20


@pytest.mark.parametrize("settings", [{}, {"approver": lambda approval: True}])
def test_a_preview_cannot_change_the_call(make, tools, settings):
    @tools.tool(require_approval=True, preview=lambda invoices: invoices.pop())
    def pay(invoices: list[int]):
        return invoices

    result = make(**settings).ask("pay", invoices=[1, 2])
    assert make().approve(result.approval_id).arguments == {"invoices": [1, 2]}
    assert make().resume(result.approval_id).output == [1, 2]


@pytest.mark.parametrize(("sent", "edit"), [("Ola", "Nan"), ("Ola", "sNaN"), ({"all": 1}, {"all": True})])
def test_an_edit_arrives_as_it_was_made(make, tools, sent, edit):
    @tools.tool(require_approval=True)
    def show(value: Any):
        return repr(value)

    make().approve(approval_id := make().ask("show", value=sent).approval_id, {"value": edit})
    assert make().resume(approval_id).output == repr(edit)


def test_an_edit_cannot_be_taken_back_in_silence(make, ann):
    approval_id = make().ask("refund", ann, cents=500).approval_id
    make().approve(approval_id, {"cents": 50_000})
    with pytest.raises(ApprovalError):
        make().approve(approval_id, {"cents": 500})


class Login(BaseModel):
    host: str
    password: SecretStr


@pytest.mark.parametrize(
    ("edit", "status"),
    [
        ({"euros": 2000}, "pending"),
        ({"login": {"host": "b", "password": "**********"}}, "pending"),
        ({"login": {"host": "b", "password": "new"}, "floors": [3, 1]}, "ok"),
    ],
)
def test_an_edit_that_validation_would_misread_is_refused(make, tools, edit, status):
    @tools.tool(require_approval=True)
    def send(euros: Annotated[int, AfterValidator(lambda n: n * 100)], login: Login, floors: set[int]):
        return "sent"

    approval_id = make().ask("send", euros=50, login={"host": "a", "password": "old"}, floors=[]).approval_id
    with pytest.raises(ApprovalError) if status == "pending" else nullcontext():
        make().approve(approval_id, edit)
    assert make().resume(approval_id).status == status


def test_a_call_that_spoils_its_own_arguments_keeps_its_result(make, tools, ann, tmp_path):
    @tools.tool
    def remove(path: FilePath):
        path.unlink()
        return "removed"

    tools.wrap(remove, name="remove_if_approved", require_approval=True)
    paths = [tmp_path / name for name in "abc"]
    for path in paths:
        path.touch()
    names = ("remove", "remove_if_approved", "remove_if_approved")
    reply = anthropic_reply(*((name, {"path": str(path)}) for name, path in zip(names, paths, strict=True)))
    turn = make().answer("anthropic", reply, ann)
    for result in turn.pending:
        make().approve(result.approval_id)
    paths[2].unlink()
    for _ in range(2):
        assert [result.status for result in make().resume_turn(turn, ann).results] == ["ok", "ok", "error"]


@pytest.fixture
def slow(tools, paid):
    release = threading.Event()
    tools.wrap(lambda: paid.append("slow") or release.wait(60), name="slow", timeout=0.3)
    yield release
    release.set()


@pytest.mark.parametrize("held_first", [False, True])
def test_an_unknown_call_is_not_repeated_by_way_of_a_paused_turn(make, slow, ann, paid, held_first):
    executor = make()

    def held():
        turn = executor.answer("anthropic", anthropic_reply(("refund", {"cents": 1}), ("slow", {})), ann)
        executor.approve(turn.pending[0].approval_id)
        return executor.resume_turn(turn, ann).results[1]

    ways = [held, partial(executor.call, ToolCall("slow"), ann)]
    assert [way().status for way in (ways if held_first else ways[::-1])] == ["unknown"] * 2
    assert paid.count("slow") == 1


def test_a_repeat_hears_the_late_result_of_an_approved_call(make, tools, slow, ann, paid):
    tools.wrap(tools.get("slow"), name="gated", require_approval=True)
    executor = make(approver=lambda approval: True)
    assert executor.ask("gated", ann).status == "unknown"
    slow.set()
    eventually(lambda: executor.approvals("done"))
    assert (executor.ask("gated", ann).reused, paid) == (True, ["slow"])


def whose(home):
    return home


@pytest.mark.parametrize("bind", [Path, lambda tenant: {"tenant": tenant}])
def test_fixed_values_keep_tenants_registries_apart_in_a_shared_cache(driven, sqlite_url, bind):
    for tenant in "ab":
        registry = Registry()
        registry.wrap(whose, fixed={"home": bind(tenant)}, cache_ttl=60)
        assert not driven(registry, store=sqlite_url).ask("whose").reused
