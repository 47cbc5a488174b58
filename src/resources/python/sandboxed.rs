//! Gives sandboxed code the files of the session that called it.

use async_trait::async_trait;
use bytes::Bytes;

use crate::{
    base::{Artifact, Tenant},
    resources::tool::{ToolContext, ToolError},
    sandbox::{Error, Session},
};

#[async_trait]
impl Session for ToolContext {
    fn owner(&self) -> &Tenant {
        &self.tenant
    }

    fn identity(&self) -> String {
        format!("{:?}", self.session)
    }

    async fn list(&self) -> Result<Vec<Artifact>, Error> {
        self.files().await.map_err(sandbox_error)
    }

    async fn read(&self, name: &str) -> Result<Bytes, Error> {
        self.read_file(name).await.map_err(sandbox_error)
    }

    async fn save(&self, name: &str, data: Bytes) -> Result<Artifact, Error> {
        self.save_file(name, data).await.map_err(sandbox_error)
    }
}

fn sandbox_error(error: ToolError) -> Error {
    Error::new(error.to_string())
}

impl From<Error> for ToolError {
    fn from(error: Error) -> Self {
        Self::new(error.to_string())
    }
}
