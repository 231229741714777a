"""Short ways to define one tool and call it as a model would."""

import json

from toolrail import Executor, Registry, ToolCall


def define(fn, **options):
    return Registry().wrap(fn, **{"name": "subject", **options})


def properties(fn, **options):
    return define(fn, **options).json_schema()["properties"]


def call(spec, arguments, ctx=None):
    registry = Registry()
    registry.add(spec)
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return Executor(registry).call_sync(ToolCall(spec.name, text), ctx)


def output(spec, arguments, ctx=None):
    result = call(spec, arguments, ctx)
    assert result.status == "ok", (result.text, result.error and result.error.__cause__)
    return result.output


def is_refused(spec, arguments):
    return type(call(spec, arguments).error).__name__ == "InvalidArguments"


def taking(annotation):
    """A tool that gives back its one argument, `value`."""

    def echo(value):
        """Echo."""
        return value

    echo.__annotations__["value"] = annotation
    return define(echo)
