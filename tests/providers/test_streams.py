"""A stream gives the same turn as the whole reply, however it is split, and never a half call."""

import asyncio
import json
import random
from decimal import Decimal

import pytest

from tests.providers.dialects import DIALECTS, calls
from tests.providers.mutation import mutated
from tests.providers.sdks import check_types
from tests.providers.shop import refund, shop
from toolrail import Executor, ReplyError
from toolrail._core.turns.streaming import collect
from toolrail._runtime.blocking import BLOCKING, run_blocking
from toolrail.providers import get_provider

CHAT, GEMINI = DIALECTS["openai-chat"], DIALECTS["gemini"]
WORDS = ["}", "{", '"}', "\\", "null", " ", "東京", "😀", "}}}}}}}}}}}}", "\n"]


def note(text: str = "default", tags: list[str] | None = None):
    return [text, tags]


def random_calls(rng):
    def words():
        return "".join(rng.choices(WORDS, k=rng.randint(0, 8)))

    choices = [{}, {"text": words()}, {"text": words(), "tags": [words(), words()]}]
    return calls(*[("note", rng.choice(choices)) for _ in range(rng.randint(0, 4))])


@pytest.fixture(scope="module")
def executor():
    return Executor(shop(note))


def outputs(turn):
    return [result.output for result in turn.results]


def meaning(call):
    return (
        call.name,
        call.id,
        json.loads(call.arguments) if isinstance(call.arguments, str) else call.arguments,
    )


def test_any_split_gives_the_whole_reply(dialect):
    for seed in range(150):
        rng = random.Random(seed)
        asked, text, cut = random_calls(rng), rng.choice(["Let me see, 東京.", "Ok"]), rng.random() < 0.2
        announced = {}
        stream = dialect.stream(asked, text, cut, seed)
        got = run_blocking(collect(dialect.name, stream, BLOCKING, on_call=announced.__setitem__))
        whole = get_provider(dialect.name).read(dialect.reply(asked, text, cut))
        assert (got.echo, got.text, got.stop) == (whole.echo, whole.text, whole.stop)
        assert list(map(meaning, got.calls)) == list(map(meaning, whole.calls))
        assert [bool(call.refusal) for call in got.calls] == [bool(call.refusal) for call in whole.calls]
        assert all(repr(call) == repr(got.calls[index]) for index, call in announced.items())


def test_a_stream_that_ends_anywhere_runs_only_whole_calls_and_answers_all(executor, dialect):
    asked = calls(("note", {"text": "first }"}), ("note", {}), ("note", {"text": "third", "tags": ["a"]}))
    expected = [note(**call.arguments) for call in asked]
    stream = dialect.stream(asked, "Let me see.")
    last = len(stream) - (2 if dialect.name == "anthropic" else 1)
    for end in range(1, last + 1):
        turn = executor.answer_stream_sync(dialect.name, stream[:end])
        assert turn.stop == "cut"
        for result, output in zip(turn.results, expected, strict=False):
            assert result.output == output if result.status == "ok" else "cut off" in result.text
        assert len(dialect.answers(turn.messages)) == len(turn.results)
        check_types(dialect.name, turn.messages, executor.tools(dialect.name))
    assert [result.status for result in turn.results] == ["ok", "ok", "error"]


def test_damaged_streams_are_answered_or_refused_clearly(executor, dialect):
    stream = dialect.stream(calls(("note", {"text": "a"}), ("note", {})), "Hi.")
    for seed in range(400):
        try:
            turn = executor.answer_stream_sync(dialect.name, mutated(stream, random.Random(seed)))
        except ReplyError:
            continue
        assert isinstance(turn.text, str)
        assert all(result.text for result in turn.results)


@pytest.mark.parametrize("other", [*DIALECTS, None])
def test_an_empty_stream_or_another_providers_is_an_error(executor, dialect, other):
    if other != dialect.name:
        stream = DIALECTS[other].stream(calls(("note", {})), "Hi.") if other else []
        with pytest.raises(ReplyError, match=f"nothing from {dialect.name}"):
            executor.answer_stream_sync(dialect.name, stream)


