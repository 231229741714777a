"""A day at the desk. Scripted replies stand in for the model."""

import random
import time
import uuid
from unittest import mock

import desk
from desk import LOST_REPLY, ORDERS, executor

from toolrail import ToolContext, Turn

AGENTS = ["Dana Whitfield", "Ravi Menon", "Chloe Martin"]
MAYA, TOM = "Maya Okafor", "Tom Lindqvist"

Paused = list[tuple[Turn, ToolContext]]


def answer(ctx: ToolContext, *calls: tuple[str, dict]) -> Turn:
    content = [
        {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex[:16]}", "name": name, "input": arguments}
        for name, arguments in calls
    ]
    reply = {"id": uuid.uuid4().hex, "role": "assistant", "stop_reason": "tool_use", "content": content}
    return executor.answer_sync("anthropic", reply, ctx)


def refund(ctx: ToolContext, order: int, amount: str, reason: str) -> Turn:
    answer(ctx, ("look_up_order", {"order": order}))
    email = {"order": order, "subject": "Your refund", "body": "We are sorry. Your refund is on its way."}
    return answer(
        ctx, ("refund_order", {"order": order, "amount": amount, "reason": reason}), ("email_customer", email)
    )


def routine_ticket(ctx: ToolContext, chance: random.Random) -> None:
    order = chance.choice([order for order in ORDERS if order != LOST_REPLY])
    if chance.random() < 0.65:
        order += 900 * (chance.random() < 0.12)  # a mistyped number
        answer(ctx, ("look_up_order", {"order": order}))
        answer(ctx, ("track_delivery", {"order": order}))
        return
    amount = min(ORDERS[order][2], chance.choice([25, 60, 120, 380]))
    turn = refund(ctx, order, f"{amount}.00", chance.choice(["Arrived late", "Scratched", "Wrong colour"]))
    for held in turn.pending[:1]:
        desk.sleep(chance.uniform(60, 300))
        if chance.random() < 0.4:
            executor.deny_sync(held.approval_id, "Offer a repair first.", by=TOM)
        else:
            executor.approve_sync(held.approval_id, by=chance.choice([MAYA, TOM]), roles="finance")
        executor.resume_turn_sync(turn, ctx)


def play_the_last_day() -> Paused:
    """Fills the history on a clock that starts 20 hours ago. Gives the turns that still wait."""
    chance, end = random.Random(7), time.time()
    now = end - 20 * 3600
    tickets = (ToolContext(f"ticket-{number}", chance.choice(AGENTS)) for number in range(7310, 9000))

    def sleep(seconds: float) -> None:
        nonlocal now
        now += seconds

    with mock.patch("time.time", lambda: now), mock.patch("desk.sleep", sleep):
        while now < end - 3600:
            routine_ticket(next(tickets), chance)
            sleep(chance.expovariate(1 / (200 if now > end - 9 * 3600 else 700)) % 1500)
        now = end - 1700
        table, rug, move = next(tickets), next(tickets), next(tickets)
        large = refund(table, 48212, "2890.00", "The table top arrived cracked. Photos are on the ticket.")
        sleep(400)
        executor.approve_sync(large.pending[0].approval_id, by=TOM, roles="finance")
        refund(next(tickets), LOST_REPLY, "150.00", "Delivered a week late")
        sleep(500)
        small = refund(rug, 48207, "410.00", "Returned unused within 30 days")
        sleep(560)
        address = {"street": "18 Alder Street", "city": "Portland", "postcode": "97205"}
        moved = answer(move, ("change_address", {"order": 48241, "address": address}))
    return [(large, table), (small, rug), (moved, move)]


def resume_what_is_decided(paused: Paused) -> None:
    """The console only decides. Running a call is the application's job."""
    while paused:
        for turn, ctx in list(paused):
            if executor.wait_for_decision_sync(turn.pending[0].approval_id, timeout=0.5).status != "pending":
                executor.resume_turn_sync(turn, ctx)
                paused.remove((turn, ctx))
