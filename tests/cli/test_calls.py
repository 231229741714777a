"""`schema`, `call`, `answer` and `check`."""

import json
import re
import subprocess

import pytest
from click.testing import CliRunner

from tests.cli.replies import anthropic_reply, openai_reply
from tests.cli.terminal import at_terminal, needs_terminal
from toolrail._cli import main

SHOP = "shop:registry"
NASTY = "a\x1b[2J\x9b\u202eb"


def test_every_command_in_the_help_loads():
    listed = CliRunner().invoke(main, ["--help"]).output.split("Commands:\n")[1].split("\n\n")[0]
    names = re.findall(r"^  (\w+)", listed, re.MULTILINE)
    assert {"history", "disable", "console"} <= set(names)
    for name in names:
        assert f" {name} [OPTIONS]" in CliRunner().invoke(main, [name, "--help"]).output


def test_schema_is_plain_or_a_providers(toolrail):
    [plain] = toolrail.json("schema", "shop:echo")
    assert (plain["description"], plain["parameters"]["required"]) == ("Say it back.", ["text"])
    assert toolrail.json("schema", SHOP, "-p", "anthropic")[0]["input_schema"]["required"] == ["text"]
    assert "strict" not in toolrail.json("schema", SHOP, "-p", "anthropic")[0]
    assert toolrail.json("schema", SHOP, "-p", "anthropic", "--strict")[0]["strict"]
    assert not toolrail.json("schema", SHOP, "-p", "openai-chat", "--no-strict")[0]["function"].get("strict")


def test_an_executor_keeps_its_policies(toolrail):
    assert [tool["name"] for tool in toolrail.json("schema", "shop:executor")] == ["who"]
    assert len(toolrail.json("schema", "shop:executor", "-p", "anthropic", "--user", "root")) > 1
    assert "no tool named" in toolrail.mistake("call", "shop:executor", "picture", code=1)
    counted = ("call", "shop:executor", "who", "--run", "r", "--store", "sqlite:///tools.db")
    toolrail(*counted)
    assert "budget" in toolrail.mistake(*counted, code=3)


def test_prints_go_to_standard_error(toolrail):
    done = toolrail("call", SHOP, "echo", '{"text": "héllo 世界"}', env={"PYTHONIOENCODING": "ascii"})
    assert done.stdout == "héllo 世界\n"
    assert done.stderr.count("noise") == 5
    assert toolrail("call", "shop.py:registry", "apart").stdout == "alone\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_input_is_read_as_people_save_it(toolrail, encoding):
    def saved(value):
        return (json.dumps(value, ensure_ascii=False, indent=2) + "\n").replace("\n", "\r\n").encode(encoding)

    arguments = {"text": "Привет 世界"}
    assert toolrail("call", SHOP, "echo", input=saved(arguments)).stdout == "Привет 世界\n"
    _, answer = toolrail.json(
        "answer", SHOP, "-p", "anthropic", input=saved(anthropic_reply(("echo", arguments)))
    )
    assert answer["content"][0]["content"] == "Привет 世界"


def test_the_caller_is_set_by_options(toolrail):
    options = ["--user", "ann", "--run", "r1", "--state", "tenant=a=b", "--state", '{"n": 1}']
    assert toolrail.json("call", SHOP, "who", *options) == ["ann", "r1", {"tenant": "a=b", "n": 1}]


@pytest.mark.parametrize(
    ("call", "code", "said"),
    [
        (["ecko", "{}"], 1, "Did you mean echo?"),
        (["echo", '{"txt": 1}'], 1, "Invalid arguments"),
        (["echo", '{"text": "cut'], 1, "Invalid arguments"),
        (["refund", '{"invoice": "A"}'], 3, "nobody to ask"),
        (["refund", '{"invoice": "A"}', "--store", "sqlite:///tools.db"], 4, "toolrail approvals approve"),
        (["refund", '{"invoice": "A"}', "--store", "memory://"], 3, "nobody to ask"),
        (['{"text": "a"}'], 2, "Name the TOOL"),
        (["slow"], 5, "slow"),
        (["who", "--store", "tools.db"], 2, "sqlite:///"),
    ],
)
def test_the_exit_code_tells_what_became_of_the_call(toolrail, call, code, said):
    assert said in toolrail.mistake("call", SHOP, *call, code=code)
    assert toolrail.ledger == []


