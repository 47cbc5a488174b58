//! What the nodes of a run share of the session's files.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio::sync::Mutex;

use crate::{
    base::Artifact,
    model::Image,
    store::{self, FilesAtStart},
};

pub struct RunFiles {
    /// What came with the run's message.
    pub attachments: Vec<Artifact>,
    /// The folder when this process took the run, oldest first.
    pub paths_at_start: Vec<String>,
    any: AtomicBool,
    /// By artifact name. The lock is held while a file is read, so that nodes that start together read it once.
    views: Mutex<HashMap<String, Kept>>,
}

/// A file as a prompt can show it.
#[derive(Clone)]
pub enum View {
    /// In its tag.
    Text(Arc<str>),
    Image(Arc<Image>),
    /// Why no model would take it.
    UnfitImage(String),
    /// It has to be read with a tool.
    None,
}

enum Kept {
    /// An image's bytes last only as long as a prompt has it.
    Image(Weak<Image>),
    Other(View),
}

impl RunFiles {
    pub fn new(FilesAtStart { attachments, paths, any }: FilesAtStart) -> Self {
        Self { attachments, paths_at_start: paths, any: any.into(), views: Mutex::default() }
    }

    /// Whether the session has ever had a file. Most have not, and their nodes need not ask the store.
    pub fn any(&self) -> bool {
        self.any.load(Ordering::Relaxed)
    }

    pub fn note_saved(&self) {
        self.any.store(true, Ordering::Relaxed);
    }

    /// The shared view of an artifact, which `read` makes if there is none.
    pub async fn view(&self, name: &str, read: impl Future<Output = store::Result<View>>) -> store::Result<View> {
        let mut views = self.views.lock().await;
        let known = views.get(name).and_then(|kept| match kept {
            Kept::Image(image) => image.upgrade().map(View::Image),
            Kept::Other(view) => Some(view.clone()),
        });
        if let Some(view) = known {
            return Ok(view);
        }
        let view = read.await?;
        let kept = match &view {
            View::Image(image) => Kept::Image(Arc::downgrade(image)),
            other => Kept::Other(other.clone()),
        };
        views.insert(name.to_owned(), kept);
        Ok(view)
    }
}
