//! Volcengine and BytePlus: credentials, signing and API calls.

mod api;
mod credentials;
mod endpoint;
mod error;
mod keys;
mod request;
mod settings;
mod sign;
mod tos;

use std::sync::Arc;

use secrecy::SecretString;

use crate::base::LazyClient;

pub use api::{Api, text_at};
pub use credentials::Credentials;
pub use endpoint::Endpoint;
pub use error::Error;
pub use keys::AccountKey;
pub use request::{Request, Response, Retry};
pub use settings::{Provider, Settings};
pub use sign::{Scope, Style};

/// A cheap handle on the operator's cloud account.
#[derive(Clone)]
pub struct Cloud(Arc<Inner>);

struct Inner {
    settings: Settings,
    client: LazyClient,
    keys: moka::future::Cache<AccountKey, SecretString>,
}

impl Cloud {
    /// Returns at once, without reading a file or contacting a host.
    pub fn new(settings: Settings) -> Self {
        let keys = moka::future::Cache::builder().time_to_live(keys::KEPT_FOR).build();
        Self(Arc::new(Inner { settings, client: LazyClient::default(), keys }))
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// The account's current credentials. The error says what to set, so it suits a skipped source.
    pub async fn credentials(&self) -> Result<Credentials, Error> {
        self.settings().credentials.current().await
    }

    /// Whether credentials are set or the IAM file exists.
    pub fn has_credentials(&self) -> bool {
        self.settings().credentials.exist()
    }
}
