import uuid

import pytest

from tests.postgres_server import shared_postgres
from tests.redis_server import RedisServer
from toolrail import stores


@pytest.fixture(scope="module")
def shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(params=["memory", "sqlite", "redis", "postgres"])
def make_store(request, tmp_path):
    opened = []

    def make(**options):
        if request.param == "memory":
            opened.append(stores.MemoryStore(**options))
        elif request.param == "sqlite":
            opened.append(stores.SQLiteStore(tmp_path / "tools.db", **options))
        elif request.param == "postgres":
            opened.append(stores.PostgresStore(shared_postgres().url, uuid.uuid4().hex, **options))
        else:
            url = request.getfixturevalue("shared_redis").url
            opened.append(stores.RedisStore(url, prefix=f"[{uuid.uuid4()}]*", timeout=10, **options))
        return opened[-1]

    yield make
    for store in opened:
        store.close()


@pytest.fixture
def store(make_store):
    return make_store()
