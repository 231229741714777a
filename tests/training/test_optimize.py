import itertools
import re
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.training.stand_ins import HELD_OUT, TRAIN, VALIDATION, chooser, reflector, shop
from toolrail import Component, FunctionTool, FunGradComponent, Parameter, ToolCall, ToolDefinitionError
from toolrail.training import ModelCall, ReflectionError, optimize, optimize_descriptions, score_choices

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "trainable_tools.py"))


def improve(registry, model=chooser, examples=TRAIN, **options):
    defaults = {"reflect": reflector, "validation": VALIDATION, "progress": False}
    return optimize_descriptions(registry, model, examples, **defaults | options)


def texts(registry):
    return [(spec.description, spec.json_schema()) for spec in registry]


def test_a_prompt_behind_a_tool_improves(capsys):
    desk = EXAMPLE["HelpDesk"]()
    report = optimize(desk, EXAMPLE["EXAMPLES"], loss=EXAMPLE["judge"], reflect=EXAMPLE["reflection_model"])
    assert (report.before, report.after, list(report.changes)) == (0, 1, ["writer.prompt"])
    assert desk("How many locks do bicycles have?") == "2"
    assert "0.000 -> 1.000" in str(report)
    assert "+Answer the question from the passage. Give only the number." in report.diff
    shown = capsys.readouterr()
    assert shown.out == "" and "validation 1.000" in shown.err


@pytest.mark.parametrize("seed", range(3))
def test_a_misleading_description_is_fixed_and_no_tool_runs(seed):
    ran = []
    registry = shop(ran)
    assert score_choices(registry, chooser, HELD_OUT) == pytest.approx(1 / 3)
    report = improve(registry, seed=seed)
    assert report.after > report.before and score_choices(registry, chooser, HELD_OUT) > 1 / 3
    assert report.after == score_choices(registry, chooser, VALIDATION)
    assert registry.get("op_b").policy.require_approval is True and ran == []


def test_the_tools_at_fault_are_found_among_many():
    registry = shop()
    for number in range(60):
        registry.wrap(lambda number: 0, name=f"other_{number}", description="Unrelated.")
    report = improve(registry, max_model_calls=40)
    assert report.after > report.before and set(report.changes) <= {"tool:op_a", "tool:op_b"}


def test_a_rewrite_is_shown_only_the_training_requests_that_concern_its_tool():
    registry, prompts = shop(), []
    registry.wrap(lambda number: 0, name="op_c", description="Routine.")
    examples = [*TRAIN, ("send the invoice for 11", "op_c")]
    improve(registry, examples=examples, reflect=lambda prompt: prompts.append(prompt) or reflector(prompt))
    for tool in "op_b", "op_c":
        prompt = next(prompt for prompt in prompts if f"the tool {tool}." in prompt)
        assert {request for request, _ in examples if request in prompt} == {
            request for request, right in examples if right == tool
        }
        assert re.findall(r"op_\w", prompt) == [tool]
    assert not any(request in prompt for request, _ in VALIDATION for prompt in prompts)


def test_no_example_runs_twice_on_the_same_texts_and_no_rewrite_is_asked_for_in_the_same_way():
    runs, prompts, rewrites = [], [], itertools.cycle("abc")
    llm = ModelCall(lambda prompt, request: runs.append((prompt, request)), "p")
    optimize(llm, PAIRS, reflect=lambda p: prompts.append(p) or next(rewrites), max_model_calls=20, **EXACT)
    assert len(runs) == len(set(runs)) == 5
    assert len(set(prompts[:3])) == 3


def test_feedback_that_names_a_tool_leaves_the_other_descriptions_alone():
    llm, prompts = ModelCall(chooser, Parameter("", trainable=False), shop()), []
    options = {"loss": lambda *_: (0, "Call op_b."), "max_model_calls": 10, "progress": False}
    optimize(llm, TRAIN, reflect=lambda prompt: prompts.append(prompt) or "New.", **options)
    assert prompts and all("the tool op_b." in prompt for prompt in prompts)


def test_a_parameters_description_is_trained(registry):
    @registry.tool
    def pay(amount: int):
        """Pay."""

    examples = [(f"pay {n} euros", ToolCall("pay", {"amount": n * 100})) for n in range(1, 7)]
    report = optimize_descriptions(registry, chooser, examples, reflect=reflector, progress=False)
    assert (report.before, report.after) == (0.5, 1)
    assert registry.get("pay").json_schema()["properties"]["amount"]["description"] == "cents"


def test_a_proposal_that_only_helps_the_training_examples_is_undone():
    registry = shop()
    before, shown = texts(registry), set()

    def model(prompt, request, tools):
        shown.add(tools[1]["function"]["description"])
        return chooser(prompt, request, tools)

    report = improve(registry, model, validation=[("money back 1", "op_a"), ("zzz 2", "op_b")])
    assert any("back" in text for text in shown)
    assert (report.before, report.after, report.changes, texts(registry)) == (0.5, 0.5, {}, before)


