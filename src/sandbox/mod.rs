//! Confined processes for code that is not trusted.

use crate::types::Variables;

pub struct Settings {}

impl Settings {
    pub fn read(_variables: &Variables) -> Self {
        Self {}
    }
}

/// What the probe at start-up found.
#[derive(Clone, Debug, Default)]
pub struct Capability {
    pub available: bool,
    pub confined: bool,
    pub reason: String,
    pub version: String,
    pub packages: Vec<String>,
}

/// A cheap handle on the pool of workers.
#[derive(Clone)]
pub struct Sandbox {}

impl Sandbox {
    /// Returns at once; the probe runs in the background.
    pub fn start(_settings: Settings) -> Self {
        Self {}
    }

    pub async fn capability(&self) -> std::sync::Arc<Capability> {
        std::sync::Arc::default()
    }

    /// Ends all workers and removes their folders.
    pub async fn close(&self) {}
}
