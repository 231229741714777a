import functools
import statistics

import pytest

from tests.definition.calling import output
from toolrail import Registry, ToolDefinitionError


class Crm:
    def find(self, query: str, tenant: str):
        """Find customers."""
        return query, tenant

    def update(self, id: int, **fields):
        """Update a customer."""
        return fields

    @staticmethod
    def version():
        return 2

    def erase(self): ...

    @property
    def connection(self):
        raise AssertionError("evaluated")

    @functools.cached_property
    def pool(self):
        raise AssertionError("evaluated")


def test_only_listed_methods_with_shared_and_own_options():
    registry, crm = Registry(), Crm()
    specs = registry.wrap_object(
        crm,
        include=["find", "update", "version"],
        prefix="crm_",
        fixed={"tenant": "acme"},
        timeout=5,
        overrides={"update": {"require_approval": False, "timeout": 9, "name": "edit"}},
    )
    assert list(registry.specs) == ["crm_find", "edit", "crm_version"]
    assert [spec.policy.timeout for spec in specs] == [5, 9, 5]
    assert all(spec.owner is crm for spec in specs)
    assert output(specs[0], {"query": "a"}) == ("a", "acme")
    assert output(specs[1], {"id": 1}) == {"tenant": "acme"}
    assert output(specs[2], {}) == 2


def test_a_module():
    [spec] = Registry().wrap_object(statistics, include="mean")
    assert output(spec, {"data": [1, 3]}) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"include": ["find", "connection"]}, "is a property"),
        ({"include": ["find", "pool"]}, "is a property"),
        ({"include": ["find", "updat"]}, "Did you mean 'update'"),
        ({"include": []}, "include="),
        ({"include": ["find"], "overrides": {"erase": {}}}, "does not list"),
        ({"include": ["find"], "description": "All."}, "cannot be shared"),
        ({"include": ["find"], "fixed": {"tenat": 1}}, "Did you mean 'tenant'"),
        ({"include": ["find", "update"], "fixed": {"tenat": 1}}, "Did you mean 'tenant'"),
        ({"include": ["find"], "prefix": "crm."}, "name= must be"),
    ],
)
def test_a_mistake_adds_nothing(options, message):
    registry = Registry()
    with pytest.raises(ToolDefinitionError, match=message):
        registry.wrap_object(Crm(), **options)
    assert len(registry) == 0


class Accounts:
    def open(self, name: str, token: str = ""): ...

    def close(self, name: str): ...


def test_expose_applies_to_the_methods_that_have_the_parameter():
    specs = Registry().wrap_object(Accounts(), ["open", "close"], expose="token")
    assert [list(spec.json_schema()["properties"]) for spec in specs] == [["name", "token"], ["name"]]
    with pytest.raises(ToolDefinitionError, match="Did you mean 'token'"):
        Registry().wrap_object(Accounts(), ["open", "close"], expose="tokn")
