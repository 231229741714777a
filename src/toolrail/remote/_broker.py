"""The Celery app and the Redis that a caller and its workers share."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from celery import Celery
from kombu import Exchange, Queue

from toolrail._data.errors import ToolDefinitionError
from toolrail.remote._channel import TICK_SECONDS, CallChannel
from toolrail.stores._redis_pool import RedisPool

TIMEOUT_SECONDS = 2.0


class Broker:
    def __init__(self, broker: Any, prefix: str | None, redis_url: str | None = None) -> None:
        if not isinstance(broker, str | Celery):
            raise ToolDefinitionError(f"Give a Redis URL or a Celery app, not a {type(broker).__name__}.")
        servers = [(broker, None)] if isinstance(broker, str) else _servers_of(broker)
        url = _first_redis([redis_url] if redis_url else [url for url, _ in servers])
        # BLPOP blocks for a tick, which is longer than the `socket_timeout` of some stores' URLs.
        pool = RedisPool(
            url, prefix, TIMEOUT_SECONDS, least_timeout=4 * TICK_SECONDS, options=_tls_for(url, servers)
        )
        self.app: Any = _own_app(_celery_url(broker.strip())) if isinstance(broker, str) else broker
        self.channel = CallChannel(pool)
        self.prefix = pool.prefix
        self.task_name = f"{self.prefix}.call"
        self._queues: dict[str, Any] = {}

    def queue(self, kind: str) -> Any:
        if kind not in self._queues:
            name = f"{self.prefix}.{kind}"
            self._queues[kind] = Queue(name, Exchange(name), name)
        return self._queues[kind]

    def connect(self) -> Any:
        """Return a producer for one thread at a time, which fails quickly whatever the app's settings."""
        options = {"socket_timeout": TIMEOUT_SECONDS, "socket_connect_timeout": TIMEOUT_SECONDS}
        connection = self.app.connection_for_write(
            connect_timeout=TIMEOUT_SECONDS, transport_options={**options, "max_retries": 0}
        )
        return self.app.amqp.Producer(connection, auto_declare=False)

    def announce(self, producer: Any, call_id: str, kind: str) -> None:
        self.app.send_task(
            self.task_name,
            [call_id],
            producer=producer,
            queue=self.queue(kind),
            serializer="json",
            ignore_result=True,
            add_to_parent=False,
            retry=True,  # A second message for one call finds it claimed.
            retry_policy={"max_retries": 1, "interval_start": 0},
        )


def _servers_of(app: Any) -> list[tuple[Any, Any]]:
    """The URL and the TLS setting of an app's broker and of its result backend."""
    conf = app.conf
    servers = [
        (conf.broker_write_url, conf.broker_use_ssl),
        (conf.result_backend, conf.get("redis_backend_use_ssl")),
    ]
    for url, tls in servers:
        # With Redis, Celery ignores broker_use_ssl=True and connects in clear.
        if (
            _is_redis(url)
            and tls
            and not (isinstance(tls, Mapping) and any(k.startswith("ssl_") for k in tls))
        ):
            raise ToolDefinitionError(
                "With Redis, broker_use_ssl and redis_backend_use_ssl take a dict, such as "
                '{"ssl_cert_reqs": ssl.CERT_REQUIRED}. Anything else does not turn TLS on.'
            )
    return servers


def _tls_for(url: str, servers: Sequence[tuple[Any, Any]]) -> Any:
    """The TLS setting that the app has for this server."""
    known = (tls for other, tls in servers if tls and _is_redis(other) and _address(other) == _address(url))
    return next(known, None)


def _address(url: str) -> str:
    return urlsplit(url.strip()).netloc.rpartition("@")[2].lower().removesuffix(":6379")


def _is_redis(url: Any) -> bool:
    return isinstance(url, str) and url.strip().startswith(("redis://", "rediss://"))


def _first_redis(urls: list[Any]) -> str:
    for url in filter(_is_redis, urls):
        return str(url).strip()
    raise ToolDefinitionError(
        "Remote tools need a Redis: give a redis:// or rediss:// URL, a Celery app whose broker or result "
        "backend is one, or CeleryRemote(app, redis_url=...)."
    )


def _celery_url(url: str) -> str:
    """Celery takes only the TLS options from a URL's query, and fails on redis-py's others."""
    parts = urlsplit(url)
    query = dict(parse_qsl(parts.query))
    if misplaced := sorted(query.keys() & {"db", "username", "password"}):
        raise ToolDefinitionError(f"Give the broker's {misplaced[0]} as in redis://user:password@host/db.")
    # Celery's own default is to check no certificate.
    tls = {"ssl_cert_reqs": "required"} if parts.scheme == "rediss" else {}
    tls |= {name: value for name, value in query.items() if name.startswith("ssl_")}
    return parts._replace(query=urlencode(tls)).geturl()


def _own_app(url: str) -> Any:
    app = Celery("toolrail", set_as_current=False, fixups=[])
    app.conf.update(
        # Unlike `broker_url`, these two are not overridden by a CELERY_BROKER_URL meant for another app.
        broker_read_url=url,
        broker_write_url=url,
        accept_content=["json"],
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        # The caller announces a call again if its message is lost, so Celery need not keep a copy.
        broker_transport_options={"ack_emulation": False},
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
    )
    return app
