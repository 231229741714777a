import pytest

from toolrail import Function, FunctionExpression, FunctionTool

every_way = pytest.mark.parametrize("via", ["call", "eval", "sandbox"])


def add(a: int, b: int) -> int:
    return a + b


@every_way
def test_fences_variables_and_json_words(via):
    tool = FunctionTool(lambda items, flag: [items, flag], name="pair")
    expression = FunctionExpression("```python\npair([n, n * 2], flag=true)\n```")
    output = tool.execute(expression, via=via, variables={"n": 2})
    assert (output.name, output.input, output.output) == ("pair", expression, [[2, 4], True])


@every_way
@pytest.mark.parametrize(
    ("text", "named"), [("subtract(1, 2)", "subtract"), ("add(1, ", ""), ("add(x, 1)", "x")]
)
def test_a_mistake_is_reported(via, text, named):
    output = FunctionTool(add).execute(text, via=via)
    assert output.status == "error" and output.output is None and output.error and named in output.error


def test_a_parsed_call_is_taken():
    assert FunctionTool(add).execute(Function("add", [1, 2])).output == 3


@pytest.mark.parametrize("via", ["eval", "sandbox"])
def test_code_sees_the_tools_values(via):
    assert FunctionTool(add).execute("add(add(1, 2), sum(range(3))) * 10", via=via).output == 60


def test_the_default_way_never_falls_back_to_running_code():
    ran = []
    tool = FunctionTool(ran.append, name="note")
    for text in ("note(note(1))", "note(1); note(2)", "note(len('ab'))"):
        assert tool.execute(text).status == "error"
    assert ran == []


def test_an_unknown_way_raises():
    with pytest.raises(ValueError, match="via="):
        FunctionTool(add).execute("add(1, 2)", via="exec")


def test_the_sandbox_reaches_no_file(tmp_path):
    path = tmp_path / "note.txt"
    path.write_text("private")
    tool = FunctionTool(add)
    for code in (f"open({str(path)!r}).read()", f"import os\nos.remove({str(path)!r})"):
        assert tool.execute(code, via="sandbox").status == "error"
    assert path.read_text() == "private"


def test_catching_a_denial_in_the_sandbox_hides_nothing():
    code = "try:\n    add(1, 2)\nexcept Exception:\n    pass\n'done'"
    assert FunctionTool(add, require_approval=True).execute(code, via="sandbox").status == "denied"


def test_a_program_that_fails_says_which_calls_ran():
    output = FunctionTool(add).execute("add(1, 2)['total']", via="sandbox")
    assert output.status == "error" and "had already run, and were not undone: add(a=1, b=2)" in output.error
