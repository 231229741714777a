"""How a `RedisStore` keeps call rows: their encoding, and the Lua that reads and writes them.

A row is a hash of `columns` (JSON), `due` and `body`. Each index of the history is a sorted set whose members
are a row's `position`, in byte order. A row has no time to live, since its index entries must go with it:
writes free expired rows. Every script takes the key prefix and the application's time as its first arguments.
"""

import json
import struct
from collections.abc import Sequence
from typing import Any

from toolrail.stores._base import ANY, CallQuery, CallRow, CallWrite
from toolrail.stores._common import MOST_SORTED
from toolrail.stores._redis_scripts import EPOCH_STATE

_json = json.JSONEncoder(separators=(",", ":")).encode


def position(created: float, id: str = "") -> str:
    """A text that sorts as (`created`, `id`) does."""
    bits = int.from_bytes(struct.pack(">d", created + 0.0))
    return f"{bits ^ (2**64 - 1 if bits >> 63 else 2**63):016x}{id}"


def encode_writes(writes: Sequence[CallWrite]) -> list[str]:
    """Return the four arguments that `WRITE` takes for each write."""
    arguments: list[str] = []
    for row, check_match, ignore, _ in writes:
        columns = {name: value for name, value in zip(row._fields, row, strict=True) if value is not None}
        columns["position"] = position(row.created, row.id)
        del columns["body"]
        due = columns.pop("due", "")
        spared = _json(dict.fromkeys([row.id, *ignore], 1)) if check_match else ""
        arguments += (_json(columns), str(due), row.body, spared)
    return arguments


def decode_row(fields: Sequence[str]) -> CallRow:
    columns = json.loads(fields[0])
    del columns["position"]
    return CallRow(**columns, due=float(fields[1]) if fields[1] else None, body=fields[2])


def encode_query(query: CallQuery) -> dict[str, Any]:
    """Return the argument of `FIND`. `low` and `high` bound the positions, as ZRANGEBYLEX takes them."""
    lows = [] if query.since is None else [position(query.since)]
    highs = [] if query.until is None else [position(query.until)]
    if query.after is not None:
        after = position(*query.after)
        # No id holds a NUL, so nothing lies between a position and the same with a NUL at its end.
        (highs if query.newest_first else lows).append(after if query.newest_first else after + "\0")
    return {
        **{name: value for name, value in query._asdict().items() if value is not None},
        "low": "[" + max(lows) if lows else "-",
        "high": "(" + min(highs) if highs else "+",
    }


_ROWS = """
local prefix, now = ARGV[1], tonumber(ARGV[2])
local filters = {'run_id', 'approval', 'user', 'status', 'tool'}
local times = {'due', 'notify_at', 'keep_until'}
local function key(id) return prefix .. ':call:' .. id end
local function set(name) return prefix .. ':calls:' .. name end
local function index(tenant, name)
    return set(tenant and 'tenant:' .. #tenant .. ':' .. tenant .. ':' .. name or name)
end
local function parse(columns, due)
    local row = cjson.decode(columns)
    row.due = tonumber(due)
    return row
end
local function stored(id)
    local columns, due = unpack(redis.call('HMGET', key(id), 'columns', 'due'))
    return columns and parse(columns, due)
end
local function live(id)
    local row = id and stored(id)
    return row and (not row.keep_until or row.keep_until > now) and row
end
local function blocks(row) return not row.overlaps or (row.due and row.due <= now) end
local function indexes(row)
    local names, found = {'all', row.approval and 'approvals'}, {}
    for _, name in ipairs(filters) do
        if row[name] then names[#names + 1] = name .. ':' .. row[name] end
    end
    for _, name in ipairs(names) do
        found[index(nil, name)], found[index(row.tenant, name)] = true, true
    end
    if row.match then found[set('match:' .. row.match)] = true end
    for _, name in ipairs({'due', 'notify_at'}) do
        if row[name] then found[set('with:' .. name)] = true end
    end
    return found
end
-- Moves the index entries from one state of a row to the next. Either may be nil.
local function reindex(old, new)
    local was, is = old and indexes(old) or {}, new and indexes(new) or {}
    old, new = old or {}, new or {}
    for name in pairs(is) do
        if not was[name] then redis.call('ZADD', name, 0, new.position) end
    end
    for name in pairs(was) do
        if not is[name] then redis.call('ZREM', name, old.position) end
    end
    for _, name in ipairs(times) do
        if new[name] then
            redis.call('ZADD', set(name), new[name], new.id)
        elseif old[name] then
            redis.call('ZREM', set(name), old.id)
        end
    end
    if old.once and redis.call('HGET', set('once'), old.once) == old.id then
        redis.call('HDEL', set('once'), old.once)
    end
    if new.once then redis.call('HSET', set('once'), new.once, new.id) end
end
local function remove(row)
    reindex(row, nil)
    redis.call('UNLINK', key(row.id))
end
local function free_expired(most)
    local ids = redis.call('ZRANGEBYSCORE', set('keep_until'), '-inf', ARGV[2], 'LIMIT', 0, most)
    for _, id in ipairs(ids) do remove(stored(id) or {id = id, position = '', keep_until = 0}) end
    return #ids
end
local function fields(id) return redis.call('HMGET', key(id), 'columns', 'due', 'body') end
"""

GET = f"{_ROWS} return live(ARGV[3]) and fields(ARGV[3])"

PRUNE = f"{_ROWS} return free_expired(256)"