@pytest.mark.parametrize("answer", ["<new>refund back money", f"<new>{'refund back ' * 200}</new>", "Worse."])
def test_a_cut_off_long_or_useless_proposal_changes_nothing(answer):
    registry = shop()
    before = texts(registry)
    assert improve(registry, reflect=lambda prompt: answer, max_model_calls=40).changes == {}
    assert texts(registry) == before


@pytest.mark.parametrize("budget", range(6, 60, 5))
def test_the_budget_counts_every_model_call_and_is_never_passed(budget):
    calls = []
    llm = ModelCall(lambda prompt, request: calls.append(1) or len(prompt), "p")
    twice = FunctionTool(lambda request: [llm(request), llm(request)], component=llm)

    def reflect(prompt):
        calls.append(1)
        return "p" * len(calls)

    def loss(output, expected):
        return output.output[0] / 100, "Longer."

    examples = [(n, None) for n in range(6)]
    report = optimize(twice, examples, loss=loss, reflect=reflect, max_model_calls=budget, progress=False)
    assert report.model_calls == len(calls) <= budget
    assert report.after == pytest.approx(len(llm.prompt.data) / 100)


def test_a_run_with_no_model_call_of_ours_counts_as_one():
    runs, prompt = [], Parameter("p")
    step = FunGradComponent(runs.append, prompt)
    options = {"loss": lambda *_: (0, "No."), "reflect": lambda _: "q", "progress": False}
    assert len(runs) < optimize(step, [(1, 1), (2, 2)], max_model_calls=9, **options).model_calls <= 9


@pytest.mark.parametrize("reflect", [lambda prompt: 1 / 0, lambda prompt: None, lambda prompt: " "])
def test_a_failing_reflection_model_raises(reflect):
    registry = shop()
    before = texts(registry)
    with pytest.raises(ReflectionError):
        improve(registry, reflect=reflect)
    assert texts(registry) == before


@pytest.mark.parametrize("error", [ConnectionError, KeyboardInterrupt])
def test_an_interruption_leaves_no_untested_text(error):
    registry = shop()
    before = texts(registry)

    def model(*args):
        if texts(registry) != before:
            raise error
        return chooser(*args)

    with pytest.raises(error):
        improve(registry, model)
    assert texts(registry) == before


def test_a_model_that_fails_behind_a_tool_raises():
    def model(prompt, request):
        raise ConnectionError

    tool = FunctionTool(ModelCall(model, "p"))
    with pytest.raises(ConnectionError):
        optimize(tool, [(1, 1), (2, 2)], loss=lambda *_: (0, "No."), reflect=str, progress=False)


async def test_async_models_work_inside_a_running_loop():
    async def model(*args):
        return chooser(*args)

    async def reflect(prompt):
        return reflector(prompt)

    report = improve(shop(), model, reflect=reflect)
    assert report.after > report.before


def test_a_frozen_text_stays():
    desk = EXAMPLE["HelpDesk"]()
    desk.writer.prompt.trainable = False
    options = {"loss": EXAMPLE["judge"], "reflect": EXAMPLE["reflection_model"], "progress": False}
    assert optimize(desk, EXAMPLE["EXAMPLES"], max_model_calls=30, **options).after == 0


A, B = ToolCall("op_a", {"number": 1}), ToolCall("op_b", '{"number": 2}')


@pytest.mark.parametrize(
    ("reply", "expected", "score"),
    [
        ([B, A], [A, B], 1),
        (A, ToolCall("op_a", positional=["1"]), 1),
        ([A, ToolCall("op_a", {"number": 5})], ["op_a", A], 1),
        ("No tool fits.", None, 1),
        (A, None, 0),
        ("No tool fits.", A, 0),
        (ToolCall("op_z"), A, 0),
        (ToolCall("op_a", {"number": 9}), A, 0.5),
        (ToolCall("op_a", "{"), "op_a", 0.5),
        ([A, B], A, 0.5),
        ([A, A], A, 0.5),
    ],
)
def test_the_score_of_a_choice(reply, expected, score):
    assert score_choices(shop(), lambda *_: reply, [("request", expected)]) == score


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"examples": [("a", "op_c")]}, "Example 1.*no tool 'op_c'"),
        ({"examples": [("a", ToolCall("op_a", {"count": 1}))]}, "count"),
        ({"examples": [("a", {"name": "op_a"})]}, "not a dict"),
        ({"examples": ["a"]}, "pair"),
        ({"examples": []}, "at least one"),
        ({"max_model_calls": 2}, "not enough"),
        ({"reflect": "gpt"}, "functions"),
    ],
)
def test_mistakes_raise_before_any_model_call(options, reason):
    with pytest.raises(ToolDefinitionError, match=reason):
        improve(shop(), lambda *_: pytest.fail("called"), **options)


def test_a_lost_trace_is_explained():
    class Plain(Component):
        def __init__(self):
            self.prompt = Parameter("p")

        def call(self, request):
            return "text"

    with pytest.raises(ToolDefinitionError, match="GradComponent"):
        optimize(Plain(), [(1, 1), (2, 2)], loss=max, reflect=str, progress=False)


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    with pytest.raises(ImportError, match=r"\.\[train\]"):
        improve(shop())


