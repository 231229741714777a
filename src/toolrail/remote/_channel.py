"""The state of each remote call in Redis, which its caller and its worker share.

A call is a hash whose `state` goes from "queued" to "running", and perhaps to "cancelled". Its `until` is
when that state lapses, by Redis's clock. The caller renews a queued call, and the worker a running one, so
nothing starts long after its caller has died or given up. Each outcome is a notice in the caller's
inbox, and only the first notice counts.

A call may start only while Redis has the `run_id` with which it was queued. A server restored from a
snapshot, or a promoted replica, may show a call as queued although it has already run.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from toolrail.stores._redis_pool import RedisPool, milliseconds
from toolrail.stores._redis_scripts import CLOCK

ID_LENGTH = 32
TICK_SECONDS = 0.25
"""How often a worker looks for a cancellation, and a caller for lapsed calls."""

Kind = Literal["progress", "answer", "refused", "timeout", "unstarted", "lost"]
Action = Literal["keep", "unqueue", "cancel"]
"""What a caller wants done with a call. Only "cancel" stops one that is running."""

_COMMON = f"""{CLOCK}
local function this_server() return string.match(redis.call('INFO', 'server'), 'run_id:(%w+)') or '' end
local function hold(call, span)
    redis.call('HSET', call, 'until', whole(now + span))
    redis.call('PEXPIRE', call, whole(span + 60000))
end
local function notify(inbox, call, notice)
    redis.call('RPUSH', inbox, string.sub(call, -{ID_LENGTH}) .. ' ' .. notice)
    redis.call('PEXPIRE', inbox, 600000)
end
"""

_OFFER = f"""{_COMMON}
local server = this_server()
for index, call in ipairs(KEYS) do
    local request, wait, timeout = unpack(ARGV, index * 3, index * 3 + 2)
    redis.call('HSET', call, 'state', 'queued', 'server', server, 'inbox', ARGV[1], 'lease', ARGV[2],
        'request', request, 'deadline', timeout ~= '' and whole(now + timeout) or '',
        'start_by', whole(now + wait))
    hold(call, math.min(wait, ARGV[2]))
end
"""

_CLAIM = f"""{_COMMON}
local state, server, lapses, lease, deadline, request, inbox = unpack(
    redis.call('HMGET', KEYS[1], 'state', 'server', 'until', 'lease', 'deadline', 'request', 'inbox'))
if state ~= 'queued' or now >= tonumber(lapses) or server ~= this_server() then return false end
redis.call('HSET', KEYS[1], 'state', 'running')
redis.call('HDEL', KEYS[1], 'request')
hold(KEYS[1], lease)
return {{request, inbox, tonumber(lease), deadline ~= '' and deadline - now or 0}}
"""

_RENEW = f"""{_COMMON}
local state, lease = unpack(redis.call('HMGET', KEYS[1], 'state', 'lease'))
if state == 'running' then hold(KEYS[1], lease) end
return state
"""

_NOTIFY = f"""{_COMMON}
notify(KEYS[2], KEYS[1], ARGV[1])
if ARGV[2] == '1' then redis.call('DEL', KEYS[1]) end
"""

_REVIEW = f"""{_COMMON}
local inbox, here, queued = KEYS[1], this_server(), {{}}
for index = 2, #KEYS do
    local call, action = KEYS[index], ARGV[index - 1]
    local state, server, lapses, lease, start_by = unpack(
        redis.call('HMGET', call, 'state', 'server', 'until', 'lease', 'start_by'))
    if not state or (state == 'queued' and server ~= here) then
        redis.call('DEL', call)
        notify(inbox, call, 'lost ')
    elseif state == 'queued' then
        if action ~= 'keep' or now >= tonumber(lapses) then
            redis.call('DEL', call)
            notify(inbox, call, 'unstarted ')
        else
            hold(call, math.min(start_by - now, lease))
            table.insert(queued, string.sub(call, -{ID_LENGTH}))
        end
    elseif action == 'cancel' and state == 'running' then
        redis.call('HSET', call, 'state', 'cancelled')
    elseif server ~= here then  -- its worker could not renew while Redis was away
        redis.call('HSET', call, 'server', here)
        hold(call, lease)
    elseif now >= tonumber(lapses) then
        notify(inbox, call, 'lost ')
    end
end
return queued
"""


class NewCall(NamedTuple):
    id: str
    request: str
    start_within: float
    timeout: float | None


class ClaimedCall(NamedTuple):
    id: str
    request: str
    inbox: str
    lease: float
    time_left: float | None


class Notice(NamedTuple):
    kind: str
    body: str = ""


class CallChannel:
    """Each method is one round trip, and raises `StoreError` when it fails."""

    def __init__(self, pool: RedisPool) -> None:
        self._pool = pool

    def _call_key(self, call_id: str) -> str:
        return f"{self._pool.prefix}:remote:{call_id}"

    def _inbox_key(self, inbox: str) -> str:
        return f"{self._pool.prefix}:inbox:{inbox}"

    def offer(self, inbox: str, lease: float, offers: Sequence[NewCall]) -> None:
        arguments = [inbox, milliseconds(lease)]
        for offer in offers:
            arguments += (offer.request, milliseconds(offer.start_within), milliseconds(offer.timeout))
        self._pool.run(_OFFER, [self._call_key(offer.id) for offer in offers], *arguments)

    def review(self, inbox: str, actions: Mapping[str, Action]) -> list[str]:
        """End the expired and unwanted calls. Renew those that are still queued, and return their ids."""
        keys = [self._inbox_key(inbox), *map(self._call_key, actions)]
        return list(self._pool.run(_REVIEW, keys, *actions.values()))

    def next_notice(self, inbox: str) -> tuple[str, Notice] | None:
        """Wait for at most a tick, and return a call's id and its notice."""
        with self._pool.in_use():
            popped = self._pool.client.blpop([self._inbox_key(inbox)], TICK_SECONDS)
        if popped is None:
            return None
        call_id, kind, body = popped[1].split(" ", 2)
        return call_id, Notice(kind, body)

    def claim(self, call_id: str) -> ClaimedCall | None:
        """Take a call, unless it has been taken or withdrawn, or has expired."""
        claimed = self._pool.run(_CLAIM, [self._call_key(call_id)])
        if not claimed:
            return None
        request, inbox, lease, time_left = claimed
        return ClaimedCall(call_id, request, inbox, lease / 1000, time_left / 1000 or None)

    def renew(self, claim: ClaimedCall) -> bool:
        """Renew the worker's lease, and return whether the call is still wanted."""
        return bool(self._pool.run(_RENEW, [self._call_key(claim.id)]) != "cancelled")

    def notify(self, claim: ClaimedCall, kind: Kind, body: str = "") -> None:
        keys = [self._call_key(claim.id), self._inbox_key(claim.inbox)]
        self._pool.run(_NOTIFY, keys, f"{kind} {body}", int(kind != "progress"))
