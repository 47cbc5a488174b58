-- A session's files form a folder, in which each row is one version of a path.

ALTER TABLE files ADD COLUMN path {text} NOT NULL DEFAULT '';
-- 0 a file, 1 a result that was too long for a prompt, 2 a subfolder, which only needs a row while it is empty
ALTER TABLE files ADD COLUMN kind {int} NOT NULL DEFAULT 0;
-- 0 once its path has a later version, or is removed
ALTER TABLE files ADD COLUMN is_current {int} NOT NULL DEFAULT 1;

-- In format 1, code found every file under its name.
UPDATE files SET path = name;
