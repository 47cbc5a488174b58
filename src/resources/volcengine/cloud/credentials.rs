//! The account's keys, from variables or from the IAM file that the platform rotates.

use std::path::PathBuf;

use secrecy::SecretString;
use serde_json::Value;

use super::{Error, Provider, text_at};
use crate::base::{Variables, decode_text};

const IAM_FILE: &str = "/var/run/secrets/iam/credential";

/// An access key pair, with a token if it is a temporary (STS) one.
#[derive(Clone)]
pub struct Credentials {
    pub(super) access_key: SecretString,
    pub(super) secret_key: SecretString,
    pub(super) session_token: Option<SecretString>,
}

impl Credentials {
    /// Reads `{prefix}_ACCESS_KEY`, `{prefix}_SECRET_KEY` and `{prefix}_SESSION_TOKEN`.
    pub fn read(variables: &Variables, prefix: &str) -> Option<Self> {
        Some(Self {
            access_key: variables.secret(&format!("{prefix}_ACCESS_KEY"))?,
            secret_key: variables.secret(&format!("{prefix}_SECRET_KEY"))?,
            session_token: variables.secret(&format!("{prefix}_SESSION_TOKEN")),
        })
    }
}

/// Where credentials come from. All fields are taken from one place, never mixed.
#[derive(Clone)]
pub(super) struct Source {
    fixed: Option<Credentials>,
    file: PathBuf,
    prefix: &'static str,
}

impl Source {
    pub fn read(variables: &Variables, provider: Provider) -> Self {
        let prefix = provider.prefix();
        let mut fixed = Credentials::read(variables, prefix);
        if let (Some(fixed), Provider::Volcengine) = (&mut fixed, provider) {
            fixed.session_token = fixed.session_token.take().or_else(|| variables.secret("VOLC_SESSIONTOKEN"));
        }
        Self { fixed, file: variables.text("HANDOFF_IAM_FILE").unwrap_or_else(|| IAM_FILE.into()).into(), prefix }
    }

    pub fn exist(&self) -> bool {
        self.fixed.is_some() || self.file.exists()
    }

    /// The file is read for every request, so a rotation takes effect at once.
    pub async fn current(&self) -> Result<Credentials, Error> {
        if let Some(credentials) = &self.fixed {
            return Ok(credentials.clone());
        }
        let unusable = |reason: &str| Error::new(format!("the IAM file {} {reason}", self.file.display()));
        // Most servers have no such file, and every collection asks. Looking costs less than waking a thread to read.
        if let Ok(false) = self.file.try_exists() {
            return Err(Error::new(format!(
                "no cloud credentials: set {0}_ACCESS_KEY and {0}_SECRET_KEY",
                self.prefix
            )));
        }
        let bytes = tokio::fs::read(&self.file).await.map_err(|error| unusable(&format!("cannot be read: {error}")))?;
        // The parser's own message could quote a key.
        let file: Value = decode_text(&bytes)
            .and_then(|text| serde_json::from_str(&text).ok())
            .ok_or_else(|| unusable("is not JSON"))?;
        let field = |name: &str| text_at(&file, &[name]).map(SecretString::from);
        let required = |name: &str| field(name).ok_or_else(|| unusable(&format!("has no {name}")));
        Ok(Credentials {
            access_key: required("access_key_id")?,
            secret_key: required("secret_access_key")?,
            session_token: field("session_token"),
        })
    }
}
