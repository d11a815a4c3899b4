BEGIN TRANSACTION;
CREATE TABLE dropped (name TEXT PRIMARY KEY, count INTEGER NOT NULL);
INSERT INTO "dropped" VALUES('unwritten',0);
INSERT INTO "dropped" VALUES('records',0);
INSERT INTO "dropped" VALUES('reports',0);
INSERT INTO "dropped" VALUES('readings',0);
CREATE TABLE readings (
        node TEXT NOT NULL, unix_s REAL NOT NULL,
        hottest_c REAL, utilisation_percent REAL, tx_bytes_per_s REAL, recent_errors REAL
    );
CREATE TABLE records (
        kind TEXT NOT NULL, key TEXT NOT NULL, node TEXT NOT NULL, unix_s REAL NOT NULL,
        final INTEGER NOT NULL, json TEXT NOT NULL, PRIMARY KEY (node, kind, key)
    );
INSERT INTO "records" VALUES('fault','7569b7f4f540 2027-01-02T05:23:34.706Z','a',1.79886741472531890874e+09,0,'{"node": "a", "id": "7569b7f4f540", "device": "0000:18:00.0", "code": "xid-92", "severity": "warning", "summary": "Xid 92, many single-bit memory errors", "first_seen": "2027-01-02T05:23:34.706Z", "cleared": null, "evidence": ["NVRM: Xid (PCI:0000:18:00): 92, pid=4242, name=python3, details"], "simulated": false}');
INSERT INTO "records" VALUES('incident','bacdceeb1ba3 2027-01-02T05:23:35.182Z','',1.79886742722698545456e+09,0,'{"id": "bacdceeb1ba3", "subject": "a", "code": "xid-79", "severity": "critical", "summary": "a/0000:28:00.0: Xid 79, fell off the bus; also node-lost", "node_count": 1, "jobs": [], "since": "2027-01-02T05:23:35.182Z", "simulated": false, "cleared": null}');
INSERT INTO "records" VALUES('incident','bacdceeb1ba3 2027-01-02T05:23:35.182Z','a',1.79886742722701430327e+09,0,'{"id": "bacdceeb1ba3", "subject": "a", "code": "xid-79", "severity": "critical", "summary": "a/0000:28:00.0: Xid 79, fell off the bus; also node-lost", "node_count": 1, "jobs": [], "since": "2027-01-02T05:23:35.182Z", "simulated": false, "cleared": null}');
INSERT INTO "records" VALUES('fault','f3af8d5309e1 2027-01-02T05:23:35.192Z','a',1.79886741519562053676e+09,0,'{"node": "a", "id": "f3af8d5309e1", "device": "0000:28:00.0", "code": "xid-79", "severity": "critical", "summary": "Xid 79, fell off the bus", "first_seen": "2027-01-02T05:23:35.192Z", "cleared": null, "evidence": ["NVRM: Xid (PCI:0000:28:00): 79, pid=4242, name=python3, details"], "simulated": false}');
INSERT INTO "records" VALUES('fault','c582f51bc9be 2027-01-02T05:23:37.210Z','a',1.79886741721668124197e+09,0,'{"node": "a", "id": "c582f51bc9be", "device": "", "code": "node-lost", "severity": "warning", "summary": "The node has stopped reporting", "first_seen": "2027-01-02T05:23:37.210Z", "cleared": null, "evidence": ["the broker lost its connection to the agent"], "simulated": false}');
CREATE TABLE reports (id TEXT PRIMARY KEY, unix_s REAL NOT NULL, json BLOB NOT NULL);
CREATE INDEX records_by_time ON records (kind, unix_s);
CREATE INDEX readings_by_node ON readings (node, unix_s);
COMMIT;
PRAGMA user_version = 1;
