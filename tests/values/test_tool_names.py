import pytest

from toolrail._tools.tool_names import repair_name, suggest

KNOWN = {"get_weather", "get_user", "delete_user", "billing_refund"}


@pytest.mark.parametrize("name", ["functions.get_user", "default_api:get_user", " get_user\n", "get_user()"])
def test_a_wrapped_name_is_repaired(name):
    assert repair_name(name, KNOWN) == "get_user"


@pytest.mark.parametrize("name", ["delete_users", "staging.delete_user", "", "functions."])
def test_a_similar_name_is_not(name):
    assert repair_name(name, KNOWN) is None


@pytest.mark.parametrize(
    ("name", "best"),
    [("get_wether", "get_weather"), ("GetUser", "get_user"), ("refund", "billing_refund")],
)
def test_the_nearest_name_is_suggested_first(name, best):
    assert suggest(name, KNOWN | {f"report_{number}" for number in range(1000)})[0] == best


@pytest.mark.parametrize("name", ["", "zzz", "q" * 1_000_000], ids=len)
def test_nothing_is_suggested_for_a_far_name(name):
    assert suggest(name, KNOWN) == []
