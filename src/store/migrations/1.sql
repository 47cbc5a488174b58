-- Format 1. Words in braces are filled in for each database. Times are milliseconds since 1970.
-- Large columns come last, so that SQLite reads the others without them.

CREATE VIEW clock AS SELECT {now} AS now;

CREATE TABLE handoff_format (
    format {int} NOT NULL,
    -- A release that knows this format may open the store; oldest_release is the first that did.
    oldest_format {int} NOT NULL,
    oldest_release {text} NOT NULL
){strict};

CREATE TABLE processes (
    id {int} PRIMARY KEY,
    expires {int} NOT NULL
){strict};

-- A tenant's count is spread over several rows, so that its sessions seldom wait for each other.
CREATE TABLE tenant_bytes (
    tenant {text} NOT NULL,
    shard {int} NOT NULL,
    bytes {int} NOT NULL,
    PRIMARY KEY (tenant, shard)
){clustered};

CREATE TABLE sessions (
    key {unique_key},
    tenant {text} NOT NULL,
    id {text} NOT NULL,
    used {int} NOT NULL,
    bytes {int} NOT NULL,
    UNIQUE (tenant, id)
){strict};
CREATE INDEX sessions_by_use ON sessions (used);

-- Sessions that are gone, and whose other rows wait to be removed.
CREATE TABLE deleted_sessions (key {int} PRIMARY KEY){strict};

CREATE TABLE collections (
    session {int} PRIMARY KEY,
    id {text} NOT NULL,
    expires {int} NOT NULL,
    bytes {int} NOT NULL,
    spent {int} NOT NULL,
    spent_digest {text} NOT NULL,
    spent_result {bytes} NOT NULL,
    payload {bytes} NOT NULL
){strict};
CREATE INDEX collections_by_expiry ON collections (expires);

CREATE TABLE agents (
    session {int} NOT NULL,
    name {text} NOT NULL,
    bytes {int} NOT NULL,
    description {text} NOT NULL,
    payload {bytes} NOT NULL,
    PRIMARY KEY (session, name)
){strict};

CREATE TABLE files (
    session {int} NOT NULL,
    number {int} NOT NULL,
    name {text} NOT NULL,
    media_type {text} NOT NULL,
    size {int} NOT NULL,
    attached_to {int},
    PRIMARY KEY (session, name)
){strict};

CREATE TABLE chunks (
    key {key},
    session {int} NOT NULL,
    file {int} NOT NULL,
    part {int} NOT NULL,
    data {bytes} NOT NULL,
    UNIQUE (session, file, part)
){strict};

CREATE TABLE blobs (
    digest {text} PRIMARY KEY,
    data {bytes} NOT NULL
){strict};

CREATE TABLE blob_uses (
    session {int} NOT NULL,
    digest {text} NOT NULL,
    PRIMARY KEY (session, digest)
){clustered};
CREATE INDEX blob_uses_by_digest ON blob_uses (digest);

CREATE TABLE runs (
    key {unique_key},
    session {int} NOT NULL,
    id {text} NOT NULL,
    request_digest {text} NOT NULL,
    -- 0 running, 1 suspended, 2 completed, 3 failed, 4 cancelled, 5 budget exceeded
    state {int} NOT NULL DEFAULT 0,
    detached {int} NOT NULL,
    holder {int},
    epoch {int} NOT NULL DEFAULT 0,
    -- Tells apart two attempts to take the same epoch.
    attempt {int} NOT NULL,
    adoptions {int} NOT NULL DEFAULT 0,
    -- The journal's last row at the latest claim.
    claimed_at {int} NOT NULL DEFAULT 0,
    started {int} NOT NULL,
    finished {int},
    -- 0 the journal is kept, 1 it is being removed, 2 it is gone
    expired {int} NOT NULL DEFAULT 0,
    -- What the tenant is charged for besides the message: the journal and request, and the outcome.
    journal_bytes {int} NOT NULL,
    outcome_bytes {int} NOT NULL DEFAULT 0,
    message_bytes {int} NOT NULL,
    -- What it adds to the conversation.
    turn_bytes {int} NOT NULL DEFAULT 0,
    message {text} NOT NULL,
    output {text} NOT NULL DEFAULT '',
    -- JSON: the failure and the usage.
    details {text} NOT NULL DEFAULT '',
    request {bytes} NOT NULL,
    UNIQUE (session, id)
){strict};
CREATE INDEX runs_by_session ON runs (session, key);
CREATE INDEX runs_as_turns ON runs (session, key, turn_bytes) WHERE turn_bytes > 0;
CREATE INDEX runs_to_adopt ON runs (key) WHERE state = 0 AND detached = 1;
CREATE INDEX runs_to_expire ON runs (finished) WHERE finished IS NOT NULL AND expired < 2;

CREATE TABLE journal (
    key {key},
    run {int} NOT NULL,
    last_sequence {int} NOT NULL,
    progress {int} NOT NULL,
    records {bytes} NOT NULL
){strict};
CREATE INDEX journal_by_run ON journal (run, key);

CREATE TABLE inbox (
    key {key},
    run {int} NOT NULL,
    message {bytes} NOT NULL
){strict};
CREATE INDEX inbox_by_run ON inbox (run);