def test_a_whole_reply_is_not_a_stream(executor, dialect):
    with pytest.raises(ReplyError, match="not a stream"):
        executor.answer_stream_sync(dialect.name, dialect.reply(text="Hi."))


def test_an_error_event_is_raised_and_nothing_runs(dialect):
    ran = []
    error = {"message": "Overloaded"}
    event = {
        "openai-responses": {"type": "error", **error},
        "anthropic": {"type": "error", "error": error},
        "gemini-interactions": {"event_type": "error", "error": error},
        "bedrock": {"throttlingException": error},
    }.get(dialect.name, {"error": error})
    stream = [*dialect.stream(calls(("note", {})))[:-1], event]
    with pytest.raises(ReplyError, match="Overloaded"):
        Executor(shop(lambda: ran.append(1), name="note")).answer_stream_sync(dialect.name, stream)
    assert not ran


@pytest.mark.parametrize("provider", ["anthropic", "bedrock", "gemini-interactions"])
def test_broken_json_in_a_finished_stream_does_not_pass_for_no_arguments(executor, provider):
    text = json.dumps(DIALECTS[provider].stream(calls(("note", {"text": "~"}))))
    turn = executor.answer_stream_sync(provider, json.loads(text.replace("~", '\\"')))
    assert turn.results[0].status == "error"
    check_types(provider, turn.messages, executor.tools(provider))


async def test_an_early_call_runs_while_the_stream_is_open(dialect):
    started, ran = asyncio.Event(), []

    async def note(text: str):
        ran.append(text)
        started.set()

    chunks = dialect.stream(calls(("note", {"text": "a"})))

    async def stream():
        for chunk in chunks[:-2] if dialect.name == "anthropic" else chunks[:-1]:
            yield chunk
        await asyncio.wait_for(started.wait(), 20)
        for chunk in chunks[-2:] if dialect.name == "anthropic" else chunks[-1:]:
            yield chunk

    executor, seen = Executor(shop(note, parallel_safe=True, idempotent=True)), []
    turn = await executor.answer_stream(dialect.name, stream(), early=True, on_chunk=seen.append)
    assert ([result.status for result in turn.results], ran, seen) == (["ok"], ["a"], chunks)