def test_json_holds_failures_and_media(toolrail):
    failed = toolrail("call", SHOP, "fail", json.dumps({"why": NASTY}), "--json", code=1)
    assert json.loads(failed.stdout)["status"] == "error" and "[2J" not in failed.stdout
    assert r"RuntimeError: a\x1b[2J\x9b\u202eb" in failed.stderr
    [media] = toolrail.json("call", SHOP, "picture", "--json")["media"]
    assert media == {"name": "chart.png", "mime_type": "image/png", "base64": "UE5H"}


def test_a_long_result_is_cut_unless_wanted_whole(toolrail):
    arguments = json.dumps({"text": "x" * 200_000})
    assert len(toolrail("call", "textwrap:dedent", "dedent", "-", input=arguments).stdout) < 101_000
    assert len(toolrail("call", "textwrap:dedent", "dedent", "--whole", input=arguments).stdout) == 200_001


def test_a_reader_that_leaves_early_is_not_a_failed_call(toolrail):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with toolrail.start("call", "textwrap:dedent", "dedent", text=True, **pipes) as process:
        process.stdout.close()
        with process.stdin:
            process.stdin.write('{"text": "a"}')
        assert process.stderr.read() == ""
    assert process.returncode == 141


def test_output_that_cannot_be_written_is_explained(toolrail):
    with (
        (toolrail.folder / "shop.py").open() as read_only,
        toolrail.start("schema", "shop:echo", stdout=read_only, stderr=subprocess.PIPE, text=True) as process,
    ):
        said = process.stderr.read()
    assert process.returncode == 1 and "Error: " in said and "Traceback" not in said


@needs_terminal
class TestAtATerminal:
    REFUND = ("call", SHOP, "refund", '{"invoice": "A"}')

    def test_only_harmful_text_is_escaped(self, toolrail):
        prose = "\U0001f469\u200d\U0001f4bb 10\xa0€ 你好\u3000世界 م\u200cخ"
        shown = at_terminal(toolrail, "call", SHOP, "echo", json.dumps({"text": NASTY + "\r" + prose}))
        assert r"a\x1b[2J\x9b\u202eb\r" + prose in shown

    def test_invisible_characters_are_spelled_out(self, toolrail):
        shown = at_terminal(toolrail, "call", SHOP, "echo", json.dumps({"text": "a\u200db\u3164é\U000e0041"}))
        assert r"a\u200db\u3164é\U000e0041" in shown

    @pytest.mark.parametrize(
        ("typing", "code", "ledger"),
        [
            ([("Run it?", "what\n"), ("Run it?", "y\n")], 0, ["A"]),
            ([("Run it?", "e\n"), ("to change", '{"invoice": "B"}\n')], 0, ["B"]),
            ([("Run it?", "\n")], 3, []),
            ([("Run it?", "\x04")], 3, []),
            ([("Run it?", "\x03")], 130, []),
        ],
    )
    def test_approval_is_asked_for(self, toolrail, typing, code, ledger):
        assert 'invoice = "A"' in at_terminal(toolrail, *self.REFUND, typing=typing, code=code)
        assert toolrail.ledger == ledger

    def test_approval_is_not_left_in_memory(self, toolrail):
        at_terminal(toolrail, *self.REFUND, "--store", "memory://", typing=[("Run it?", "y\n")])
        assert toolrail.ledger == ["A"]

    def test_approval_is_asked_for_when_the_input_is_a_pipe(self, toolrail):
        reply = json.dumps(openai_reply(("refund", {"invoice": "A"})))
        at_terminal(toolrail, "answer", SHOP, "-p", "openai-chat", typing=[("Run it?", "y\n")], piped=reply)
        assert toolrail.ledger == ["A"]

    def test_ctrl_c_ends_a_call_quietly(self, toolrail):
        at_terminal(toolrail, "call", SHOP, "nap", typing=[("asleep", "\x03")], code=130)


