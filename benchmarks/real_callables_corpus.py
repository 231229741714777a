"""Public callables from real libraries, none of them written as tools.

`callables()` is for building schemas only: some of its entries delete files or use a network. Only `CALLS`
may be run, and they are pure. Importing this file and building the clients opens no connection.

Each of `CALLS` is (label, callable, arguments as a model sends them, the expected value).
"""

import calendar
import fnmatch
import html
import inspect
import json
import math
import os
import shutil
import statistics
import textwrap
import typing
import urllib.parse

import boto3
import botocore.session
import humanize
import packaging.specifiers
import packaging.utils
import packaging.version
import pandas
import redis
import slack_sdk
import tabulate


def _functions(module, names=None, limit=None):
    """Public functions of a module, sorted, evenly sampled down to `limit`."""
    own = (
        names
        or getattr(module, "__all__", None)
        or [
            n
            for n, v in vars(module).items()
            if (getattr(v, "__module__", None) or "").lstrip("_").startswith(module.__name__)
        ]
    )
    found = [
        (f"{module.__name__}.{n}", getattr(module, n)) for n in sorted(set(own)) if not n.startswith("_")
    ]
    return _sample(
        [(k, f) for k, f in found if callable(f) and not isinstance(f, (type, typing.NewType))], limit
    )


def _methods(label, obj, limit=None, keep=lambda name: True):
    """Public bound methods. Found statically, so no property is ever evaluated."""
    names = [
        n
        for n in sorted(dir(type(obj)))
        if not n.startswith("_")
        and keep(n)
        and inspect.isfunction(inspect.getattr_static(type(obj), n, None))
    ]
    return _sample([(f"{label}.{n}", getattr(obj, n)) for n in names], limit)


