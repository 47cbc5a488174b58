//! Gives a fork's new session a copy of what its original's session had: the turns before, the agents and the files.

use std::collections::{HashMap, HashSet};

use super::{
    Error, Result, RunKey, SessionKey, Store, long,
    sessions::{Locked, ROW_BYTES},
    sql::{FromRow, Row, Sql, args},
};

#[derive(Clone)]
pub struct Inheritance {
    pub session: SessionKey,
    pub run: RunKey,
    /// The calls of that run whose changes to files are kept, each with its id in the fork.
    pub calls: HashMap<String, String>,
    /// The most to copy, and the name of its setting.
    pub max_bytes: (u64, &'static str),
}

/// Who added a version of a file, or retired it.
struct Cause {
    /// The session's latest run at the time.
    run: RunKey,
    /// Empty for an attachment, or a text that a prompt had no room for.
    call_id: String,
}

impl FromRow for Cause {
    fn read(row: &mut Row) -> Option<Self> {
        row.take().map(|(run, call_id)| Self { run, call_id })
    }
}

/// A row of `files` as the fork gets it.
struct File {
    name: String,
    number: i64,
    bytes: i64,
    long_data: Option<i64>,
    is_attached: bool,
    /// These two have the id in the fork of the call that did it, or `None` for what was done before the run.
    added: Option<String>,
    retired: Option<Option<String>>,
}

impl Inheritance {
    /// `None` for a change that the fork does not get. Otherwise as in `File::added`.
    fn in_fork(&self, cause: Cause) -> Option<Option<String>> {
        match cause.run.0.cmp(&self.run.0) {
            std::cmp::Ordering::Less => Some(None),
            std::cmp::Ordering::Equal if cause.call_id.is_empty() => Some(Some(cause.call_id)),
            std::cmp::Ordering::Equal => self.calls.get(&cause.call_id).cloned().map(Some),
            std::cmp::Ordering::Greater => None,
        }
    }

    /// Oldest first.
    async fn files(&self, sql: &Sql) -> Result<Vec<File>> {
        let select =
            "SELECT name, path, number, size, long_data, attached_to, is_current, added_in, added_by, retired_in,
            retired_by FROM files WHERE session = $1 ORDER BY number";
        type Stored = ((String, String, i64, i64, Option<i64>), Option<RunKey>, bool, Cause, Cause);
        let rows: Vec<Stored> = sql.all(select, args![self.session]).await?;
        let (mut files, mut paths) = (Vec::new(), HashSet::new());
        for ((name, path, number, size, long_data), attached_to, is_current, added, retired) in rows.into_iter().rev() {
            let Some(added) = self.in_fork(added) else { continue };
            let mut retired = if is_current { None } else { self.in_fork(retired) };
            // The call that replaced it may be done anew, while a later version is kept.
            if retired.is_none() && !paths.insert(path) {
                retired = Some(None);
            }
            let is_attached = attached_to == Some(self.run);
            files.push(File { name, number, bytes: ROW_BYTES + size, long_data, is_attached, added, retired });
        }
        files.reverse();
        Ok(files)
    }

