//! One suite for every kind of store.

#[path = "../../../tests/e2e/support/port.rs"]
mod port;
#[path = "../../../tests/e2e/support/postgres.rs"]
mod postgres;

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use bytes::Bytes;
use postgres::Postgres;

use super::{sql::args, *};
use crate::base::{RunState, Tenant, Variables};

/// Makes a test of each function for each kind of store.
macro_rules! suite {
    ($kinds:tt: $($test:ident),* $(,)?) => { $(suite!(@ $kinds $test);)* };
    (@ [$($kind:ident),*] $test:ident) => {
        mod $test {
            $(#[tokio::test]
            async fn $kind() {
                super::$test(super::TestStore::$kind()).await;
            })*
        }
    };
}

mod faults;
mod long;
mod retention;
mod runs;
mod sessions;
mod sharing;

struct TestStore {
    url: String,
    folder: tempfile::TempDir,
}

impl TestStore {
    fn at(url: String) -> Self {
        Self { url, folder: tempfile::tempdir().unwrap() }
    }

    fn memory() -> Self {
        Self::at("memory".into())
    }

    fn sqlite() -> Self {
        let mut database = Self::memory();
        database.url = format!("sqlite:{}", database.file().display());
        database
    }

    fn postgres() -> Self {
        Self::at(Postgres::shared().database())
    }

    fn file(&self) -> std::path::PathBuf {
        self.folder.path().join("data/store.db")
    }

    async fn try_open(&self, settings: &[(&str, &str)]) -> Result<Store> {
        let values = [("HANDOFF_STORE", self.url.as_str())].into_iter().chain(settings.iter().copied());
        let variables = Variables::new(values.map(|(name, value)| (name.into(), value.into())).collect());
        let settings = Settings::read(&variables);
        assert_eq!(variables.into_problems(), [""; 0]);
        Store::open(settings).await
    }

    async fn open(&self, settings: &[(&str, &str)]) -> Store {
        self.try_open(settings).await.unwrap()
    }
}

/// Shorthands.
impl Store {
    async fn session(&self, id: &str) -> SessionKey {
        self.open_session(&Tenant::default(), id, Durable::Now).await.unwrap()
    }

    async fn start(&self, run: NewRun) -> RunHead {
        match self.begin_run(run).await.unwrap() {
            Begun::Started(head) => head,
            _ => panic!("the run did not start"),
        }
    }

    async fn finish(&self, run: &RunHead, state: RunState, output: &str) {
        let outcome = Outcome { output: output.into(), ..Outcome::default() };
        self.commit(fence(run), row(u64::from(u32::MAX), "end"), AfterCommit::Stop(state, outcome.into()))
            .await
            .unwrap();
    }

    async fn whole_journal(&self, run: RunKey, min_sequence: u64) -> Vec<Bytes> {
        let (mut rows, mut cursor) = (Vec::new(), Cursor::default());
        loop {
            let page = self.journal(run, cursor, min_sequence, usize::MAX).await.unwrap();
            let crate::store::JournalPage::Rows(page, next) = page else { panic!("any size was asked for") };
            if page.is_empty() {
                return rows;
            }
            rows.extend(page);
            cursor = next;
        }
    }

    async fn messages(&self) -> Vec<(RunKey, Bytes)> {
        self.inbox().await.unwrap().into_iter().map(|letter| (letter.run, letter.message)).collect()
    }

    async fn number(&self, query: &'static str) -> i64 {
        self.read(move |sql| async move { sql.number(query, args![]).await }).await.unwrap()
    }

    async fn alter(&self, script: &'static str) {
        self.write(move |sql| async move { sql.script(script.into()).await }).await.unwrap();
    }
}

const EAGER: &[(&str, &str)] = &[("HANDOFF_SWEEP_INTERVAL", "50ms")];
const COUNTED_BYTES: &str = "SELECT CAST(SUM(bytes) AS BIGINT) FROM tenant_bytes";
const GO_ON: AfterCommit = AfterCommit::Continue { progress: false };

fn new_run(session: SessionKey, id: &str) -> NewRun {
    NewRun {
        session: SessionRef::Key(session),
        run_id: id.into(),
        request_digest: format!("digest of {id}"),
        message: format!("ask {id}"),
        labels: Labels::new(),
        team: String::new(),
        inheritance: None,
        detach: false,
        executor: 1,
        request: format!("request {id}").into(),
        attachments: Vec::new(),
    }
}

fn claim(run: RunKey, epoch: u32) -> Claim {
    Claim { run, epoch, executor: 1, is_adoption: false }
}

fn fence(run: &RunHead) -> Fence {
    Fence { run: run.key, epoch: run.epoch }
}

fn row(last_sequence: u64, records: &str) -> Option<Commit> {
    static ROWS: AtomicU64 = AtomicU64::new(0);
    Some(Commit {
        number: ROWS.fetch_add(1, Ordering::Relaxed),
        last_sequence,
        records: records.to_owned().into(),
        ..Commit::default()
    })
}

fn file(name: &str, data: impl Into<Bytes>) -> NewFile {
    NewFile { name: name.into(), media_type: "text/plain".into(), data: data.into() }
}

fn agent(name: &str, payload: &'static str) -> NewAgent {
    NewAgent { name: name.into(), description: format!("about {name}"), payload: payload.into() }
}

#[track_caller]
fn error_of<T>(result: Result<T>) -> Error {
    result.err().expect("an error")
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.unwrap_or_else(|_| panic!("timed out before {what}"));
}
