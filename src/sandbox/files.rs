//! Copies a session's files into a working folder, and saves what code wrote there.

use std::{io, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use serde::Serialize;

use super::{Error, blocking, folder::Folder, settings::Limits};
use crate::base::{Artifact, Tenant, shorten};

/// The session for which code runs.
#[async_trait]
pub trait Session: Sync {
    fn owner(&self) -> &Tenant;
    /// The same for no other session, ever.
    fn identity(&self) -> String;
    /// Oldest first.
    async fn list(&self) -> Result<Vec<Artifact>, Error>;
    async fn read(&self, name: &str) -> Result<Bytes, Error>;
    /// The artifact may get another name.
    async fn save(&self, name: &str, data: Bytes) -> Result<Artifact, Error>;
}

/// What the model is told about a call's files.
#[derive(Default, Serialize)]
pub struct FileReport {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<SavedFile>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct SavedFile {
    pub name: String,
    size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    written_as: Option<String>,
}

/// One call's traffic between a session and a folder.
pub struct Exchange<'a> {
    session: &'a dyn Session,
    folder: Arc<Folder>,
    limits: Limits,
    pub report: FileReport,
}

impl<'a> Exchange<'a> {
    /// Places the session's files, newest first, as far as the disk limit goes.
    pub async fn begin(session: &'a dyn Session, folder: &Arc<Folder>, limits: Limits) -> Result<Self, Error> {
        let mut exchange = Self { session, folder: folder.clone(), limits, report: FileReport::default() };
        let mut room = limits.disk;
        let mut left_out = Vec::new();
        for Artifact { name, size, .. } in session.list().await?.into_iter().rev() {
            let Some(rest) = room.checked_sub(size) else {
                left_out.push(name);
                continue;
            };
            room = rest;
            if !folder.has(&name) {
                let (folder, data) = (folder.clone(), session.read(&name).await?);
                blocking(move || folder.place(&name, &data)).await?;
            }
        }
        exchange.warn("these files did not fit in the working folder (HANDOFF_SANDBOX_DISK)", left_out);
        Ok(exchange)
    }

    /// Saves what the code wrote, which must not be running. True if the folder then holds just the session's files.
    pub async fn finish(&mut self) -> Result<bool, Error> {
        let folder = self.folder.clone();
        let mut changes = blocking(move || folder.changes()).await?;
        let surplus = changes.written.split_off(changes.written.len().min(self.limits.files));
        let mut tidy = !changes.some_removed && changes.ignored.is_empty() && surplus.is_empty();
        for path in changes.written {
            let written_as = path.to_string_lossy().into_owned();
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let folder = self.folder.clone();
            let data = blocking(move || folder.read(&path)).await.map_err(|error| self.unsaved(&written_as, error))?;
            let artifact = self.session.save(&name, data.into()).await;
            let Artifact { name, size, .. } = artifact.map_err(|error| self.unsaved(&written_as, error))?;
            let (folder, same_name) = (self.folder.clone(), name == written_as);
            let adopted = name.clone();
            tidy = tidy && same_name && blocking::<_, io::Error>(move || folder.adopt(&adopted)).await.is_ok();
            self.report.files.push(SavedFile { name, size, written_as: (!same_name).then_some(written_as) });
        }
        let names = |paths: Vec<std::path::PathBuf>| paths.iter().map(|path| path.display().to_string()).collect();
        let limit = format!("one call saves {} files (HANDOFF_SANDBOX_FILES), so these were not", self.limits.files);
        self.warn(&limit, names(surplus));
        self.warn("links, special files and hidden files are not saved", names(changes.ignored));
        Ok(tidy)
    }

    fn unsaved(&self, name: &str, error: Error) -> Error {
        self.annotate(Error::new(format!("the code ran, but {name:?} could not be saved: {error}")))
    }

    fn warn(&mut self, reason: &str, names: Vec<String>) {
        if !names.is_empty() {
            self.report.warnings.push(format!("{reason}: {}", shorten(&names.join(", "), 300)));
        }
    }

    /// Adds the report to an error.
    pub fn annotate(&self, error: Error) -> Error {
        let names: Vec<_> = self.report.files.iter().map(|file| file.name.as_str()).collect();
        error.with("saved files", &names.join(", ")).with("warnings", &self.report.warnings.join("; "))
    }
}