    /// Copies all but the files, which need the fork's own key. Returns the bytes to charge.
    pub(super) async fn copy_conversation(&self, sql: &Sql, to: SessionKey, fork_id: &str) -> Result<i64> {
        Locked::find(sql, self.session).await?.ok_or(Error::SessionGone)?;
        let turns = "SELECT key, id, message_bytes + outcome_bytes, long_message, long_output FROM runs
            WHERE session = $1 AND key < $2 AND turn_bytes > 0 ORDER BY key";
        type Turn = (RunKey, String, i64, Option<i64>, Option<i64>);
        let turns: Vec<Turn> = sql.all(turns, args![self.session, self.run]).await?;
        let agents = "SELECT CAST(SUM(bytes) AS BIGINT) FROM agents WHERE session = $1";
        let bytes = sql.number(agents, args![self.session]).await?
            + turns.iter().map(|(_, _, bytes, ..)| ROW_BYTES + bytes).sum::<i64>();
        self.check_size(bytes)?;

        // A copy has no journal, and no terms: it is a turn of the conversation, and not a run to list or pay for.
        let copy = "INSERT INTO runs (session, id, request_digest, request, state, detached, attempt, started, finished,
                expired, journal_bytes, outcome_bytes, message_bytes, turn_bytes, message, output, details, executor, team,
                long_message, long_output)
            SELECT $1, $2, request_digest, $3, state, detached, attempt, started, finished,
                2, 0, outcome_bytes, message_bytes, turn_bytes, message, output, details, executor, team, $5, $6
            FROM runs WHERE key = $4";
        for (key, id, _, message, output) in turns {
            let id = if id == fork_id { format!("{id}-{}", key.0) } else { id };
            let (message, output) = (long::copy(sql, message, to).await?, long::copy(sql, output, to).await?);
            sql.execute(copy, args![to, &id, &b""[..], key, message, output]).await?;
        }
        let agents = "INSERT INTO agents (session, name, bytes, description, payload)
            SELECT $1, name, bytes, description, payload FROM agents WHERE session = $2 ON CONFLICT DO NOTHING";
        let skills = "INSERT INTO blob_uses (session, digest)
            SELECT $1, digest FROM blob_uses WHERE session = $2 ON CONFLICT DO NOTHING";
        for copy in [agents, skills] {
            sql.execute(copy, args![to, self.session]).await?;
        }
        Ok(bytes)
    }

    /// Returns the bytes to charge.
    pub(super) async fn copy_files(&self, sql: &Sql, to: SessionKey, fork: RunKey) -> Result<i64> {
        let files = self.files(sql).await?;
        let bytes = files.iter().map(|file| file.bytes).sum();
        self.check_size(bytes)?;
        let columns = |call_id: Option<String>| call_id.map_or((RunKey(0), String::new()), |id| (fork, id));
        for (number, file) in files.into_iter().enumerate() {
            let copy = "INSERT INTO files (session, number, attached_to, is_current, added_in, added_by, retired_in,
                    retired_by, name, media_type, size, path, kind, long_data)
                SELECT $1, $2, $3, $4, $5, $6, $7, $8, name, media_type, size, path, kind, $11
                FROM files WHERE session = $9 AND name = $10";
            let (attached_to, is_current) = (file.is_attached.then_some(fork.0), file.retired.is_none());
            let ((added_in, added_by), (retired_in, retired_by)) =
                (columns(file.added), columns(file.retired.flatten()));
            let long_data = long::copy(sql, file.long_data, to).await?;
            let params = args![
                to,
                number,
                attached_to,
                is_current,
                added_in,
                &added_by,
                retired_in,
                &retired_by,
                self.session,
                &file.name,
                long_data
            ];
            sql.execute(copy, params).await?;
            let copy = "INSERT INTO chunks (session, file, part, data)
                SELECT $1, $2, part, data FROM chunks WHERE session = $3 AND file = $4";
            sql.execute(copy, args![to, number, self.session, file.number]).await?;
        }
        Ok(bytes)
    }

    fn check_size(&self, bytes: i64) -> Result<()> {
        let (most, setting) = self.max_bytes;
        if bytes.unsigned_abs() <= most {
            return Ok(());
        }
        let most = bytesize::ByteSize(most);
        Err(Error::Full(format!("a fork copies at most {most} of turns, and as much of files ({setting})")))
    }
}

impl Store {
    /// The names of the versions that a fork gets.
    pub async fn inherited_files(&self, inheritance: Inheritance) -> Result<HashSet<String>> {
        self.read(
            move |sql| async move { Ok(inheritance.files(&sql).await?.into_iter().map(|file| file.name).collect()) },
        )
        .await
    }
}
