"""Migrates the keys of a `RedisStore` from format 1.

One script for a whole store would hold Redis up, so the `format` key steps through the stages below. Old
replicas are refused from the first stage, and new ones use nothing until the last is over. Each stage can be
repeated, so any process finishes what a killed one began, and several may work at once.
"""

from collections.abc import Iterator, Sequence
from math import inf
from typing import TypeVar

from toolrail._runtime import clock
from toolrail.stores._base import CallWrite
from toolrail.stores._format_1 import convert
from toolrail.stores._redis_calls import WRITE_ROWS, encode_writes
from toolrail.stores._redis_pool import RedisPool, milliseconds

T = TypeVar("T")

_COPYING, _DELETING = "2, copying", "2, deleting"
UNFINISHED = ("1", _COPYING, _DELETING)

# An old replica checks the format only as it connects. But it reads the epoch as a hash before each write of
# a record, so turning that key into a string stops it at once.
_FENCE = f"""
if redis.call('GET', KEYS[1]) ~= '1' then return end
redis.call('SET', KEYS[1], '{_COPYING}')
local old = redis.call('HMGET', KEYS[2], 'label', 'server', 'durable', 'writes')
redis.call('SET', KEYS[2], cjson.encode({{
    label = old[1] or '', server = old[2] or '', durable = old[3] == '1', writes = tonumber(old[4]) or 0
}}))
"""
# Once another process has moved on, what this one read may be incomplete, so it must write nothing.
_WHILE_COPYING = f"if redis.call('GET', KEYS[1]) ~= '{_COPYING}' then return end"
_COPY_ROWS = f"{WRITE_ROWS} {_WHILE_COPYING} write_rows(3)"
_COPY_ENTRY = f"""{_WHILE_COPYING}
redis.call('SET', KEYS[2], ARGV[1])
if ARGV[2] ~= '' then redis.call('PEXPIRE', KEYS[2], ARGV[2]) end
"""
_ADVANCE = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('SET', KEYS[1], ARGV[2]) end"


def upgrade(pool: RedisPool) -> None:
    client, prefix = pool.client, pool.prefix
    stage, old = f"{prefix}:format", f"{prefix}:record:"
    with pool.in_use():
        client.eval(_FENCE, 2, stage, f"{prefix}:epoch")
    texts = pool.scan(old)
    with pool.in_use():
        lives = client.pipeline(transaction=False)
        for key in texts:
            lives.pttl(key)
        left, now = lives.execute(), clock.now()
        rows, entries = convert(
            {
                key.removeprefix(old): (text, inf if ttl == -1 else now + ttl / 1000)
                for (key, text), ttl in zip(texts.items(), left, strict=True)
            },
            now,
        )
        for some in _batches(rows):
            client.eval(_COPY_ROWS, 1, stage, prefix, now, *encode_writes([CallWrite(row) for row in some]))
        for key, (text, end) in entries.items():
            ttl = milliseconds(None if end == inf else end - now)
            client.eval(_COPY_ENTRY, 2, stage, f"{prefix}:entry:{key}", text, ttl)
        client.eval(_ADVANCE, 1, stage, _COPYING, _DELETING)
        for keys in _batches([*texts, f"{prefix}:cache:texts", f"{prefix}:cache:expiry"]):
            client.unlink(*keys)
        client.eval(_ADVANCE, 1, stage, _DELETING, 2)


def _batches(items: Sequence[T], size: int = 200) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
