import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from toolrail import Registry, ToolDefinitionError

TOOLS = {
    "issue_refund": "Send money back to a customer.",
    "getWeatherForecast": "Tell what the sky will do.",
    "list_repositories": "List projects on GitHub.",
    "do": "Act.",
    "t1": "Réserver une chambre d'hôtel.",
    "t2": "查询城市的天气预报",
    "t3": "注文をキャンセルする",
    "t4": "Отправить сообщение пользователю",
    "t5": "비밀번호를 변경합니다",
    "t6": "किताब खोजें",
}


def add(registry, name, description, properties=None, **options):
    schema = {"type": "object", "properties": properties or {}}
    return registry.wrap_schema(name, description, schema, lambda **arguments: None, **options)


@pytest.fixture
def registry():
    registry = Registry()
    for name, description in TOOLS.items():
        add(registry, name, description)
    return registry


def found(registry, query, **options):
    return [spec.name for spec in registry.search(query, **options)]


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("please get my order refunded", "issue_refund"),
        ("forecasts", "getWeatherForecast"),
        ("weathr", "getWeatherForecast"),
        ("github", "list_repositories"),
        ("do", "do"),
        ("HOTEL", "t1"),
        ("ho\u0302tel", "t1"),
        ("明天天气怎么样", "t2"),
        ("ｷｬﾝｾﾙ", "t3"),
        ("отправь сообщения", "t4"),
        ("비밀번호 변경", "t5"),
        ("किताब", "t6"),
    ],
)
def test_the_best_tool_comes_first(registry, query, best):
    assert found(registry, query)[0] == best


@pytest.mark.parametrize("query", ["", "  ", "the of and", "zebra", "\ud800?!", "z" * 5_000_000], ids=len)
def test_no_match_gives_nothing(registry, query):
    assert found(registry, query) == []
    assert found(Registry(), query) == []


def test_nested_parameters_choices_and_tags_are_searched(registry):
    stop = {"type": "object", "properties": {"zipCode": {"description": "Postal area", "enum": ["Zanzibar"]}}}
    add(registry, "route", "Plan.", {"stops": {"type": "array", "items": stop}}, tags={"logistics"})
    assert [found(registry, word)[0] for word in ("zip", "postal", "zanzibar", "logistics")] == ["route"] * 4


def test_a_hidden_parameter_is_not_searched():
    def lookup(key: str, tenant: str):
        """Look something up."""

    registry = Registry()
    registry.wrap(lookup, fixed={"tenant": "acme"})
    assert found(registry, "tenant acme") == []


def test_the_limit_counts_only_allowed_tools():
    registry = Registry()
    for number in range(50):
        add(registry, f"report_{number}", "Make a report.")
    assert found(registry, "report", limit=2) == ["report_0", "report_1"]
    options = {"limit": 2, "allowed": lambda spec: spec.name.endswith("9")}
    assert found(registry, "report_0", **options) == ["report_9", "report_19"]


def test_the_index_follows_the_registry(registry):
    assert found(registry, "parcel") == []
    spec = add(registry, "track", "Follow a parcel.")
    assert found(registry, "parcel") == ["track"]
    spec.describe("Follow a lorry.")
    assert (found(registry, "parcel"), found(registry, "lorry")) == ([], ["track"])


def by_topic(texts):
    topics = [("money", "reimburse"), ("sky", "umbrella")]
    return [[sum(word in text for word in topic) for topic in topics] for text in texts]


@pytest.mark.parametrize("embed", [None, by_topic])
def test_threads_may_search_while_tools_are_added(registry, embed):
    def add_and_find(number):
        add(registry, f"new_{number}", f"Open gate {number}.")
        return found(registry, f"gate {number}", embed=embed)[0]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(add_and_find, range(10, 90))) == [f"new_{number}" for number in range(10, 90)]


def test_embeddings_add_meaning_to_keywords(registry):
    assert found(registry, "umbrella", embed=by_topic)[0] == "getWeatherForecast"
    assert found(registry, "github", embed=by_topic)[0] == "list_repositories"
    assert found(Registry(), "umbrella", embed=by_topic) == []


def test_each_tool_is_embedded_once_and_in_small_batches(registry):
    sizes = []

    def embed(texts):
        sizes.append(len(texts))
        return by_topic(texts)

    for number in range(90):
        add(registry, f"new_{number}", "Open a gate.")
    found(registry, "a", embed=embed)
    registry.get("do").describe("Reimburse: reimburse with money.")
    assert "do" in found(registry, "reimburse", embed=embed, limit=1)
    assert sizes == [64, 36, 1, 1, 1]


def test_a_failed_embedding_is_tried_again(registry):
    failures = [ConnectionError()]

    def embed(texts):
        if failures:
            raise failures.pop()
        return by_topic(texts)

    with pytest.raises(ConnectionError):
        found(registry, "umbrella", embed=embed)
    assert found(registry, "umbrella", embed=embed)[0] == "getWeatherForecast"


async def async_embed(texts):
    return by_topic(texts)


@pytest.mark.parametrize(
    "embed",
    [async_embed, lambda texts: [1.0], lambda texts: None, lambda texts: [[1.0] * len(texts)] * len(texts)],
)
def test_a_wrong_embedding_function_is_named(registry, embed):
    with pytest.raises(ToolDefinitionError, match="embed="):
        found(registry, "umbrella", embed=embed)


def test_keyword_search_needs_no_numpy():
    code = "import sys, toolrail; r = toolrail.Registry(); r.wrap(len); assert r.search('items') and "
    subprocess.run([sys.executable, "-c", code + "'numpy' not in sys.modules"], check=True)
