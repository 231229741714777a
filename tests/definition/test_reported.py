import json

import pytest

from tests.definition import reported, reported_postponed
from tests.definition.calling import call, define


@pytest.mark.parametrize("case", reported.CASES + reported_postponed.CASES, ids=lambda case: case["id"])
def test_reported_case(case):
    reported.RAN.clear()
    spec = define(case["fn"])
    result = call(spec, case["args"])
    shown = spec.json_schema()["properties"]

    assert list(shown) == case.get("properties", list(shown))
    for name, text in case.get("described", {}).items():
        assert text in shown[name]["description"]
    if case.get("refuse"):
        assert (result.status, reported.RAN) == ("error", [])
    else:
        assert result.status == "ok"
        assert (json.loads(result.text) if case["kind"] == "result" else result.text) == case["expect"]
