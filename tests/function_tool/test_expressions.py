import enum
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolrail import ExpressionError, Function, FunctionExpression, ToolCall
from toolrail._function_tool.expression import MAX_LENGTH

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)


class Size(enum.Enum):
    LARGE = "l"


def parse(text, **variables):
    return FunctionExpression(text).parse(variables)


def test_a_call_has_a_name_args_and_kwargs():
    call = FunctionExpression(action="add(1, b=2)").parse()
    assert (call.name, call.args, call.kwargs) == ("add", [1], {"b": 2})
    assert call == Function("add", [1], {"b": 2}) == ToolCall("add", {"b": 2}, positional=(1,))


def test_the_executor_takes_it(registry, driven):
    registry.wrap(lambda a, b: a - b, name="subtract")
    assert driven(registry).call(parse("functions.subtract(5, b=2)")).output == 3


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("'smile :)'", "smile :)"),
        ('"a (b"', "a (b"),
        ("'```'", "```"),
        ("'naïve 東京'", "naïve 東京"),
        ("b'ab'", b"ab"),
        ("[true, false, null, True, None]", [True, False, None, True, None]),
        ("(1,)", (1,)),
        ("{1, 2}", {1, 2}),
        ("-2 ** 2 + 7 // 2 * 3 % 5 - +1 / 4", -0.25),
        ("2 ** -1", 0.5),
        ("0 ** 0", 1),
        ("1 ** 10 ** 300", 1),
        ("[n, {'k': n * 2}]", [4, {"k": 8}]),
        ("limits.daily", 9),
        ("app.region", "eu"),
        ("Size.LARGE", Size.LARGE),
    ],
)
def test_values(text, value):
    variables = {"n": 4, "limits": {"daily": 9}, "app.region": "eu", "Size": Size}
    [parsed] = FunctionExpression(f"f({text})").parse(variables).args
    assert parsed == value and type(parsed) is type(value)


@pytest.mark.parametrize(
    "text",
    [
        "  f(1)\n",
        "\ufefff(1)",
        "f(1);",
        "f(\n  1,  # one\n)",
        "`f(1)`",
        "```f(1)```",
        "```\nf(1)\n```",
        "```python\r\n    f(1)\r\n```\r\n",
        "~~~tool_code\nf(1)\n~~~",
    ],
)
def test_wrappings(text):
    assert parse(text) == Function("f", [1])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "form name"),
        ("f", "form name"),
        ("x = f(1)", "form name"),
        ("f(1).g()", "form name"),
        ("f(1", "never closed"),
        ("f('a", "unterminated"),
        ("```python\nf(1)", "cut off"),
        ("f(1);f(2)", "one call"),
        ("[f(1)]", "one call"),
        ("f(f(1), 3)", "call inside"),
        ("f(a=1, a=2)", "twice"),
        ("f({'a': 1, 'a': 2})", "twice"),
        ("f(*[1])", "unpacking"),
        ("f(**{})", "unpacking"),
        ("f({**{}})", "unpacking"),
        ("f(f'{1}')", "f-string"),
        ("f([1][0])", "indexing"),
        ("f([x for x in []])", "code is not"),
        ("f(lambda: 1)", "code is not"),
        ("f(...)", r"\.\.\."),
        ("f(1 << 9)", "operator"),
        ("f(paris)", "put it in quotes"),
        ("f({[]: 1})", "key"),
        ("f(1 / 0)", "zero"),
        ("f(true + 1)", "not a bool"),
        ("f('a' * 9)", "not a str"),
        ("f((-8) ** 0.5)", "not a complex"),
        ("f(9 ** 9 ** 9)", "larger"),
        ("f(2 ** 10 ** 308)", "larger"),
        ("f(1e999)", "larger"),
        ("f(1e308 * 10)", "larger"),
        ("f(\0)", "null"),
        ("f('\ud800')", "character"),
        (None, "must be text"),
        pytest.param(f"f({'9' * 5000})", "digits", id="digits"),
        pytest.param(f"f({'[' * 60}{']' * 60})", "nested", id="deep"),
        pytest.param(f"f({'[' * 9000}{']' * 9000})", "nested", id="deeper"),
        pytest.param(f"f({'-' * 99_000}1)", "nested", id="signs"),
        pytest.param(f"f({'1+' * 99_000}1)", "nested", id="sum"),
        pytest.param(f"f('{'a' * MAX_LENGTH}')", "longer", id="long"),
    ],
)
def test_refusals(text, reason):
    with pytest.raises(ExpressionError, match=reason):
        parse(text)


