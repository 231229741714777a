"""The tables and functions of a `PostgresStore`. In all of its SQL, `@.` stands for the schema."""

from toolrail.stores._base import FORMAT_VERSION

# Times are doubles because a timestamp would round them, and the body is text because jsonb refuses \u0000.
# The `history` view converts both.
_CALLS = r"""
CREATE TABLE @.calls (
    id text COLLATE "C" PRIMARY KEY,
    version bigint NOT NULL,
    created float8 NOT NULL,
    tool text COLLATE "C" NOT NULL,
    body text NOT NULL,
    tenant text COLLATE "C",
    user_id text COLLATE "C",
    run_id text COLLATE "C",
    status text COLLATE "C",
    approval text COLLATE "C",
    match text COLLATE "C",
    overlapping boolean NOT NULL,
    once text COLLATE "C",
    due float8,
    notify_at float8,
    keep_until float8,
    pinned_until float8
);
CREATE INDEX ON @.calls (to_timestamp(created), created, id);
CREATE INDEX ON @.calls (tool, created, id);
CREATE INDEX ON @.calls (tenant, created, id) WHERE tenant IS NOT NULL;
CREATE INDEX ON @.calls (user_id, created, id) WHERE user_id IS NOT NULL;
CREATE INDEX ON @.calls (run_id, created, id) WHERE run_id IS NOT NULL;
CREATE INDEX ON @.calls (status, created, id) WHERE status IS NOT NULL;
CREATE INDEX ON @.calls (approval, created, id) WHERE approval IS NOT NULL;
CREATE INDEX ON @.calls (created, id) WHERE approval IS NOT NULL;
CREATE INDEX ON @.calls (match) WHERE match IS NOT NULL;
CREATE INDEX ON @.calls (once) WHERE once IS NOT NULL;
CREATE INDEX ON @.calls (due) WHERE due IS NOT NULL;
CREATE INDEX ON @.calls (notify_at) WHERE notify_at IS NOT NULL;
CREATE INDEX ON @.calls (keep_until) WHERE keep_until IS NOT NULL;

-- Replaces NUL and lone surrogates. Escaped backslashes go first, so that the rest all start an escape.
CREATE FUNCTION @.readable(body text) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
    SELECT regexp_replace(
        replace(body, E'\\\\', E'\\u005c'),
        E'\\\\u0000|\\\\ud[89ab]..(?!\\\\ud[c-f])|(?<!\\\\ud[89ab]..)\\\\ud[c-f]..', E'\\\\ufffd', 'gi'
    )::jsonb
$$;

CREATE VIEW @.history AS
    SELECT id, to_timestamp(created) AS created_at, tool, status, approval, tenant, user_id, run_id,
        @.readable(body) AS record
    FROM @.calls
    WHERE status IS NOT NULL AND (keep_until IS NULL OR keep_until > @.clock());

-- The caller has locked each id, `once` and checked `match`. A plan is kept for the session, so it must not
-- rely on the table being as small as it was at first.
CREATE FUNCTION @.write_calls(writes json, now float8) RETURNS SETOF boolean LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    w record;
BEGIN
    FOR w IN SELECT * FROM json_to_recordset(writes) AS (
        id text, version bigint, created float8, tool text, body text, tenant text, "user" text, run_id text,
        status text, approval text, match text, "overlaps" boolean, once text, due float8, notify_at float8,
        keep_until float8, pinned_until float8, check_match boolean, ignore text[]
    ) LOOP
        IF w.once IS NOT NULL THEN
            PERFORM FROM @.calls
            WHERE once = w.once AND id <> w.id AND (keep_until IS NULL OR keep_until > now) LIMIT 1;
            IF FOUND THEN RETURN NEXT false; CONTINUE; END IF;
        END IF;
        IF w.check_match THEN
            PERFORM FROM @.calls
            WHERE match = w.match AND (NOT overlapping OR due <= now)
                AND (keep_until IS NULL OR keep_until > now)
                AND id <> w.id AND (id = ANY (w.ignore)) IS NOT TRUE
            LIMIT 1;
            IF FOUND THEN RETURN NEXT false; CONTINUE; END IF;
        END IF;
        IF w.version = 1 THEN
            LOOP
                INSERT INTO @.calls VALUES (
                    w.id, 1, w.created, w.tool, w.body, w.tenant, w."user", w.run_id, w.status, w.approval,
                    w.match, w."overlaps", w.once, w.due, w.notify_at, w.keep_until, w.pinned_until
                ) ON CONFLICT (id) DO NOTHING;
                EXIT WHEN FOUND;
                PERFORM FROM @.calls WHERE id = w.id AND (keep_until IS NULL OR keep_until > now);
                IF FOUND THEN FOUND := false; EXIT; END IF;
                DELETE FROM @.calls WHERE id = w.id;
            END LOOP;
        ELSE
            UPDATE @.calls SET
                version = w.version, body = w.body, tenant = w.tenant, status = w.status,
                approval = w.approval, match = w.match, overlapping = w."overlaps", once = w.once,
                due = w.due, notify_at = w.notify_at, keep_until = w.keep_until, pinned_until = w.pinned_until
            WHERE id = w.id AND version = w.version - 1 AND (keep_until IS NULL OR keep_until > now);
        END IF;
        RETURN NEXT FOUND;
    END LOOP;
END $$;
"""

