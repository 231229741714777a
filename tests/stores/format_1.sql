-- A dump of a store of format 1. Never regenerate it: it stands for the files that users already have.
PRAGMA application_id = 1414676812;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE cache (key BLOB PRIMARY KEY, expires REAL NOT NULL, text BLOB NOT NULL);
INSERT INTO "cache" VALUES(X'6B',1.17987973697790927887e+10,X'636163686564');
CREATE TABLE cache_size (entries INTEGER NOT NULL, bytes INTEGER NOT NULL);
INSERT INTO "cache_size" VALUES(1,6);
CREATE TABLE charges (
        counter INTEGER NOT NULL REFERENCES counters ON DELETE CASCADE,
        at REAL NOT NULL, amount INTEGER NOT NULL);
INSERT INTO "charges" VALUES(2,1.79879736977935791018e+09,2);
CREATE TABLE counters (
        id INTEGER PRIMARY KEY, key BLOB NOT NULL, sliding INTEGER NOT NULL,
        total INTEGER NOT NULL, expires REAL NOT NULL, UNIQUE (key, sliding));
INSERT INTO "counters" VALUES(1,X'6B',0,2,9e999);
INSERT INTO "counters" VALUES(2,X'6B',1,2,1.17987973697793579097e+10);
CREATE TABLE records (key BLOB PRIMARY KEY, text BLOB NOT NULL, expires REAL NOT NULL);
INSERT INTO "records" VALUES(X'6B',X'7265636F7264',9e999);
CREATE INDEX records_expiry ON records (expires);
CREATE INDEX counters_expiry ON counters (expires);
CREATE INDEX charges_age ON charges (counter, at, amount);
CREATE INDEX cache_expiry ON cache (expires);
CREATE TRIGGER cache_grew AFTER INSERT ON cache BEGIN
        UPDATE cache_size SET entries = entries + 1, bytes = bytes + length(new.text); END;
CREATE TRIGGER cache_shrank AFTER DELETE ON cache BEGIN
        UPDATE cache_size SET entries = entries - 1, bytes = bytes - length(old.text); END;
COMMIT;
