//! The skills in the operator's folders, and when to look at them again.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;

use super::{Limits, SkillFiles, blocking, scan::Scanner};
use crate::base::Variables;
use crate::resources::source::{Content, Listing, Resource, ResourceSource, Search, Unlisted};

pub const NAME: &str = "local_skills";
pub const PREFIX: &str = "local:";

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause between scans is this many times a scan's own length, which bounds their share of a core.
const PAUSE_FACTOR: u32 = 20;
/// A collection waits for a new scan if the last was this quick, or is this old. Otherwise it gets the last one.
const QUICK: Duration = Duration::from_millis(10);
const TOO_OLD: Duration = Duration::from_secs(60);

pub struct Settings {
    folders: Vec<PathBuf>,
}

impl Settings {
    pub fn read(variables: &Variables) -> Self {
        let mut folders = Vec::new();
        for path in variables.paths("HANDOFF_SKILLS_DIRS") {
            match std::fs::read_dir(&path).and_then(|_| std::path::absolute(&path)) {
                Ok(folder) if folders.contains(&folder) => {}
                Ok(folder) => folders.push(folder),
                Err(error) => variables.reject(
                    "HANDOFF_SKILLS_DIRS (--skills-dir)",
                    format!("cannot open the folder {}: {error}", path.display()),
                ),
            }
        }
        Self { folders }
    }
}

pub struct Folders {
    roots: Vec<PathBuf>,
    scanner: Arc<Mutex<Scanner>>,
    state: Arc<Mutex<State>>,
}

type Scanning = Shared<BoxFuture<'static, Result<Arc<Listing>, String>>>;

#[derive(Default)]
struct State {
    last: Option<Scan>,
    running: Option<Scanning>,
}

struct Scan {
    listing: Arc<Listing>,
    finished: Instant,
    took: Duration,
}

impl Folders {
    pub fn new(settings: Settings, limits: Limits) -> Self {
        let roots = settings.folders;
        Self { scanner: Arc::new(Mutex::new(Scanner::new(roots.clone(), limits))), roots, state: Arc::default() }
    }

    async fn listing(&self) -> Result<Arc<Listing>, String> {
        let usable = self.state.lock().last.as_ref().and_then(|last| {
            let age = last.finished.elapsed();
            let due = age >= (last.took * PAUSE_FACTOR).clamp(SHORTEST_PAUSE, TOO_OLD / 2);
            (!due || last.took > QUICK && age < TOO_OLD).then(|| (last.listing.clone(), due))
        });
        let Some((listing, due)) = usable else { return self.rescan().await };
        if due {
            drop(self.rescan());
        }
        Ok(listing)
    }

    /// Starts a scan unless one is running. It goes on even if nobody waits for it.
    fn rescan(&self) -> Scanning {
        let (scanner, state) = (self.scanner.clone(), self.state.clone());
        let scan = async move {
            let started = Instant::now();
            let listing = blocking(move || Ok(Arc::new(scanner.lock().scan()))).await;
            let scan = |listing: Arc<Listing>| Scan { listing, finished: Instant::now(), took: started.elapsed() };
            *state.lock() = State { last: listing.clone().ok().map(scan), running: None };
            listing
        };
        let start = || {
            let scanning = scan.boxed().shared();
            tokio::spawn(scanning.clone());
            scanning
        };
        self.state.lock().running.get_or_insert_with(start).clone()
    }
}

#[async_trait]
impl ResourceSource for Folders {
    fn name(&self) -> &str {
        NAME
    }

    fn owns(&self, reference: &str) -> bool {
        reference.starts_with(PREFIX)
    }

    async fn list(&self, _search: &Search) -> Result<Arc<Listing>, Unlisted> {
        if self.roots.is_empty() {
            return Err(Unlisted::Skipped("no skill folder is set (--skills-dir, HANDOFF_SKILLS_DIRS)".to_owned()));
        }
        self.listing().await.map_err(Unlisted::Failed)
    }

    async fn find(&self, reference: &str, search: &Search) -> Result<Arc<Resource>, String> {
        match self.list(search).await.map_err(|unlisted| unlisted.to_string())?.find(reference) {
            Ok(resource) => Ok(resource),
            // Whoever names a skill may have only just written it.
            Err(_) => self.rescan().await?.find(reference),
        }
    }

    async fn open(&self, resource: &Resource) -> Result<Content, String> {
        let path = resource.locator.as_str().map(PathBuf::from);
        // The collection may come from a replica that keeps the same skills elsewhere.
        let path = match path.filter(|path| self.roots.iter().any(|root| path.starts_with(root))) {
            Some(path) => path,
            None => self.listing().await?.find(&resource.reference)?.locator.as_str().unwrap_or_default().into(),
        };
        Ok(Content::Skill(SkillFiles::at(path)))
    }
}