WRITE_ROWS = f"""{_ROWS}
local function accepts(row, old, spared)
    if (old and old.version or 0) ~= row.version - 1 then return false end
    local holder = row.once and live(redis.call('HGET', set('once'), row.once))
    if holder and holder.id ~= row.id then return false end
    if row.match and spared ~= '' then
        spared = cjson.decode(spared)
        for _, position in ipairs(redis.call('ZRANGE', set('match:' .. row.match), 0, -1)) do
            local other = live(string.sub(position, 17))
            if other and blocks(other) and not spared[other.id] then return false end
        end
    end
    return true
end
local function write_rows(first)
    local accepted = {{}}
    for at = first, #ARGV, 4 do
        local row = parse(ARGV[at], ARGV[at + 1])
        local old = live(row.id)
        local fits = accepts(row, old, ARGV[at + 3])
        if fits then
            local expired = not old and stored(row.id)
            -- A full Redis refuses a script only at its first write, and only if that one takes memory.
            redis.call('HSET', key(row.id), 'columns', ARGV[at], 'due', ARGV[at + 1], 'body', ARGV[at + 2])
            if expired then reindex(expired, nil) end
            reindex(old, row)
        end
        accepted[#accepted + 1] = fits and 1 or 0
    end
    return accepted
end
"""

WRITE = f"""{WRITE_ROWS} {EPOCH_STATE}
local epoch = read_epoch(ARGV[3], ARGV[4])
free_expired(8 + #ARGV) -- First, so that a full Redis recovers as rows expire.
local accepted = write_rows(5)
return {{count_write(epoch), accepted}}
"""

RENEW = f"""{_ROWS}
local renewed = {{}}
for at = 4, #ARGV, 2 do
    local row = live(ARGV[at])
    local same = row and row.version == tonumber(ARGV[at + 1])
    if same then
        redis.call('HSET', key(row.id), 'due', ARGV[3])
        redis.call('ZADD', set('due'), ARGV[3], row.id)
        redis.call('ZADD', set('with:due'), 0, row.position)
    end
    renewed[#renewed + 1] = same and 1 or 0
end
return renewed
"""

# `select` returns the rows that fit a query. To avoid blocking Redis, it stops after about a thousand index
# entries, and then also returns the position to go on from.
_SELECT = f"""{_ROWS}
local query = cjson.decode(ARGV[3])
local limit = query.limit or math.huge
local by, by_column = query.due_by or query.notify_by, query.due_by and 'due' or 'notify_at'
local function is_any(name) return query[name] == '{ANY}' and (name == 'status' or name == 'approval') end
local function fits(row)
    for _, name in ipairs({{'tenant', 'match', 'once', unpack(filters)}}) do
        if query[name] and row[name] ~= query[name] and not (row[name] and is_any(name)) then return false end
    end
    if query.match and not blocks(row) then return false end
    if query.due_by and not (row.due and row.due <= query.due_by) then return false end
    return not query.notify_by or (row.notify_at and row.notify_at <= query.notify_by)
end
-- Lua's own < follows the server's locale.
local function precedes(a, b)
    for at = 1, math.min(#a, #b) do
        if a:byte(at) ~= b:byte(at) then return a:byte(at) < b:byte(at) end
    end
    return #a < #b
end
local function select_among(ids)
    local rows = {{}}
    for _, id in ipairs(ids) do
        local row = live(id)
        if row and fits(row) and (query.low == '-' or not precedes(row.position, query.low:sub(2)))
            and (query.high == '+' or precedes(row.position, query.high:sub(2))) then
            rows[#rows + 1] = row
        end
    end
    table.sort(rows, function(a, b)
        if query.newest_first then a, b = b, a end
        if a.created ~= b.created then return a.created < b.created end
        return precedes(a.id, b.id)
    end)
    while #rows > limit do rows[#rows] = nil end
    return rows
end
local function smallest_index()
    if query.match then return set('match:' .. query.match) end
    if by then return set('with:' .. by_column) end
    local best = index(query.tenant, query.approval and 'approvals' or 'all')
    for _, name in ipairs(filters) do
        if query[name] and not is_any(name) then
            local other = index(query.tenant, name .. ':' .. query[name])
            if redis.call('ZCARD', other) < redis.call('ZCARD', best) then best = other end
        end
    end
    return best
end
local function select()
    if query.once then return select_among({{redis.call('HGET', set('once'), query.once) or nil}}) end
    if by and redis.call('ZCOUNT', set(by_column), '-inf', by) <= {MOST_SORTED} then
        return select_among(redis.call('ZRANGEBYSCORE', set(by_column), '-inf', by))
    end
    local rows, name, command, from, to = {{}}, smallest_index(), 'ZRANGEBYLEX', query.low, query.high
    if query.newest_first then command, from, to = 'ZREVRANGEBYLEX', to, from end
    for _ = 1, 16 do
        local positions = redis.call(command, name, from, to, 'LIMIT', 0, 64)
        for _, position in ipairs(positions) do
            if #rows >= limit then return rows end
            local row = live(string.sub(position, 17))
            if row and fits(row) then rows[#rows + 1] = row end
        end
        if #positions < 64 or #rows >= limit then return rows end
        from = '(' .. positions[64]
    end
    return rows, from
end
local rows, rest = select()
"""

FIND = f"""{_SELECT}
for at, row in ipairs(rows) do rows[at] = fields(row.id) end
return {{rows, rest or ''}}
"""

DELETE = f"""{_SELECT}
local gone = {{}}
for _, row in ipairs(rows) do
    if row.keep_until and (row.pinned_until or 0) <= now then
        remove(row)
        gone[#gone + 1] = 1
    end
end
return {{gone, rest or ''}}
"""
