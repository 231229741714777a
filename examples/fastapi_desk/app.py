"""A refund desk on FastAPI, SQLAlchemy and Postgres, served by two workers.

    DATABASE_URL=postgresql+psycopg://localhost/desk python app.py
    curl -N localhost:8000/chats/1 -H "X-User: ann" --json '{"text": "Refund 90000 cents of invoice 2"}'

That refund is large, so the response stays open until someone else decides it in the console. Open
http://localhost:8000/login/bob in a browser.
"""

import json
import os
import re
from typing import Annotated

import uvicorn
from fastapi import Body, FastAPI, Header, HTTPException, Request
from fastapi.responses import RedirectResponse, StreamingResponse
from sqlalchemy import create_engine
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, sessionmaker

from toolrail import Approvers, Executor, Registry, ToolCall, ToolContext, run_turns
from toolrail.console import Person, console_app
from toolrail.testing import ScriptedModel

DATABASE_URL = os.environ["DATABASE_URL"]
engine = create_engine(DATABASE_URL, pool_pre_ping=True)
sessions = sessionmaker(engine)


class Base(DeclarativeBase):
    pass


class Invoice(Base):
    __tablename__ = "invoices"
    number: Mapped[int] = mapped_column(primary_key=True)
    cents: Mapped[int]


class Refund(Base):
    __tablename__ = "refunds"
    id: Mapped[int] = mapped_column(primary_key=True)
    invoice: Mapped[int]
    cents: Mapped[int]


def cents_of(invoice: int, db: Session) -> int:
    if found := db.get(Invoice, invoice):
        return found.cents
    raise HTTPException(404, f"There is no invoice {invoice}.")  # The model reads a 4xx error.


registry = Registry()


@registry.tool(
    inject={"db": lambda ctx: sessions.begin()},  # committed before the result is recorded
    once=lambda args, ctx: args["invoice"],  # one refund for an invoice, however often it is asked for
    require_approval=lambda args, ctx: args["cents"] > 50_000 and Approvers(),
    preview=lambda invoice, cents, db: f"{cents} of the {cents_of(invoice, db)} cents that were paid",
)
def refund(invoice: int, cents: int, db: Session) -> Refund:
    """Pay back all or part of an invoice."""
    if not 0 < cents <= cents_of(invoice, db):
        raise HTTPException(422, "A refund is between one cent and what was paid.")
    db.add(row := Refund(invoice=invoice, cents=cents))
    db.flush()
    return row


executor = Executor(registry, store=DATABASE_URL, tenant="main")
app = FastAPI()

User = Annotated[str, Header(alias="X-User")]  # Stands in for your authentication.


def model_for(text: str) -> ScriptedModel:
    """Stands in for `lambda messages, tools: client.messages.create(...)`, so no API key is needed."""
    asked = re.findall(r"(\d+) cents of invoice (\d+)", text)
    calls = [ToolCall("refund", {"invoice": int(invoice), "cents": int(cents)}) for cents, invoice in asked]
    return ScriptedModel("anthropic", [calls, "Is there anything else?"] if calls else ["Which invoice?"])


@app.post("/chats/{chat_id}")
async def chat(chat_id: str, text: Annotated[str, Body(embed=True)], user: User) -> StreamingResponse:
    """Answers in lines of JSON. If the response is cut off, the client can send the request again."""
    ctx, ask = ToolContext(chat_id, user), model_for(text)
    messages = [{"role": "user", "content": text}]

    async def events():
        while (loop := await run_turns(executor, "anthropic", ask, messages, ctx)).stop == "pending":
            turn = loop.turns[-1]
            while turn.pending:
                approval_id = turn.pending[0].approval_id
                yield {"waiting_for": approval_id}
                await executor.wait_for_decision(approval_id, timeout=30)  # wherever it is made
                turn = await executor.resume_turn(turn, ctx)
            messages.extend(turn.messages)
        yield {"answer": loop.text, "messages": messages}

    lines = (json.dumps(event) + "\n" async for event in events())
    return StreamingResponse(lines, media_type="application/x-ndjson")


@app.get("/login/{name}")
def login(name: str) -> RedirectResponse:
    """Stands in for your staff login. It believes whoever comes, so do not deploy it."""
    response = RedirectResponse("/console/")
    response.set_cookie("staff", name, httponly=True)
    return response


def staff_member(request: Request) -> Person | None:
    name = request.cookies.get("staff")
    return Person(name, tenant="main") if name else None


app.mount("/console", console_app(executor, auth=staff_member, title="Refund desk"))


if __name__ == "__main__":
    Base.metadata.create_all(engine)
    with sessions.begin() as db:
        db.execute(insert(Invoice).values([(1, 4_000), (2, 90_000)]).on_conflict_do_nothing())
    uvicorn.run("app:app", port=int(os.environ.get("PORT", 8000)), workers=2)
