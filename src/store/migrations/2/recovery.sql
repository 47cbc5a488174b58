-- The oldest executor that may hold the run.
ALTER TABLE runs ADD COLUMN executor {int} NOT NULL DEFAULT 1;

-- Its writer numbers a row, so that a commit whose outcome is unknown can be repeated. Rows of format 1 have no number.
ALTER TABLE journal ADD COLUMN number {int};
CREATE UNIQUE INDEX journal_by_number ON journal (run, number) WHERE number IS NOT NULL;
