//! A folder of documents as a knowledge base. It is scanned only while it is in use.

use std::{path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::{
    sync::{Notify, Semaphore, watch},
    time::{Instant, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Hit, KnowledgeBase,
    index::Index,
    scan::{Summary, on_index, scan},
};
use crate::{
    base::Variables,
    resources::{documents, tool::ToolError},
};

/// How long a search waits for the first scan.
const FIRST_SCAN_WAIT: Duration = Duration::from_secs(50);
/// How long a later scan may hold up its users, who then get the index as it is.
const RESCAN_WAIT: Duration = Duration::from_secs(3);
const MAX_SEARCHES: usize = 8;

#[derive(Clone)]
pub struct Settings {
    index_dir: PathBuf,
    refresh: Duration,
    pub(super) max_file_bytes: u64,
    pub(super) documents: documents::Settings,
}

impl Settings {
    pub fn read(variables: &Variables) -> Self {
        let default_dir = || dirs::cache_dir().unwrap_or_else(std::env::temp_dir).join("handoff/knowledge");
        Self {
            index_dir: variables.text("HANDOFF_KNOWLEDGE_INDEX_DIR").map_or_else(default_dir, PathBuf::from),
            refresh: variables.duration("HANDOFF_KNOWLEDGE_REFRESH", Duration::from_secs(10)),
            max_file_bytes: variables.bytes("HANDOFF_MAX_KNOWLEDGE_FILE_BYTES", 64 << 20),
            documents: documents::Settings::read(variables),
        }
    }
}

pub struct Folder {
    index: Arc<Index>,
    refresh: Duration,
    progress: watch::Receiver<Progress>,
    wanted: Arc<Notify>,
    searches: Arc<Semaphore>,
    scanner: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Progress {
    /// When the scan that is under way began.
    scanning: Option<Instant>,
    /// When the last whole scan began, and what it found.
    last: Option<(Instant, Result<Arc<Summary>, String>)>,
}

impl Folder {
    /// Touches no file yet. `root` is absolute, since it names the index.
    pub fn new(root: PathBuf, settings: &Settings) -> Self {
        let index = Arc::new(Index::new(&settings.index_dir, &root));
        let (publisher, progress) = watch::channel(Progress::default());
        let wanted = Arc::new(Notify::new());
        let scanner = tokio::spawn(scan_on_demand(root, index.clone(), settings.clone(), wanted.clone(), publisher));
        Self {
            index,
            refresh: settings.refresh,
            progress,
            wanted,
            searches: Arc::new(Semaphore::new(MAX_SEARCHES)),
            scanner: AbortOnDropHandle::new(scanner),
        }
    }

    /// Starts a scan if the last is half way to being too old, so that steady use never waits for one.
    pub fn prepare(&self) {
        let progress = self.progress.borrow();
        let newest = progress.scanning.or(progress.last.as_ref().map(|(began, _)| *began));
        if newest.is_none_or(|began| began.elapsed() > self.refresh / 2) {
            self.wanted.notify_one();
        }
    }

    /// What a recent scan found, or `None` if the first has not ended by `deadline`.
    pub async fn summary(&self, deadline: Instant) -> Option<Result<Arc<Summary>, String>> {
        let asked = Instant::now();
        self.prepare();
        let mut progress = self.progress.clone();
        let deadline = match &*progress.borrow() {
            Progress { last: None, .. } => deadline,
            Progress { scanning, .. } => deadline.min(scanning.unwrap_or(asked) + RESCAN_WAIT),
        };
        let is_fresh =
            |progress: &Progress| progress.last.as_ref().is_some_and(|(began, _)| *began + self.refresh >= asked);
        drop(timeout_at(deadline, progress.wait_for(is_fresh)).await);
        self.progress.borrow().last.as_ref().map(|(_, outcome)| outcome.clone())
    }

    pub fn is_indexed(&self) -> bool {
        self.progress.borrow().last.is_some()
    }

    pub fn close(&self) {
        self.scanner.abort();
    }
}

async fn scan_on_demand(
    root: PathBuf,
    index: Arc<Index>,
    settings: Settings,
    wanted: Arc<Notify>,
    progress: watch::Sender<Progress>,
) {
    loop {
        wanted.notified().await;
        let began = Instant::now();
        progress.send_modify(|progress| progress.scanning = Some(began));
        let outcome = scan(&root, &index, &settings).await.map(Arc::new);
        progress.send_replace(Progress { scanning: None, last: Some((began, outcome)) });
    }
}

#[async_trait]
impl KnowledgeBase for Folder {
    async fn search(&self, query: &str, limit: usize) -> Result<Vec<Hit>, ToolError> {
        self.summary(Instant::now() + FIRST_SCAN_WAIT)
            .await
            .ok_or_else(|| ToolError::new("the documents are still being indexed; try again later"))?
            .map_err(ToolError::new)?;
        let (query, permit) = (query.to_owned(), self.searches.clone().acquire_owned().await);
        let search = move |index: &Index| {
            let _permit = permit;
            index.search(&query, limit).map_err(|error| error.to_string())
        };
        on_index(&self.index, search).await.map_err(ToolError::new)
    }
}