def test_parsing_reads_no_attribute_and_runs_no_operator():
    touched = []

    class Watched(int):
        secret = property(touched.append)

        def __add__(self, other):
            touched.append(other)

    for text in ("f(x.secret)", "f(x + 1)", "f(tool.__globals__)", "f(Size.__class__)", "f(table.keys)"):
        with pytest.raises(ExpressionError):
            parse(text, x=Watched(), tool=parse, Size=Size, table={})
    assert touched == []


def test_an_odd_escape_is_kept():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert parse(r"f('\d+')").args == [r"\d+"]


@pytest.mark.parametrize("text", ["[a(1), b.c(x=2)]", "a(1)\nb.c(x=2)", "a(1); b.c(x=2)", "a(1), b.c(x=2)"])
def test_several_calls(text):
    assert FunctionExpression(text).parse_many() == [Function("a", [1]), Function("b.c", [], {"x": 2})]


def test_several_calls_are_all_read_or_none():
    assert FunctionExpression("[]").parse_many() == []
    for text in ("[a(1), b(2)", "[a(1), 2]", "a(1)\nb("):
        with pytest.raises(ExpressionError):
            FunctionExpression(text).parse_many()


scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)
sums = st.recursive(
    st.integers(0, 99).map(str),
    lambda inner: st.tuples(inner, st.sampled_from(["+", "-", "*", "/", "//", "%"]), inner).map(
        lambda parts: f"({' '.join(parts)})"
    ),
    max_leaves=10,
)


@seeded
@given(values, values)
def test_any_literal_survives(first, second):
    assert parse(f"f({first!r}, key={second!r})") == Function("f", [first], {"key": second})


@seeded
@given(values, st.data())
def test_no_cut_off_call_is_completed(value, data):
    text = f"f({value!r})"
    with pytest.raises(ExpressionError):
        parse(text[: data.draw(st.integers(0, len(text) - 1))])


@seeded
@given(sums)
def test_arithmetic_is_pythons(text):
    try:
        expected = eval(text)
    except ZeroDivisionError:
        with pytest.raises(ExpressionError, match="zero"):
            parse(f"f({text})")
    else:
        assert parse(f"f({text})").args == [expected]


@seeded
@given(st.text("fx()[]{},:=.*-+/%'\"`\\ \n019e#") | st.text())
def test_any_text_gives_a_call_or_the_one_error(text):
    try:
        assert parse(f"f({text})", x=2).name == "f"
    except ExpressionError as error:
        assert str(error).startswith("The call cannot be read")


@pytest.mark.parametrize("start", ["f(f'", "f(1, # it's\n Rf'", "f('a' fR'", r"f('\'', '''a'b''', F'"])
def test_an_f_string_never_reaches_pythons_parser(start, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ExpressionError, match="f-string"):
        patch.setattr("ast.parse", None)
        parse(start + "{a}" * 80_000 + "')")


@pytest.mark.parametrize("text", ["print(f'{a}')", 'of"{', "{} f", "'''f\"{a}\\"])
def test_text_may_hold_an_f_string(text):
    assert parse(f"f({text!r}, {text!r})  # f'{{a}}'").args == [text, text]


@pytest.mark.parametrize("item", ["{}", "{}: 0"])
def test_keys_that_collide_are_refused(item):
    keys = ",".join(item.format((2**61 - 1) * number) for number in range(5000))
    with pytest.raises(ExpressionError, match="alike"):
        parse(f"f({{{keys}}})")


@pytest.mark.parametrize("text", ["pay(1,000)", "pay(2,050.25)", "pay(amounts=[12,000,000])"])
def test_a_thousands_separator_is_not_read_as_two_numbers(text):
    with pytest.raises(ExpressionError, match="without commas"):
        FunctionExpression(text).parse()


def test_other_commas_before_zeros_are_kept():
    assert FunctionExpression("pay('1,000', 1,0, 1,0.001)  # 1,000").parse().args == ["1,000", 1, 0, 1, 0.001]
