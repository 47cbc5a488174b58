//! A value made from files that the operator may replace while the server runs.

use std::{path::PathBuf, sync::Arc, time::Duration};

use parking_lot::RwLock;

use crate::base::Variables;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A setting's name, and the content of the file that it names.
pub type File = (&'static str, Vec<u8>);
/// A setting's name, and what is wrong with its file.
pub type Fault = (&'static str, String);

#[derive(Clone)]
pub struct Rotating<T>(Arc<RwLock<Arc<T>>>);

impl<T: Send + Sync + 'static> Rotating<T> {
    /// Reads the files now, and again whenever they change. A bad replacement is logged, and the old value stays.
    pub fn watch(
        variables: &Variables,
        paths: Vec<(&'static str, PathBuf)>,
        parse: fn(&[File]) -> Result<T, Fault>,
    ) -> Option<Self> {
        let mut seen = read(&paths);
        let first = seen.clone().and_then(|files| parse(&files));
        let current =
            Arc::new(RwLock::new(Arc::new(first.map_err(|(name, wrong)| variables.reject(name, wrong)).ok()?)));
        let watched = Arc::downgrade(&current);
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(CHECK_INTERVAL);
                let Some(current) = watched.upgrade() else { return };
                let files = read(&paths);
                if files == seen {
                    continue;
                }
                seen = files.clone();
                match files.and_then(|files| parse(&files)) {
                    Ok(value) => {
                        *current.write() = Arc::new(value);
                        tracing::info!(setting = paths[0].0, "new credentials are in use");
                    }
                    Err((setting, problem)) => tracing::warn!(setting, problem, "the old credentials stay in use"),
                }
            }
        });
        Some(Self(current))
    }

    pub fn current(&self) -> Arc<T> {
        self.0.read().clone()
    }
}

fn read(paths: &[(&'static str, PathBuf)]) -> Result<Vec<File>, Fault> {
    let read_one = |(name, path): &(&'static str, PathBuf)| match std::fs::read(path) {
        Ok(content) => Ok((*name, content)),
        Err(error) => Err((*name, format!("cannot read {}: {error}", path.display()))),
    };
    paths.iter().map(read_one).collect()
}