def fragment(arguments, name=None, **fields):
    return CHAT.chunk({"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]})


A, B = '{"text": "a"}', '{"text": "b"}'


@pytest.mark.parametrize(
    "fragments",
    [
        [fragment(A, "note"), fragment(B[:4], "note"), fragment(B[4:])],
        [fragment(A, "note", index=0, id="x"), fragment(B, "note", index=0, id="y")],
        [fragment(A, "note", index=0, id="x"), fragment(B, "note", index=1, id="x")],
        [fragment(A, "note", index=0, id="x"), fragment(B, "note", index=0, id="x")],
        [fragment(json.loads(A), "note", index=0), fragment(json.loads(B), "note", index=1)],
        [
            fragment(piece, "note", index=i, id=f"c{i}")
            for i, t in enumerate([A, B])
            for piece in (t[:4], t[4:], "")
        ],
        [fragment(piece, "note", index=i) for i, t in enumerate([A, B]) for piece in (t[:4], t[4:], "")],
        [fragment(A[:4], "note", index=0), fragment(B, "note", index=1), fragment(A[4:], index=0)],
        [fragment("", "no", index=0), fragment(A, "te", index=0), fragment(B, "note", index=1)],
    ],
    ids=[
        "no index",
        "one index",
        "one id",
        "one of both",
        "objects",
        "repeats",
        "no ids",
        "mixed",
        "split name",
    ],
)
def test_the_streams_of_compatible_servers(executor, fragments):
    turn = executor.answer_stream_sync("openai-chat", [*fragments, CHAT.chunk({}, "stop"), {"choices": []}])
    assert outputs(turn) == [["a", None], ["b", None]]
    assert len({result.call.id for result in turn.results}) == 2


def test_reasoning_and_signatures_in_a_chat_stream_are_echoed(executor):
    signature = {"google": {"thought_signature": "c2ln"}}
    stream = [CHAT.chunk({"reasoning_content": piece}) for piece in ("Let ", "me.")]
    stream += [fragment(A, "note", index=0, id="x", extra_content=signature), CHAT.chunk({}, "tool_calls")]
    echo = executor.answer_stream_sync("openai-chat", stream).messages[0]
    assert (echo["reasoning_content"], echo["tool_calls"][0]["extra_content"]) == ("Let me.", signature)


def test_gemini_arguments_streamed_by_path(executor):
    def piece(path, text):
        return {"partialArgs": [{"jsonPath": path, "stringValue": text}], "willContinue": True}

    sent = [{"name": "note", "willContinue": True}, piece("$.text", "Hel"), piece("$.text", "lo")]
    sent += [piece("$.tags[0]", "a"), piece("$['tags'][1]", "b"), {}]
    stream = [GEMINI.chunk([{"functionCall": call}]) for call in sent]
    turn = executor.answer_stream_sync("gemini", [*stream, GEMINI.chunk([], "STOP")])
    assert outputs(turn) == [["Hello", ["a", "b"]]]
    assert turn.messages[0]["parts"] == [
        {"functionCall": {"name": "note", "args": {"text": "Hello", "tags": ["a", "b"]}}}
    ]
    unfinished = executor.answer_stream_sync("gemini", [*stream[:-1], GEMINI.chunk([], "STOP")])
    assert unfinished.results[0].status == "error"


def test_a_signature_survives_in_whichever_piece_it_comes(executor):
    signature = {"google": {"thought_signature": "c2ln"}}
    stream = [
        fragment(A[:4], "note", index=0, extra_content=signature),
        fragment(A[4:], index=0, extra_content=None),
    ]
    echo = executor.answer_stream_sync("openai-chat", [*stream, CHAT.chunk({}, "tool_calls")]).messages[0]
    assert echo["tool_calls"][0]["extra_content"] == signature

    first, last = (
        {"functionCall": {"name": "note", "willContinue": True}},
        {"functionCall": {}, "thoughtSignature": "c2ln"},
    )
    echo = executor.answer_stream_sync(
        "gemini", [GEMINI.chunk([first]), GEMINI.chunk([last], "STOP")]
    ).messages[0]
    assert echo["parts"] == [{"functionCall": {"name": "note"}, "thoughtSignature": "c2ln"}]


def test_redacted_reasoning_in_pieces_is_echoed_whole(executor):
    deltas = [{"reasoningContent": {"redactedContent": piece}} for piece in (b"\xff", b"\x00")]
    stream = [{"contentBlockDelta": {"contentBlockIndex": 9, "delta": delta}} for delta in deltas]
    turn = executor.answer_stream_sync("bedrock", stream + DIALECTS["bedrock"].stream(text="Hi."))
    assert turn.messages[0]["content"][0] == {"reasoningContent": {"redactedContent": b"\xff\x00"}}


@pytest.mark.parametrize("provider", ["anthropic", "bedrock", "gemini-interactions"])
@pytest.mark.parametrize("early", [False, True])
def test_streamed_arguments_reach_the_parser_as_written(provider, early, monkeypatch):
    def answer(text):
        monkeypatch.setattr("tests.providers.dialects.pieces", lambda *_: [text])
        stream = DIALECTS[provider].stream(calls(("refund", {"amount": 0})))
        executor = Executor(shop(refund, parallel_safe=True, idempotent=True))
        return executor.answer_stream_sync(provider, stream, early=early).results[0]

    assert answer('{"amount": 12345678901234567.89}').output["amount"] == Decimal("12345678901234567.89")
    assert answer('{"amount": 1, "amount": 900}').status == "error"