PAIRS = [(1, 2), (2, 2)]
EXACT = {"loss": lambda output, expected: (output == expected, "Say 2."), "progress": False}


def test_a_rewrite_that_breaks_the_program_is_only_a_bad_one():
    llm, rewrites = ModelCall(lambda prompt, request: prompt, "1"), iter(["two", "2"])
    step = FunGradComponent(lambda request: int(llm(request)), llm)
    assert optimize(step, PAIRS, reflect=lambda _: next(rewrites), **EXACT).after == 1
    llm.prompt.data = "one"
    with pytest.raises(ValueError, match="one"):
        optimize(step, PAIRS, reflect=str, **EXACT)


def test_the_search_goes_on_after_a_rewrite_that_fits_only_the_training_examples():
    llm = ModelCall(lambda prompt, request: 2 if prompt in ("good", f"only {request}") else 0, "bad")
    rewrites = iter(["only 1", *["good"] * 50])
    assert optimize(llm, PAIRS, reflect=lambda _: next(rewrites), **EXACT).after == 1


def test_the_budget_holds_on_threads_without_context():
    calls = []
    llm = ModelCall(lambda prompt, request: calls.append(1), "p")
    with ThreadPoolExecutor(2) as pool:
        step = FunGradComponent(lambda request: list(pool.map(llm, range(5))), llm)
        report = optimize(step, PAIRS, reflect=lambda _: calls.append(1) or "q", max_model_calls=21, **EXACT)
    assert len(calls) == report.model_calls <= 21
    assert llm(0) is None and len(calls) == report.model_calls + 1


@pytest.mark.parametrize("second_request", ["same", "other"])
def test_an_outage_is_forgiven_only_when_its_request_is_answered(second_request):
    def down(prompt, request):
        raise ConnectionError

    first, second = FunctionTool(ModelCall(down, "p")), ModelCall(lambda prompt, request: 2, "p")
    step = FunGradComponent(lambda _: (first("same"), second(second_request))[1], first, second)
    if second_request == "same":
        assert optimize(step, PAIRS, reflect=str, **EXACT).after == 1
    else:
        with pytest.raises(ConnectionError):
            optimize(step, PAIRS, reflect=str, **EXACT)


def greeter():
    return ModelCall(lambda prompt, request: "Hej" if "Swedish" in prompt else "Hi", "Greet.")


def in_swedish(component, request="Ada", **options):
    defaults = {
        "loss": lambda output, expected: (output == expected, ""),
        "reflect": lambda prompt: "Swedish.",
    }
    return optimize(
        component, [(request, "Hej")] * 2, progress=False, max_model_calls=12, **defaults | options
    )


@pytest.mark.parametrize(
    ("answer", "kept"),
    [
        ("<think>It goes in <new>. Swedish?</think>\nSwedish.", "Swedish."),
        ("Perhaps Swedish.</think><new>Swedish.</new>", "Swedish."),
        ("<think>Perhaps Swedish, or", "Greet."),
        ("<new>Swedish.</new> It is between <new> tags.", "Swedish."),
        ("Using <new> tags: <new>Swedish.</new>", "Swedish."),
        (
            "<new>Swedish. Reason between <think> and </think>.</new>",
            "Swedish. Reason between <think> and </think>.",
        ),
        ("<response>\nSwedish.</response>", "Swedish."),
        ("```text\nSwedish.\n```", "Swedish."),
    ],
)
def test_only_the_new_text_is_taken_from_an_answer(answer, kept):
    in_swedish(llm := greeter(), reflect=lambda prompt: answer)
    assert llm.prompt.data == kept


def test_a_program_that_appends_to_its_request_leaves_the_example_alone():
    llm, messages = greeter(), [{"content": "Ada"}]

    def chat(history):
        history.append({"content": llm(history)})
        return history[-1]["content"]

    assert in_swedish(FunGradComponent(chat, llm), messages).after == 1
    assert messages == [{"content": "Ada"}]


def test_a_score_out_of_range_is_not_blamed_on_the_rewrite():
    with pytest.raises(ToolDefinitionError, match="from 0 to 1, not 10"):
        in_swedish(greeter(), loss=lambda output, expected: (10 * (output == expected), ""))


def test_a_failure_under_a_rewrite_is_logged_once(caplog):
    def judge(output, expected):
        if output == expected:
            raise ConnectionError("the judge is down")
        return 0, ""

    assert in_swedish(greeter(), loss=judge).changes == {}
    assert [record.exc_info[0] for record in caplog.records] == [ConnectionError]


def test_an_executor_is_not_a_list_of_tools():
    with pytest.raises(ToolDefinitionError, match="a Registry or a list of tools"):
        ModelCall(chooser, tools=FunctionTool(len).executor)


def test_a_cached_tool_would_hide_a_new_prompt_and_is_refused():
    writer = ModelCall(lambda prompt, request: pytest.fail("no model call is paid for"), "Greet.")
    tool = FunctionTool(writer, cache_ttl=60, idempotent=True)
    with pytest.raises(ToolDefinitionError, match="cache_ttl"):
        optimize(tool, [("a", "a"), ("b", "b")], loss=lambda *_: (0, ""), reflect=str, progress=False)
