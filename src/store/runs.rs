//! Starting runs, finding them and taking them over.

use super::{
    Begun, Claim, Claimed, Error, Fence, Holder, NewRun, Result, RunHead, RunKey, SessionKey, Store,
    files::{self, StagedFile},
    long::{Owner, Stored},
    sessions::{Locked, ROW_BYTES},
    sql::{Access, FromRow, Row, Sql, args},
    terms::Subject,
};
use crate::base::{RunState, Tenant};

/// The key of a session's latest run. With `MAX(key)`, PostgreSQL may choose a plan that reads many runs.
macro_rules! latest_run {
    ($session:literal) => {
        concat!("SELECT key FROM runs WHERE session = ", $session, " ORDER BY key DESC LIMIT 1")
    };
}
pub(super) use latest_run;

/// A query whose rows start with a `HeadRow`. The run is `r`.
macro_rules! select_heads {
    ($rest:expr) => {
        select_heads!("", $rest)
    };
    ($more_columns:literal, $rest:expr) => {
        concat!(
            "SELECT r.key, r.session, s.tenant, s.id, r.id, r.request_digest, r.state,
                (SELECT p.id FROM processes p WHERE p.id = r.holder AND p.expires > (SELECT now FROM clock)),
                r.epoch, r.detached, r.expired, r.executor",
            $more_columns,
            " FROM runs r JOIN sessions s ON s.key = r.session ",
            $rest
        )
    };
}
pub(super) use select_heads;

pub fn state_code(state: RunState) -> usize {
    RunState::ALL.iter().take_while(|other| **other != state).count()
}

pub fn state_of_code(code: usize) -> RunState {
    RunState::ALL.get(code).copied().unwrap_or(RunState::Failed)
}

/// The columns that `select_heads!` starts with.
pub struct HeadRow {
    /// Its holder is yet to be filled in.
    head: RunHead,
    holder: Option<i64>,
}

impl FromRow for HeadRow {
    fn read(row: &mut Row) -> Option<Self> {
        let (key, session, tenant, session_id, run_id, request_digest): (_, _, String, _, _, _) = row.take()?;
        let (state, holder, epoch, detach, expired, executor): (usize, _, _, _, _, _) = row.take()?;
        let head = RunHead {
            key,
            session,
            tenant: Tenant::new(&tenant),
            session_id,
            run_id,
            request_digest,
            state: state_of_code(state),
            holder: Holder::Nobody,
            epoch,
            detach,
            expired,
            executor,
        };
        Some(Self { head, holder })
    }
}

impl HeadRow {
    pub fn seen_by(self, process: i64) -> RunHead {
        let holder = match self.holder {
            None => Holder::Nobody,
            Some(holder) if holder == process => Holder::ThisProcess,
            Some(_) => Holder::Another,
        };
        RunHead { holder, ..self.head }
    }
}

async fn by_key(sql: &Sql, run: RunKey, process: i64) -> Result<Option<RunHead>> {
    let row: Option<HeadRow> = sql.first(select_heads!("WHERE r.key = $1"), args![run]).await?;
    Ok(row.map(|row| row.seen_by(process)))
}

async fn by_id(sql: &Sql, session: SessionKey, run_id: Option<&str>, process: i64) -> Result<Option<RunHead>> {
    let row: Option<HeadRow> = match run_id {
        Some(id) => {
            // Asked for `id = $2`, PostgreSQL may read all of the session's runs through another index.
            let named = select_heads!(
                "WHERE r.key = (SELECT key FROM runs WHERE session = $1 AND id BETWEEN $2 AND $2 ORDER BY id LIMIT 1)"
            );
            sql.first(named, args![session, id]).await?
        }
        None => sql.first(select_heads!(concat!("WHERE r.key = (", latest_run!("$1"), ")")), args![session]).await?,
    };
    Ok(row.map(|row| row.seen_by(process)))
}

