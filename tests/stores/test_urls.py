import pytest

from tests.postgres_server import shared_postgres
from toolrail import ToolDefinitionError
from toolrail.stores import MemoryStore, StoreNotFound, _urls, existing_only, open_store, register_store


@pytest.fixture(autouse=True)
def own_schemes(monkeypatch):
    monkeypatch.setattr(_urls, "_factories", dict(_urls._factories))


def test_a_registered_scheme_opens_with_any_driver_and_in_any_case():
    urls, store = [], MemoryStore()
    register_store("Mine", lambda url: urls.append(url) or store)
    assert open_store(" mine://Host/db\n") is open_store("MINE+fast://host") is store
    assert urls == ["mine://Host/db", "mine+fast://host"]
    with pytest.raises(ToolDefinitionError, match="known schemes are memory, mine, postgis"):
        open_store("yours://host")


def test_a_built_in_scheme_can_be_replaced():
    register_store("postgresql", lambda url: MemoryStore())
    assert isinstance(open_store("postgresql+asyncpg://db/shop"), MemoryStore)


@pytest.mark.parametrize(("scheme", "factory"), [("mine://", dict), ("", dict), (None, dict), ("mine", "x")])
def test_a_bad_registration_is_refused(scheme, factory):
    with pytest.raises(ToolDefinitionError, match="://"):
        register_store(scheme, factory)


def test_a_factory_must_return_a_store():
    register_store("mine", str)
    with pytest.raises(ToolDefinitionError, match="returned a str, not a Store"):
        open_store("mine://host")


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "redis"])
def test_existing_only_creates_no_store(kind, tmp_path, request):
    if kind == "redis":
        url = request.getfixturevalue("shared_redis").url + "?prefix=unused"
    else:
        url = f"sqlite:///{tmp_path}/new.db" if kind == "sqlite" else shared_postgres().new_database()
    for _ in range(2):
        with existing_only(), pytest.raises(StoreNotFound, match="There is no store at"):
            open_store(url)
    open_store(url).close()
    with existing_only():
        open_store(url).close()