def test_answer_echoes_the_turn_and_answers_every_call(toolrail):
    reply = openai_reply(("echo", {"text": NASTY + "😀"}), ("nothing", {}), text="\ud800")
    done = toolrail("answer", SHOP, "-p", "openai-chat", input=json.dumps(reply))
    echoed, first, second = json.loads(done.stdout)
    assert echoed == reply["choices"][0]["message"]
    assert first["content"] == NASTY + "😀" and "no tool named" in second["content"]
    assert done.stdout.strip().isprintable()


LONG = "12345678901234567.89"
TILL = """import decimal, toolrail
registry = toolrail.Registry()
def pay(amount: decimal.Decimal = decimal.Decimal(1), fee: float | None = None) -> str:
    return str(amount)
registry.wrap(pay)
registry.wrap(pay, name="gated", require_approval=True)
"""


def reply_with(name, arguments):
    return json.dumps(anthropic_reply((name, "?"))).replace('"?"', arguments)


def test_answer_keeps_every_digit_of_an_amount_across_a_pause(toolrail):
    toolrail.write("till.py", TILL)
    answer, store = ("answer", "till:registry", "--full"), ("--store", "sqlite:///tools.db")
    paid = toolrail.json(*answer, "-p", "anthropic", input=reply_with("pay", f'{{"amount": {LONG}}}'))
    assert paid["results"][0]["text"] == LONG

    gated = reply_with("gated", f'{{"amount": {LONG}}}')
    paused = toolrail.json(*answer, *store, "-p", "anthropic", input=gated, code=4)
    approve = ("approvals", "approve", paused["results"][0]["approval_id"], *store)
    assert "in quotes" in toolrail.mistake(*approve, "--arguments", f'{{"amount": 2{LONG}}}')
    toolrail(*approve)
    assert toolrail.json(*answer, *store, "--resume", paused["turn_id"])["results"][0]["text"] == LONG


@pytest.mark.parametrize("fee", ["NaN", "1e999"])
def test_answer_does_not_read_a_number_that_is_not_finite_as_null(toolrail, fee):
    toolrail.write("till.py", TILL)
    reply = reply_with("pay", f'{{"amount": {LONG}, "fee": {fee}}}')
    assert "finite" in toolrail("answer", "till:registry", "-p", "anthropic", input=reply).stdout


def test_a_pipe_that_gave_nothing_does_not_run_a_call_on_its_defaults(toolrail):
    toolrail.write("till.py", TILL)
    assert "is empty" in toolrail.mistake("call", "till:registry", "pay", "-")
    assert toolrail("call", "till:registry", "pay").stdout == "1\n"


def test_answer_writes_bytes_as_base64(toolrail):
    content = [{"toolUse": {"toolUseId": "t", "name": "picture", "input": {}}}]
    reply = {"output": {"message": {"role": "assistant", "content": content}}, "stopReason": "tool_use"}
    assert '"bytes": "UE5H"' in toolrail("answer", SHOP, "-p", "bedrock", input=json.dumps(reply)).stdout


@pytest.mark.parametrize(
    ("input", "said"),
    [
        ("", "is empty"),
        ('{"choices": [', "not JSON: Expecting value: line 1"),
        ("[]", "JSON object"),
        ("[" * 100_000, "nested deeper"),
        (reply_with("echo", '{"text": "a", "text": "b"}'), '"text" twice'),
        ('{"a": "é"}'.encode("latin-1"), "not UTF-8"),
        (json.dumps(anthropic_reply()), "looks like a reply from anthropic"),
    ],
    ids=range(7),
)
def test_a_wrong_reply_is_explained(toolrail, input, said):
    assert said in toolrail.mistake("answer", SHOP, "-p", "openai-chat", input=input)