pub async fn session_of(sql: &Sql, run: RunKey) -> Result<SessionKey> {
    sql.number("SELECT session FROM runs WHERE key = $1", args![run]).await.map(SessionKey)
}

/// Locks a run's session, which comes before any change to the run that depends on reading it.
pub async fn lock_session_of(sql: &Sql, run: RunKey, limits: &super::Limits) -> Result<Locked> {
    Locked::for_use(sql, session_of(sql, run).await?, limits).await
}

impl Store {
    /// Starts a run and saves its attachments.
    pub async fn begin_run(&self, run: NewRun) -> Result<Begun> {
        let (process, limits, mut hold) = (self.shared.process, self.shared.limits, self.shared.new_hold());
        let NewRun {
            session,
            run_id,
            request_digest,
            message,
            labels,
            team,
            detach,
            executor,
            request,
            attachments: new_files,
            inheritance,
        } = run;
        let (message_bytes, request_bytes, mut staging) = (message.len(), request.len(), self.staging());
        let (message, request) = (staging.add(message.into()).await?, staging.add(request).await?);
        let mut attachments = Vec::new();
        for file in new_files {
            attachments.push(StagedFile::new(file, &mut staging).await?);
        }
        // Nobody hears of the run before its first commit, which syncs this too.
        let begun = self.shared.run(staging.access(Access::UnsyncedWrite), move |sql| async move {
            let locked = Locked::open(&sql, session, &limits).await?;
            let session = locked.key;
            if let Some(latest) = by_id(&sql, session, None, process).await? {
                if let Some(known) = by_id(&sql, session, Some(&run_id), process).await? {
                    return Ok((Begun::Known(known), hold));
                }
                if !latest.state.is_final() || inheritance.is_some() {
                    return Ok((Begun::Busy(latest), hold));
                }
            }
            let turn_bytes = match &inheritance {
                Some(inheritance) => inheritance.copy_conversation(&sql, session, &run_id).await?,
                None => 0,
            };
            let labels_json = if labels.is_empty() { String::new() } else { serde_json::json!(labels).to_string() };
            let (key, started) = sql
                .first(
                    "INSERT INTO runs (session, id, request_digest, detached, holder, attempt, started, journal_bytes,
                        message_bytes, message, request, executor, team, labels, long_message, long_request)
                     VALUES ($1, $2, $3, $4, $5, $6, (SELECT now FROM clock), $7, $8, $9, $10, $11, $12, $13, $14, $15)
                     RETURNING key, started",
                    args![
                        session,
                        &run_id,
                        &request_digest,
                        detach,
                        process,
                        hold.attempt,
                        request_bytes,
                        message_bytes,
                        &*message.short_text(),
                        &request.short,
                        executor,
                        &team,
                        &labels_json,
                        message.long,
                        request.long
                    ],
                )
                .await?
                .ok_or(Error::SessionGone)?;
            message.keep(&sql, Owner::Session(session)).await?;
            request.keep(&sql, Owner::Journal(session, key)).await?;
            let subject = Subject { run: key, tenant: &locked.tenant, started };
            subject.begin(&sql, &locked.id, &run_id, &team, &labels).await?;
            let file_bytes = match &inheritance {
                Some(inheritance) => inheritance.copy_files(&sql, session, key).await?,
                None => files::attach(&sql, &locked, attachments, key, &limits).await?,
            };
            let run_bytes = ROW_BYTES + (message_bytes + request_bytes + labels_json.len()) as i64;
            locked.charge(&sql, locked.owed() + run_bytes + turn_bytes + file_bytes, &limits).await?;
            hold.take(Fence { run: key, epoch: 0 });
            let head = RunHead {
                key,
                session,
                tenant: Tenant::new(&locked.tenant),
                session_id: locked.id,
                run_id,
                request_digest,
                state: RunState::Running,
                holder: Holder::ThisProcess,
                epoch: 0,
                detach,
                expired: false,
                executor,
            };
            Ok((Begun::Started(head), hold))
        });
        let (begun, hold) = begun.await?;
        hold.delivered();
        Ok(begun)
    }

    /// The run with this id or, for `None`, the session's latest.
    pub async fn find_run(&self, session: SessionKey, run_id: Option<&str>) -> Result<Option<RunHead>> {
        let (run_id, process) = (run_id.map(str::to_owned), self.shared.process);
        self.read(move |sql| async move { by_id(&sql, session, run_id.as_deref(), process).await }).await
    }

    pub async fn run(&self, run: RunKey) -> Result<Option<RunHead>> {
        let process = self.shared.process;
        self.read(move |sql| async move { by_key(&sql, run, process).await }).await
    }

    /// Takes over a run that is not final, that no other process holds, and that the claim's executor may hold.
    pub async fn claim(&self, claim: Claim) -> Result<Option<Claimed>> {
        let Claim { run, epoch, executor, is_adoption } = claim;
        let (process, limits, mut hold) = (self.shared.process, self.shared.limits, self.shared.new_hold());
        let claimed = self.write(move |sql| async move {
            // An adoption is no use of the session, so retention ends a run that is adopted in vain again and again.
            if is_adoption {
                Locked::find(&sql, session_of(&sql, run).await?).await?;
            } else {
                lock_session_of(&sql, run, &limits).await?;
            }
            // This waits for a commit in flight, so the statements below see the whole journal.
            sql.any("SELECT 1 FROM runs WHERE key = $1 FOR UPDATE", args![run]).await?;
            let Some(head) = by_key(&sql, run, process).await? else { return Ok(None) };
            if head.epoch != epoch
                || head.state.is_final()
                || head.holder == Holder::Another
                || head.executor > executor
            {
                return Ok(None);
            }
            let update = "UPDATE runs SET state = 0, holder = $2, epoch = epoch + 1, attempt = $3,
                    adoptions = $4 + CASE WHEN EXISTS (
                        SELECT 1 FROM journal j WHERE j.run = $1 AND j.key > runs.claimed_at AND j.progress = 1
                    ) THEN 0 ELSE adoptions END,
                    claimed_at = COALESCE((SELECT MAX(j.key) FROM journal j WHERE j.run = $1), 0)
                WHERE key = $1 RETURNING adoptions, request, long_request";
            let row = sql.first(update, args![run, process, hold.attempt, is_adoption]).await?;
            let (adoptions, request): (_, Stored) = row.ok_or(Error::SessionGone)?;
            let request = request.load(&sql).await?;
            let inbox = sql.all("SELECT message FROM inbox WHERE run = $1", args![run]).await?;
            let state_before = head.state;
            let head = RunHead { state: RunState::Running, holder: Holder::ThisProcess, epoch: epoch + 1, ..head };
            hold.take(Fence { run, epoch: head.epoch });
            Ok(Some((Claimed { head, state_before, inbox, adoptions, request }, hold)))
        });
        match claimed.await {
            Ok(Some((claimed, hold))) => {
                hold.delivered();
                Ok(Some(claimed))
            }
            Ok(None) | Err(Error::SessionGone) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Running, detached runs that nobody holds and that this executor may hold: the first ones after a key.
    pub async fn orphans(&self, executor: u32, after: RunKey, limit: usize) -> Result<Vec<RunHead>> {
        let process = self.shared.process;
        self.read(move |sql| async move {
            let select = select_heads!(
                "WHERE r.state = 0 AND r.detached = 1 AND r.executor <= $1 AND r.key > $2 AND NOT EXISTS (
                    SELECT 1 FROM processes p WHERE p.id = r.holder AND p.expires > (SELECT now FROM clock)
                 ) ORDER BY r.key LIMIT $3"
            );
            let rows: Vec<HeadRow> = sql.all(select, args![executor, after, limit]).await?;
            Ok(rows.into_iter().map(|row| row.seen_by(process)).collect())
        })
        .await
    }
}
