-- Values that are too long to write in one short transaction. A column long_x names the value of a row whose x is empty.
CREATE TABLE long_values (
    key {unique_key},
    size {int} NOT NULL,
    -- 0 while no row names it.
    session {int} NOT NULL DEFAULT 0,
    -- The run with whose journal it expires, or 0 if it lasts as long as its session.
    run {int} NOT NULL DEFAULT 0,
    -- When it may be removed, if no row names it by then.
    expires {int} NOT NULL
){strict};
CREATE INDEX long_values_by_session ON long_values (session);
CREATE INDEX long_values_by_run ON long_values (run);

CREATE TABLE long_parts (
    key {key},
    value {int} NOT NULL,
    part {int} NOT NULL,
    data {bytes} NOT NULL,
    UNIQUE (value, part)
){strict};

ALTER TABLE runs ADD COLUMN long_message {int};
ALTER TABLE runs ADD COLUMN long_output {int};
ALTER TABLE runs ADD COLUMN long_request {int};
ALTER TABLE journal ADD COLUMN long_records {int};
ALTER TABLE journal ADD COLUMN long_sent_text {int};
-- In place of the file's chunks.
ALTER TABLE files ADD COLUMN long_data {int};
