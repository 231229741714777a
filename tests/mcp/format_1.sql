PRAGMA application_id = 1414676812;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE cache (key BLOB PRIMARY KEY, expires REAL NOT NULL, text BLOB NOT NULL);
CREATE TABLE cache_size (entries INTEGER NOT NULL, bytes INTEGER NOT NULL);
INSERT INTO "cache_size" VALUES(0,0);
CREATE TABLE charges (
        counter INTEGER NOT NULL REFERENCES counters ON DELETE CASCADE,
        at REAL NOT NULL, amount INTEGER NOT NULL);
CREATE TABLE counters (
        id INTEGER PRIMARY KEY, key BLOB NOT NULL, sliding INTEGER NOT NULL,
        total INTEGER NOT NULL, expires REAL NOT NULL, UNIQUE (key, sliding));
CREATE TABLE records (key BLOB PRIMARY KEY, text BLOB NOT NULL, expires REAL NOT NULL);
INSERT INTO "records" VALUES(CAST('approval:deaf07e6722542f7fa525799' AS BLOB),CAST('{"version": 1, "id": "deaf07e6722542f7fa525799", "tool": "refund", "arguments": {"amount": 5}, "user": "ann", "tenant": "acme", "run_id": "mcp:07fad54f7446269afc481e306a48f046:ann", "preview": null, "status": "pending", "reason": null, "decided_by": null, "edits": null, "created": 1798881523.8161154, "expires": 4798881523.816115, "request": {"arguments": {"amount": 5}, "positional": [], "id": null, "faithful": true}, "caller": "3be5d0456d25fd1043c43b5bf710591e957cfe2a4b4cbcdba97edf40fdf2562f", "state": {}, "digests": {"amount": "1ae3592f8248c3f879b56afe3f2ce6aad45ba898434796d35c565684397fb3e6"}, "epoch": "", "granted": false, "automatic": false, "waits_for": null, "checkpoint": null, "delivered": false, "runs": 0, "result": null}' AS BLOB),4.80147352381615352646e+09);
INSERT INTO "records" VALUES(CAST('open:6518acf50d980e1cff1d6afc33c2c64f6af50370feb1f18615b1ca194cee8ee6' AS BLOB),CAST('deaf07e6722542f7fa525799' AS BLOB),4.80147352381614589671e+09);
CREATE INDEX records_expiry ON records (expires);
CREATE INDEX counters_expiry ON counters (expires);
CREATE INDEX charges_age ON charges (counter, at, amount);
CREATE INDEX cache_expiry ON cache (expires);
CREATE TRIGGER cache_grew AFTER INSERT ON cache BEGIN
        UPDATE cache_size SET entries = entries + 1, bytes = bytes + length(new.text); END;
CREATE TRIGGER cache_shrank AFTER DELETE ON cache BEGIN
        UPDATE cache_size SET entries = entries - 1, bytes = bytes - length(old.text); END;
COMMIT;
