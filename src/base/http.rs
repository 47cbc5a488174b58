//! The one place that builds HTTP clients.

use std::{error::Error, time::Duration};

use reqwest::{Client, ClientBuilder};
use tokio::sync::OnceCell;

use super::blocking;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A client that is built on first use and off the async threads, since loading the system's certificates is slow.
#[derive(Default)]
pub struct LazyClient(OnceCell<Client>);

impl LazyClient {
    /// `configure` is used only until it has once succeeded. It gets our user agent and a timeout for connecting.
    pub async fn get(&self, configure: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Result<&Client, String> {
        if let Some(client) = self.0.get() {
            return Ok(client);
        }
        let agent = concat!("handoff/", env!("CARGO_PKG_VERSION"));
        let builder = Box::new(configure(Client::builder().user_agent(agent).connect_timeout(CONNECT_TIMEOUT)));
        let failed = |error: reqwest::Error| format!("cannot set up HTTPS: {}", error.source().unwrap_or(&error));
        Box::pin(self.0.get_or_try_init(|| blocking(move || builder.build().map_err(failed)))).await
    }
}