def _sample(items, limit):
    if limit is None or len(items) <= limit:
        return items
    return [items[i * len(items) // limit] for i in range(limit)]


def _frame():
    return pandas.DataFrame({"city": ["Oslo", "Rome", "Lima"], "n": [3, 1, 2]})


def _aws(service, limit):
    core = botocore.session.Session()
    core.set_config_variable("config_file", os.devnull)
    core.set_config_variable("credentials_file", os.devnull)
    client = boto3.Session(botocore_session=core).client(
        service,
        region_name="us-east-1",
        endpoint_url="http://schema-only.invalid",
        aws_access_key_id="dummy",
        aws_secret_access_key="dummy",
    )
    return _methods(f"boto3.{service}", client, limit, client.meta.method_to_api_mapping.__contains__)


def callables():
    out = []
    for module in (
        math,
        statistics,
        textwrap,
        calendar,
        urllib.parse,
        shutil,
        html,
        fnmatch,
        json,
        humanize,
        packaging.utils,
    ):
        out += _functions(module)
    out += _functions(packaging.version, ["parse"]) + _functions(tabulate, ["tabulate"])
    out += _methods("packaging.SpecifierSet", packaging.specifiers.SpecifierSet(">=1,<2"))
    out += _methods("redis.Redis", redis.Redis(host="schema-only.invalid"), 80)
    out += _methods(
        "slack_sdk.WebClient",
        slack_sdk.WebClient(base_url="http://schema-only.invalid/"),
        60,
        lambda n: not n.startswith("admin_"),
    )
    out += _methods("pandas.DataFrame", _frame(), 80)
    return out + _aws("s3", 20) + _aws("sqs", 10) + _aws("dynamodb", 10)


_CASES = [
    ("positional-only", "math.sqrt", math.sqrt, {"x": 16}, 4.0),
    ("positional-only", "math.comb", math.comb, {"n": 5, "k": 2}, 10),
    ("positional-only", "math.factorial", math.factorial, {"n": 5}, 120),
    ("positional-only", "math.prod", math.prod, {"iterable": [2, 3], "start": 4}, 24),
    ("builtin", "math.isclose", math.isclose, {"a": 1.0, "b": 1.05, "rel_tol": 0.1}, True),
    ("no-signature", "math.log", math.log, {"x": 8, "base": 2}, 3.0),
    ("no-signature", "math.hypot", math.hypot, {"coordinates": [3, 4]}, 5.0),
    ("*args", "math.gcd", math.gcd, {"integers": [12, 18]}, 6),
    ("*args", "math.lcm", math.lcm, {"integers": [4, 6]}, 12),
    ("unannotated", "statistics.mean", statistics.mean, {"data": [1, 2, 6]}, 3),
    ("unannotated", "statistics.quantiles", statistics.quantiles, {"data": [1, 2, 3, 4, 5], "n": 2}, [3.0]),
    (
        "positional-only",
        "statistics.covariance",
        statistics.covariance,
        {"x": [1, 2, 3], "y": [2, 4, 6]},
        2.0,
    ),
    (
        "**kwargs",
        "textwrap.wrap",
        textwrap.wrap,
        {"text": "aa bb cc", "width": 5, "initial_indent": ">"},
        [">aa", "bb cc"],
    ),
    (
        "**kwargs",
        "textwrap.shorten",
        textwrap.shorten,
        {"text": "one two three", "width": 9, "placeholder": "~"},
        "one two~",
    ),
    ("**kwargs", "json.dumps", json.dumps, {"obj": {"b": 1, "a": 2}, "sort_keys": True}, '{"a": 2, "b": 1}'),
    ("unannotated", "calendar.isleap", calendar.isleap, {"year": 2024}, True),
    ("unannotated", "calendar.monthrange", calendar.monthrange, {"year": 2024, "month": 2}, (3, 29)),
    ("unannotated", "urllib.parse.quote", urllib.parse.quote, {"string": "a b/c", "safe": ""}, "a%20b%2Fc"),
    ("unannotated", "urllib.parse.urlencode", urllib.parse.urlencode, {"query": {"q": "a b"}}, "q=a+b"),
    ("unannotated", "html.escape", html.escape, {"s": "<a>"}, "&lt;a&gt;"),
    (
        "unannotated",
        "tabulate.tabulate",
        tabulate.tabulate,
        {"tabular_data": [["a", 1]], "tablefmt": "plain"},
        "a  1",
    ),
    ("annotated", "humanize.naturalsize", humanize.naturalsize, {"value": 3000000}, "3.0 MB"),
    ("annotated", "humanize.intcomma", humanize.intcomma, {"value": 1234567}, "1,234,567"),
    ("annotated", "humanize.naturaldelta", humanize.naturaldelta, {"value": 7200}, "2 hours"),
    (
        "annotated",
        "packaging.utils.canonicalize_name",
        packaging.utils.canonicalize_name,
        {"name": "Foo_Bar"},
        "foo-bar",
    ),
    ("rich-argument", "humanize.naturalday", humanize.naturalday, {"value": "2001-02-03"}, "Feb 03"),
    (
        "bound-method",
        "packaging.SpecifierSet.contains",
        packaging.specifiers.SpecifierSet(">=1,<2").contains,
        {"item": "1.5"},
        True,
    ),
    (
        "bound-method",
        "pandas.DataFrame.to_dict",
        _frame().to_dict,
        {"orient": "list"},
        {"city": ["Oslo", "Rome", "Lima"], "n": [3, 1, 2]},
    ),
    (
        "bound-method",
        "pandas.DataFrame.to_json",
        _frame().to_json,
        {"orient": "values"},
        '[["Oslo",3],["Rome",1],["Lima",2]]',
    ),
    (
        "rich-result",
        "packaging.SpecifierSet.filter",
        packaging.specifiers.SpecifierSet(">=1,<2").filter,
        {"iterable": ["0.9", "1.5"]},
        ["1.5"],
    ),
]
CALLS = [case[1:] for case in _CASES]