def test_check_shows_notes_and_strictness(toolrail):
    toolrail.write("loose.py", 'def tag(labels: dict[str, str], extra=1):\n    """Tag."""\n')
    printed = toolrail("check", "loose:tag", "-p", "openai-chat").stdout
    assert printed.splitlines()[1].split()[:2] == ["tag", "2"]
    assert "'extra' has no annotation" in printed and "not strict: labels" in printed
    toolrail("check", "loose:tag", "--no-notes", code=1)
    assert "0 failed" in toolrail("check", "shop:executor").stdout


def test_check_shows_which_effects_nothing_checks(toolrail):
    options = {"a": "", "b": "idempotent=True", "c": "destinations='to'", "d": "require_approval=True"}
    tools = "".join(f"r.wrap(send, name={name!r}, {option})\n" for name, option in options.items())
    toolrail.write(
        "mail.py", f"import toolrail\nr = toolrail.Registry()\ndef send(to: str): 'Send.'\n{tools}"
    )
    _, *rows, count, _ = toolrail("check", "mail:r").stdout.splitlines()
    assert [row.split()[3] for row in rows] == ["unchecked", "idempotent", "destinations", "approval"]
    assert count.startswith("1 unchecked")


def test_check_lists_every_member_that_cannot_be_built(toolrail):
    printed = toolrail("check", "textwrap", "-i", "nope,dedent,nada", code=1).stdout
    assert "textwrap.nope" in printed and "textwrap.nada" in printed
    assert printed.endswith("1 built, 1 with notes, 2 failed\n")


def test_check_takes_more_bad_members_than_python_has_stack(toolrail):
    functions = "".join(f"def f{n}(x: int): ...\n" for n in range(1200))
    listing = "[f'f{n}' for n in range(1200)], overrides={f'f{n}': {'hide': 'y'} for n in range(1, 1200)}"
    toolrail.write("api.py", functions)
    toolrail.write("all.py", f"import api, toolrail\nr = toolrail.Registry()\nr.wrap_object(api, {listing})")
    assert toolrail("check", "all:r", code=1).stdout.endswith("1 built, 1 with notes, 1199 failed\n")


def test_a_turn_is_not_resumed_without_its_store(toolrail):
    assert "--store" in toolrail.mistake("answer", SHOP, "--resume", "t")


BROKEN = """import textwrap, toolrail
registry = toolrail.Registry()
registry.wrap(textwrap.fill, fixed={"wdth": 1}, name="first", timeout=-1)
registry.wrap(textwrap.dedent)
registry.wrap_object(textwrap, ["indent", "second"])
@registry.tool(hide="absent")
def third(x: int): ...
"""


def test_check_lists_every_tool_of_a_module_that_cannot_be_built(toolrail):
    toolrail.write("broken.py", BROKEN)
    printed = toolrail("check", "broken.py:registry", code=1).stdout
    assert all(name in printed for name in ("first", "second", "third", "broken.py:3", "broken.py:6"))
    assert printed.endswith("2 built, 2 with notes, 3 failed\n")


def test_check_passes_a_module_that_handles_its_own_errors(toolrail):
    handled = "try: registry.wrap(len, timeout=-1)\nexcept toolrail.ToolDefinitionError: registry.wrap(len)"
    toolrail.write("careful.py", f"import toolrail\nregistry = toolrail.Registry()\n{handled}")
    assert "1 built" in toolrail("check", "careful:registry").stdout


def test_check_fails_when_a_provider_takes_fewer_tools(toolrail):
    many = "for n in range(200):\n    registry.wrap(lambda: 1, name=f't{n}')"
    many += "\nlazy = toolrail.Executor(registry, search=True)"
    toolrail.write("many.py", f"import toolrail\nregistry = toolrail.Registry()\n{many}")
    assert "FAILED" in toolrail("check", "many:registry", "-p", "openai-chat", code=1).stdout
    toolrail("check", "many:lazy", "-p", "openai-chat")
