"""The Celery app and the Redis that a caller and its workers share."""

from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from celery import Celery
from kombu import Exchange, Queue

from toolrail._data.errors import ToolDefinitionError
from toolrail.remote._board import TICK_SECONDS, Board
from toolrail.stores._redis_link import RedisLink

TIMEOUT_SECONDS = 2.0


class Broker:
    def __init__(self, broker: Any, prefix: str | None, redis_url: str | None = None) -> None:
        if not isinstance(broker, str | Celery):
            raise ToolDefinitionError(f"Give a Redis URL or a Celery app, not a {type(broker).__name__}.")
        urls = (
            [broker]
            if isinstance(broker, str)
            else [broker.conf.broker_write_url, broker.conf.result_backend]
        )
        url = _first_redis([redis_url] if redis_url else urls)
        # The wait for a notice lasts a tick, which a URL that the store shares may not allow.
        link = RedisLink(url, prefix, TIMEOUT_SECONDS, least_timeout=4 * TICK_SECONDS)
        self.app: Any = _own_app(_celery_url(broker.strip())) if isinstance(broker, str) else broker
        self.board = Board(link)
        self.prefix = link.prefix
        self.task_name = f"{self.prefix}.call"
        self._queues: dict[str, Any] = {}

    def queue(self, kind: str) -> Any:
        if kind not in self._queues:
            name = f"{self.prefix}.{kind}"
            self._queues[kind] = Queue(name, Exchange(name), name)
        return self._queues[kind]

    def connect(self) -> Any:
        """Give a producer for one thread at a time, which fails quickly whatever the app's settings."""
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


def _first_redis(urls: list[Any]) -> str:
    for url in urls:
        if isinstance(url, str) and url.strip().startswith(("redis://", "rediss://")):
            return url.strip()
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