# A key may be too long for an index, so rows are found by its SHA-256 digest.
_ENTRIES = """
CREATE TABLE @.entries (
    digest bytea PRIMARY KEY, key bytea NOT NULL, value bytea NOT NULL, expires float8 NOT NULL
);
CREATE INDEX ON @.entries (substr(key, 1, 200));
CREATE INDEX ON @.entries (expires);
"""

_SETS = """
CREATE TABLE @.sets (digest bytea PRIMARY KEY, size bigint NOT NULL, expires float8 NOT NULL);
CREATE INDEX ON @.sets (expires);
CREATE TABLE @.members (
    digest bytea REFERENCES @.sets ON DELETE CASCADE, member bytea, PRIMARY KEY (digest, member)
);

CREATE FUNCTION @.add_members(name bytea, texts bytea[], most bigint, ttl float8) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    held bigint;
    added bigint;
BEGIN
    DELETE FROM @.sets WHERE digest = name AND expires <= @.clock();
    INSERT INTO @.sets VALUES (name, 0, @.clock() + ttl)
    ON CONFLICT (digest) DO UPDATE SET expires = excluded.expires RETURNING size INTO held;
    INSERT INTO @.members
        SELECT name, wanted FROM unnest(texts) AS wanted
        WHERE NOT EXISTS (SELECT FROM @.members WHERE digest = name AND member = wanted OFFSET 0)
        LIMIT greatest(most - held, 0);
    GET DIAGNOSTICS added = ROW_COUNT;
    UPDATE @.sets SET size = held + added WHERE digest = name AND added > 0;
END $$;
"""

_COUNTERS = """
CREATE TABLE @.counters (digest bytea PRIMARY KEY, total numeric NOT NULL, expires float8 NOT NULL);
CREATE INDEX ON @.counters (expires);
-- The charges within each sliding counter's window.
CREATE TABLE @.charges (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    digest bytea NOT NULL REFERENCES @.counters ON DELETE CASCADE,
    at float8 NOT NULL,
    amount numeric NOT NULL
);
CREATE INDEX ON @.charges (digest, at);

CREATE FUNCTION @.charge(wanted json) RETURNS integer LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    now float8 := @.clock();
    place integer := 0;
    used numeric;
    c record;
BEGIN
    FOR c IN SELECT * FROM json_to_recordset(wanted)
        AS (digest bytea, amount numeric, most numeric, span float8, ttl float8)
    LOOP
        INSERT INTO @.counters AS old VALUES (c.digest, 0, 0)
        ON CONFLICT (digest) DO UPDATE
            SET total = CASE WHEN c.span IS NULL AND old.expires <= now THEN 0 ELSE old.total END
        RETURNING total INTO used;
        IF c.span IS NOT NULL THEN
            WITH aged AS (
                DELETE FROM @.charges WHERE digest = c.digest AND at <= now - c.span RETURNING amount
            ) SELECT used - coalesce(sum(amount), 0) INTO used FROM aged;
            INSERT INTO @.charges (digest, at, amount) VALUES (c.digest, now, c.amount);
        END IF;
        IF used + c.amount > c.most THEN RAISE raise_exception; END IF;
        UPDATE @.counters SET total = used + c.amount, expires = now + c.ttl WHERE digest = c.digest;
        place := place + 1;
    END LOOP;
    RETURN NULL;
EXCEPTION WHEN raise_exception THEN  -- This undoes the charges before it.
    RETURN place;
END $$;
"""

