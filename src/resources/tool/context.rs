//! What a tool may know of the call that it serves, and the session's files.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use super::ToolError;
use crate::{
    base::{Artifact, Tenant},
    store::{self, NewFile, SessionKey, Store},
};

/// The call that a tool serves, and the way to the session's files.
#[derive(Clone)]
pub struct ToolContext {
    pub(crate) tenant: Tenant,
    pub(crate) session_id: Arc<str>,
    pub(crate) session: SessionKey,
    pub(crate) run_id: Arc<str>,
    pub(crate) call_id: String,
    pub(crate) store: Store,
    pub(crate) on_saved: Arc<dyn Fn(&Artifact) + Send + Sync>,
}

impl ToolContext {
    /// The caller's tenant.
    pub fn tenant(&self) -> &str {
        self.tenant.as_str()
    }

    /// The session's id, which is unique only within the tenant.
    pub fn session_id(&self) -> &str {
        &self.session_id
    }

    /// The run's id, which is unique only within the session.
    pub fn run_id(&self) -> &str {
        &self.run_id
    }

    /// The call's id, which is unique only within the run, and stays the same if the call is repeated after a crash.
    pub fn call_id(&self) -> &str {
        &self.call_id
    }

    /// The session's files, oldest first.
    pub async fn files(&self) -> Result<Vec<Artifact>, ToolError> {
        self.store.files(self.session).await.map_err(tool_error)
    }

    /// The content of one of the session's files.
    pub async fn read_file(&self, name: &str) -> Result<Bytes, ToolError> {
        let mut content = BytesMut::new();
        for index in 0.. {
            match self.store.file_chunk(self.session, name, index).await.map_err(tool_error)? {
                None => return Err(ToolError::new(format!("the session has no file named {name:?}"))),
                Some(chunk) if chunk.is_empty() => break,
                Some(chunk) => content.extend_from_slice(&chunk),
            }
        }
        Ok(content.freeze())
    }

    /// Adds a file to the session, with a media type that follows from its name. The name is made safe and unique, so
    /// tell the model the one that comes back.
    pub async fn save_file(&self, name: &str, data: Bytes) -> Result<Artifact, ToolError> {
        let name = safe_file_name(name);
        let file = NewFile { media_type: media_type_of(&name), name, data };
        let artifact = self.store.put_file(self.session, file).await.map_err(tool_error)?;
        (self.on_saved)(&artifact);
        Ok(artifact)
    }
}

fn tool_error(error: store::Error) -> ToolError {
    ToolError::new(error.to_string())
}

pub fn media_type_of(name: &str) -> String {
    mime_guess::from_path(name).first_or_octet_stream().to_string()
}

/// A name that stays one visible file in one folder on every system.
pub fn safe_file_name(name: &str) -> String {
    const MAX_BYTES: usize = 200;
    let safe: String =
        name.chars().map(|c| if c.is_control() || r#"/\:*?"<>|"#.contains(c) { '_' } else { c }).collect();
    // The end is kept, since it has the extension.
    let safe = safe[safe.ceil_char_boundary(safe.len().saturating_sub(MAX_BYTES))..].trim_matches(['.', ' ']);
    if safe.is_empty() { "file".to_owned() } else { safe.to_owned() }
}
