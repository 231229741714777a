"""Seeded: whatever a rendered schema admits reaches the function intact, and it admits all that it should."""

import inspect
import random
import uuid
from typing import Annotated, Literal, Union, get_args, get_origin

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field, create_model
from pydantic_core import to_jsonable_python

from tests.providers.dialects import calls
from tests.providers.shop import Category, shop
from toolrail import Executor, ToolContext

SEEDS = range(40)
SCALARS = {
    "integer": lambda rng: rng.randint(1, 9),
    "number": lambda rng: rng.randint(1, 80) / 8,
    "string": lambda rng: rng.choice(["", "null", 'a "b" {', "Zoë 東京"]),
    "boolean": lambda rng: rng.random() < 0.5,
    "null": lambda rng: None,
}
LEAVES = [(int, 7), (str, "x"), (float, 0.5), (bool, True), (Literal["a", "b"], "b"), (int | str, 3)]
BOUNDED = (Annotated[int, Field(ge=1, le=9)], 4)


def random_type(rng, depth):
    """A type, and a default that fits it or `...`."""
    roll = rng.random() if depth else 0
    if roll < 0.45:
        kind, default = rng.choice([*LEAVES, BOUNDED])
    elif roll < 0.6:
        kind, default = list[random_type(rng, depth - 1)[0]], []
    elif roll < 0.8:
        kind, default = random_model(rng, depth - 1), ...
    elif roll < 0.93:
        tagged = [random_model(rng, depth - 1, kind=(Literal[tag], ...)) for tag in "xy"]
        kind, default = Union[tuple(tagged)], ...  # noqa: UP007
    else:
        kind, default = Category, ...
    if rng.random() < 0.3:
        kind, default = Union[kind, None], rng.choice([None, default])  # noqa: UP007
    return kind, default if rng.random() < 0.6 else ...


def random_model(rng, depth, **fields):
    fields |= {f"f{index}": random_type(rng, depth) for index in range(rng.randint(1, 3))}
    return create_model(f"Model{rng.getrandbits(32)}", **fields)


def random_tool(rng):
    """A function with random parameters, and a model with the same fields to say what it should get."""
    fields = {f"p{index}": random_type(rng, 3) for index in range(rng.randint(1, 4))}
    parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=kind)
        if default is ...
        else inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=kind, default=default)
        for name, (kind, default) in fields.items()
    ]

    def tool(**arguments):
        return {name: arguments.get(name, default) for name, (_, default) in fields.items()}

    tool.__signature__ = inspect.Signature(parameters)
    tool.__annotations__ = {name: kind for name, (kind, _) in fields.items()}
    return tool, create_model("Arguments", **fields)


def resolved(node, root):
    return root["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node


def sample(node, root, rng, depth=0):
    node = resolved(node, root)
    if "const" in node or "enum" in node:
        return rng.choice(node.get("enum") or [node["const"]])
    if branches := node.get("anyOf") or node.get("oneOf"):
        return sample(rng.choice(branches), root, rng, depth)
    kind = rng.choice(node["type"]) if isinstance(node["type"], list) else node["type"]
    if kind == "array":
        return [
            sample(node["items"], root, rng, depth + 1) for _ in range(rng.randint(0, 2) if depth < 5 else 0)
        ]
    if kind != "object":
        return SCALARS[kind](rng)
    return {
        name: sample(child, root, rng, depth + 1)
        for name, child in node["properties"].items()
        if name in node.get("required", ())
        or "required: true" in child.get("description", "")
        or rng.random() < 0.5
    }


def assert_intact(sent, received, nullable=True, default=None):
    if isinstance(received, BaseModel):
        for name, field in type(received).model_fields.items():
            if name in sent:
                takes_none = (
                    type(None) in get_args(field.annotation) and get_origin(field.annotation) is not list
                )
                assert_intact(sent[name], getattr(received, name), takes_none, field.default)
            else:
                assert getattr(received, name) == field.default
    elif isinstance(sent, list):
        for sent_item, received_item in zip(sent, received, strict=True):
            assert_intact(sent_item, received_item)
    else:
        assert received == (default if sent is None and not nullable else sent)


def run(executor, dialect, arguments):
    ctx = ToolContext(uuid.uuid4().hex)  # in one run, an equal reply would get the stored result
    [result] = executor.answer_sync(dialect.name, dialect.reply(calls(("tool", arguments))), ctx).results
    assert (result.status, result.repairs) == ("ok", ()), result.text
    return result.output


@pytest.mark.parametrize("strict", [True, False], ids=["strict", "loose"])
def test_arguments_valid_under_the_rendered_schema_arrive_intact(dialect, strict):
    for seed in SEEDS:
        rng = random.Random(seed)
        tool, expected = random_tool(rng)
        registry = shop(tool)
        executor = Executor(registry, repair=False)
        schema = dialect.shown(executor.tools(dialect.name, strict=strict))["tool"].schema
        Draft202012Validator.check_schema(schema)
        # Where a shape is told in words, a model that reads them writes what the tool's own schema says.
        in_words = dialect.name == "ollama" or "Same shape as" in str(schema)
        source = registry.get("tool").json_schema() if in_words else schema
        for _ in range(5):
            arguments = sample(source, source, rng)
            Draft202012Validator(schema).validate(arguments)
            assert_intact(arguments, expected.model_construct(**run(executor, dialect, arguments)))


def test_every_valid_call_can_be_written_under_the_rendered_schema(dialect):
    for seed in SEEDS:
        rng = random.Random(seed)
        tool, expected = random_tool(rng)
        executor = Executor(shop(tool), repair=False)
        rendered = Draft202012Validator(
            dialect.shown(executor.tools(dialect.name, strict=True))["tool"].schema
        )
        source = expected.model_json_schema()
        for _ in range(5):
            spelt_out = expected.model_validate(sample(source, source, rng)).model_dump()
            rendered.validate(spelt_out)
            assert to_jsonable_python(run(executor, dialect, spelt_out)) == spelt_out
