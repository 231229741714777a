"""The Lua that makes each operation of `RedisStore` atomic, and one round trip."""

CLOCK = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function whole(number) return string.format('%.0f', number) end
"""

# KEYS[1] holds the epoch as JSON. A client gives the label and the count of writes that it last saw, and
# fewer writes than that mean that some were lost.
EPOCH_STATE = """
local function read_epoch(seen_label, seen_writes)
    local epoch = cjson.decode(redis.call('GET', KEYS[1]) or '{"label": "", "writes": 0}')
    if epoch.label == seen_label and epoch.writes < tonumber(seen_writes) then epoch.label = '' end
    return epoch
end
local function count_write(epoch)
    epoch.writes = epoch.writes + 1
    redis.call('SET', KEYS[1], cjson.encode(epoch))
    return {epoch.label, epoch.writes}
end
"""

EPOCH = f"""{EPOCH_STATE}
local epoch = read_epoch(ARGV[1], ARGV[2])
local server, durable, fresh = ARGV[3], ARGV[4] == '1', ARGV[5]
if epoch.label == '' or (server ~= epoch.server and not (durable and epoch.durable)) then
    epoch.label = fresh
elseif server == epoch.server then
    durable = durable and epoch.durable
end
epoch.server, epoch.durable = server, durable
return count_write(epoch)
"""

# An absent text is sent as '', and any other with '=' before it.
SWAP = f"""{EPOCH_STATE}
local epoch = read_epoch(ARGV[1], ARGV[2])
local old, new, ttl = ARGV[3], ARGV[4], ARGV[5]
local text = redis.call('GET', KEYS[2])
if (text and '=' .. text or '') ~= old then return false end
if new == '' then
    redis.call('DEL', KEYS[2])
else
    redis.call('SET', KEYS[2], string.sub(new, 2))
    if ttl ~= '' then redis.call('PEXPIRE', KEYS[2], ttl) end
end
return count_write(epoch)
"""

ADD_MEMBERS = """
local room = ARGV[1] - redis.call('SCARD', KEYS[1])
for at = 3, #ARGV do
    if room <= 0 then break end
    room = room - redis.call('SADD', KEYS[1], ARGV[at])
end
redis.call('PEXPIRE', KEYS[1], ARGV[2])
"""

# SMISMEMBER would need Redis 6.2.
HAS_MEMBERS = """
local held = {}
for at, member in ipairs(ARGV) do held[at] = redis.call('SISMEMBER', KEYS[1], member) end
return held
"""

# A counter is a hash with a `total`. A sliding one also queues its charges, in fields `first` + 1 to `last`.
# ARGV holds four values for each key: the amount, the highest total that leaves room, the window, the ttl.
# Lua's numbers are floats, so amounts stay text and Redis does the sums.
CHARGE = f"""{CLOCK}
local function exceeds(total, room)
    if tonumber(total) ~= tonumber(room) then return tonumber(total) > tonumber(room) end
    if #total ~= #room then return #total > #room end
    return total > room
end
local function negated(amount)
    if amount == '0' then return amount end
    return string.match(amount, '^-(.*)') or '-' .. amount
end
local function slide(key, start)
    local field = whole((redis.call('HGET', key, 'first') or 0) + 1)
    while true do
        local at, amount = string.match(redis.call('HGET', key, field) or '', '(.+) (.+)')
        if not at or tonumber(at) >= start then return end
        redis.call('HDEL', key, field)
        redis.call('HINCRBY', key, 'total', negated(amount))
        field = whole(redis.call('HINCRBY', key, 'first', 1) + 1)
    end
end
for index, key in ipairs(KEYS) do
    local room, window = ARGV[index * 4 - 2], ARGV[index * 4 - 1]
    if window ~= '' then slide(key, now - window) end
    if exceeds(redis.call('HGET', key, 'total') or '0', room) then return index - 1 end
end
for index, key in ipairs(KEYS) do
    local amount, window, ttl = ARGV[index * 4 - 3], ARGV[index * 4 - 1], ARGV[index * 4]
    redis.call('HINCRBY', key, 'total', amount)
    if window ~= '' then
        redis.call('HSET', key, whole(redis.call('HINCRBY', key, 'last', 1)), whole(now) .. ' ' .. amount)
    end
    if ttl == '' then redis.call('PERSIST', key) else redis.call('PEXPIRE', key, ttl) end
end
return false
"""

# The cache is a hash of texts, whose field `bytes` is their size, and a sorted set of when each expires.
_CACHE = f"""{CLOCK}
local texts, expiry = KEYS[1], KEYS[2]
local function drop(field)
    local size = redis.call('HSTRLEN', texts, field)
    redis.call('ZREM', expiry, field)
    redis.call('HDEL', texts, field)
    if size > 0 then redis.call('HINCRBY', texts, 'bytes', whole(-size)) end
end
local function drop_expired()
    local expired = redis.call('ZRANGEBYSCORE', expiry, '-inf', whole(now), 'LIMIT', 0, 256)
    for _, field in ipairs(expired) do drop(field) end
    return #expired
end
"""

READ_CACHE = f"""{_CACHE}
if (tonumber(redis.call('ZSCORE', expiry, ARGV[1])) or 0) <= now then return false end
return redis.call('HGET', texts, ARGV[1])
"""

WRITE_CACHE = f"""{_CACHE}
local field, text, ttl, most_entries, most_bytes = ARGV[1], ARGV[2], ARGV[3], ARGV[4] + 0, ARGV[5] + 0
if redis.call('EXISTS', texts, expiry) == 1 then redis.call('UNLINK', texts, expiry) end
drop(field)
drop_expired()
if #text > most_bytes then return end
while redis.call('ZCARD', expiry) >= most_entries
    or (redis.call('HGET', texts, 'bytes') or 0) + #text > most_bytes do
    local soonest = redis.call('ZRANGE', expiry, 0, 0)[1]
    if not soonest then return end
    drop(soonest)
end
redis.call('HSET', texts, field, text)
redis.call('HINCRBY', texts, 'bytes', #text)
redis.call('ZADD', expiry, whole(now + ttl), field)
local last = whole(redis.call('ZRANGE', expiry, -1, -1, 'WITHSCORES')[2] + 0)
redis.call('PEXPIREAT', texts, last)
redis.call('PEXPIREAT', expiry, last)
"""

PRUNE_CACHE = f"{_CACHE} return drop_expired()"