_CACHE = """
CREATE TABLE @.cache (digest bytea PRIMARY KEY, expires float8 NOT NULL, value bytea NOT NULL);
CREATE INDEX ON @.cache (expires);
CREATE TABLE @.cache_size (id boolean PRIMARY KEY, entries bigint NOT NULL, bytes bigint NOT NULL);
INSERT INTO @.cache_size VALUES (true, 0, 0);

-- Replaces an entry, or only deletes it if `content` is null. Counts the others that expired or made room.
CREATE FUNCTION @.write_cache(name bytea, content bytea, ttl float8, most_entries bigint, most_bytes bigint)
RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    held record;
    freed bigint;
    gone bigint := 0;
BEGIN
    SELECT entries, bytes INTO held FROM @.cache_size WHERE id FOR UPDATE;
    DELETE FROM @.cache WHERE digest = name RETURNING length(value) INTO freed;
    held.entries := held.entries - FOUND::int + (content IS NOT NULL)::int;
    held.bytes := held.bytes - coalesce(freed, 0) + coalesce(length(content), 0);
    LOOP
        DELETE FROM @.cache WHERE digest = (SELECT digest FROM @.cache ORDER BY expires LIMIT 1)
            AND (expires <= @.clock() OR held.entries > most_entries OR held.bytes > most_bytes)
        RETURNING length(value) INTO freed;
        EXIT WHEN NOT FOUND;
        held.entries := held.entries - 1;
        held.bytes := held.bytes - freed;
        gone := gone + 1;
    END LOOP;
    PERFORM FROM @.cache ORDER BY expires LIMIT 1;
    IF NOT FOUND THEN  -- Someone may have emptied the table by hand.
        held.entries := (content IS NOT NULL)::int;
        held.bytes := coalesce(length(content), 0);
    END IF;
    INSERT INTO @.cache SELECT name, @.clock() + ttl, content WHERE content IS NOT NULL;
    UPDATE @.cache_size SET entries = held.entries, bytes = held.bytes WHERE id;
    RETURN gone;
END $$;
"""

_COMMON = f"""
CREATE TABLE @.store_format (version integer PRIMARY KEY);
INSERT INTO @.store_format VALUES ({FORMAT_VERSION});

CREATE FUNCTION @.clock() RETURNS float8 LANGUAGE sql STABLE AS $$
    SELECT date_part('epoch', statement_timestamp())
$$;

-- Starts each transaction. Writers take all their locks here, in ascending order, so they cannot deadlock.
-- Null `keys` lock the whole store. The lock timeout keeps sessions that were given up on from piling up.
CREATE FUNCTION @.enter(timeout text, durable boolean, store integer, keys integer[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    key integer;
    unused text;
BEGIN
    unused := set_config('lock_timeout', timeout, true);
    IF durable = (current_setting('synchronous_commit') = 'off') THEN
        unused := set_config('synchronous_commit', durable::text, true);
    END IF;
    IF keys IS NULL THEN
        unused := pg_advisory_xact_lock(store, -1);
    ELSIF keys <> '{{}}' THEN
        unused := pg_advisory_xact_lock_shared(store, -1);
        FOREACH key IN ARRAY keys LOOP
            unused := pg_advisory_xact_lock(store, key);
        END LOOP;
    END IF;
END $$;
"""


def _expired(table: str, condition: str) -> str:
    rows = f"SELECT ctid FROM @.{table} WHERE {condition} LIMIT most FOR UPDATE SKIP LOCKED"
    return f"""
    DELETE FROM @.{table} WHERE ctid = ANY (ARRAY({rows}));
    GET DIAGNOSTICS gone = ROW_COUNT;
    total := total + gone;"""


_SWEEP = f"""
-- Never waits for a lock, so it can end any writer's transaction.
CREATE FUNCTION @.sweep(now float8, most integer) RETURNS bigint LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    gone bigint;
    total bigint := 0;
BEGIN{_expired("calls", "keep_until <= now")}
{"".join(_expired(table, "expires <= @.clock()") for table in ("entries", "sets", "counters"))}
    RETURN total;
END $$;
"""

EXISTS = "EXISTS (SELECT FROM pg_tables WHERE schemaname = {name} AND tablename = 'store_format')"


def schema_sql(schema: str) -> str:
    """One statement that creates whatever is missing. `schema` must be safe to quote."""
    name = f"'{schema}'"
    return f"""DO $layout$ BEGIN
        IF {EXISTS.format(name=name)} THEN RETURN; END IF;
        -- IF NOT EXISTS would need the right to create schemas even when this one was made for us.
        IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = {name}) THEN CREATE SCHEMA "{schema}"; END IF;
        {_COMMON}{_CALLS}{_ENTRIES}{_SETS}{_COUNTERS}{_CACHE}{_SWEEP}
    END $layout$"""
