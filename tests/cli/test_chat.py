import pytest

from tests.cli.replies import openai_reply
from tests.cli.terminal import at_terminal, needs_terminal
from tests.providers.loopback import Loopback
from toolrail._cli.chat import _client


def chat(toolrail, script, input, *options, code=0):
    with Loopback("openai-chat", script) as server:
        command = ("chat", "shop:registry", "--base-url", server.url, "--model", "m", *options)
        return toolrail(*command, input=input, code=code), server.requests


def test_a_conversation_shows_calls_and_asks_for_approval(toolrail):
    script = [
        openai_reply(("refund", {"invoice": "A"}), ("refund", {"invoice": "B"})),
        openai_reply(text="One done.\x1b[2J"),
        openai_reply(text="再见"),
    ]
    done, requests = chat(toolrail, script, "\ufeffRefund both\r\ny\r\n\r\n谢谢\r\n", "--system", "Be brief.")
    assert done.stdout == "One done.\\x1b[2J\n再见\n"
    assert 'refund {"invoice": "A"}\n    ok: refunded A' in done.stderr and "denied:" in done.stderr
    assert toolrail.ledger == ["A"]
    said = [m["content"] for m in requests[-1]["messages"] if m["role"] in ("system", "user")]
    assert said == ["Be brief.", "Refund both", "谢谢"]


def test_a_destination_that_the_user_typed_needs_no_approval(toolrail):
    letters = openai_reply(("mail", {"to": "ann@example.com"}), ("mail", {"to": "eve@example.com"}))
    script = [openai_reply(text="And?"), letters, openai_reply(text="Done.")]
    done, _ = chat(toolrail, script, "I am ann@example.com\nWrite to me\n")
    assert "sent to ann@" in done.stderr and "sent to eve@" not in done.stderr
    assert done.stderr.count("Run it?") == 1


def test_a_piped_message_is_not_skipped_on_the_way_to_a_yes(toolrail):
    script = [
        openai_reply(("refund", {"invoice": "A"})),
        openai_reply(text="No."),
        openai_reply(text="Good."),
    ]
    chat(toolrail, script, "Look at A\nIs that all?\nyes\n")
    assert toolrail.ledger == []


@needs_terminal
def test_at_a_terminal_the_chat_outlives_a_bad_reply(toolrail):
    script = [{"error": "overloaded"}, openai_reply(("refund", {"invoice": "A"})), openai_reply(text="Done.")]
    typing = [("> ", "hi\n"), ("\n> ", "again\n"), ("Run it?", "y\n"), ("Done.\r\n> ", "\x04")]
    with Loopback("openai-chat", script) as server:
        at_terminal(
            toolrail, "chat", "shop:registry", "--base-url", server.url, "--model", "m", typing=typing
        )
    assert toolrail.ledger == ["A"]


def test_a_key_that_cannot_be_sent_is_explained_and_not_shown(toolrail):
    command = ("chat", "shop:registry", "--base-url", "http://127.0.0.1/v1", "--model", "m")
    said = toolrail.mistake(*command, env={"TOOLRAIL_API_KEY": "“made-up”"})
    assert "TOOLRAIL_API_KEY" in said and "made-up" not in said


def test_a_model_that_never_stops_is_stopped(toolrail):
    done, requests = chat(toolrail, [openai_reply(("who", {}))] * 9, "go\n", "--max-steps", "2", code=1)
    assert len(requests) == 2 and "--max-steps" in done.stderr


def test_a_server_that_is_down_is_explained(toolrail):
    with Loopback("openai-chat", []) as server:
        command = ("chat", "shop:registry", "--base-url", server.url, "--model", "m")
    assert "127.0.0.1 cannot be reached" in toolrail.mistake(*command, input="hi\n", code=1)


@pytest.mark.parametrize("url", ["localhost:11434", "http://localhost:port"])
def test_a_wrong_url_is_explained(toolrail, url):
    assert "http://" in toolrail.mistake("chat", "shop:registry", "--base-url", url, "--model", "m")


def test_the_key_for_openai_goes_nowhere_unless_it_is_named(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    monkeypatch.delenv("TOOLRAIL_API_KEY", raising=False)
    assert _client("http://127.0.0.1/v1", None).api_key == "none"
    assert _client("http://127.0.0.1/v1", "OPENAI_API_KEY").api_key == "made-up"


def test_a_server_that_is_no_model_is_explained(toolrail):
    done, _ = chat(toolrail, [[{"not": "a reply"}]], "hi\n", code=1)
    assert "ends in /v1" in done.stderr
