"""Builds the parser of a real tool, and calls it as text and as a mapping."""

import json

import pytest

from toolrail import InvalidArguments, Registry


def echo(**arguments):
    return arguments


def parser_of(fn, **options):
    return Registry().wrap(fn, name="tool", **options).parser


def parser_for(annotation):
    """The parser of a tool with one parameter, `x`."""

    def tool(x):
        """Take one value."""

    tool.__annotations__ = {"x": annotation}
    return parser_of(tool)


def outcome(parser, arguments, **options):
    """The repr tells 1 from 1.0 and True, and a list from a tuple."""
    try:
        return repr(parser.parse(arguments, **options))
    except InvalidArguments as error:
        return str(error)


def parse(parser, arguments, **options):
    assert outcome(parser, arguments, **options) == outcome(parser, json.dumps(arguments), **options)
    return parser.parse(arguments, **options)


def refusal(parser, arguments, **options):
    with pytest.raises(InvalidArguments) as caught:
        (parse if type(arguments) is dict else type(parser).parse)(parser, arguments, **options)
    return str(caught.value)
