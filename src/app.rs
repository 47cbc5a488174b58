//! Wires the layers into a service, for `serve` and for commands that run it in process.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;
use tonic::service::Routes;
use tracing_subscriber::EnvFilter;

use crate::{
    agent::{LeafFactory, Services},
    catalog::{self, Catalog},
    delegation::{self, Delegation},
    model::{self, Models},
    run::{self, Executor},
    sandbox::{self, Sandbox},
    server::{self, Service},
    session::{self, Sessions},
    store::{self, Store},
    types::Variables,
};

/// What a program adds through the library's builder.
#[derive(Default)]
pub struct Extensions {
    pub catalog: catalog::Extensions,
    pub leaf_factory: Option<Arc<dyn LeafFactory>>,
}

/// Serves until SIGTERM or Ctrl-C, then drains. It sets up logging, and prints `listening on ADDRESS` once ready.
/// An error has one line for each problem.
pub async fn serve(variables: Variables, extensions: Extensions) -> Result<(), String> {
    // rmcp logs whole URLs and messages, which may hold keys.
    let filter = EnvFilter::new(variables.text("HANDOFF_LOG").unwrap_or_else(|| "warn".to_owned()) + ",rmcp=off");
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).init();
    let shutdown = shutdown_signal().map_err(|error| format!("cannot listen for signals: {error}"))?;
    let (service, settings) = assemble(variables, extensions).await?;
    service.delegation.services.sandbox.probe_in_background();
    service.sessions.adopt_orphans();
    let served = server::serve(service.clone(), &settings, shutdown).await;
    close(&service).await;
    served
}

/// The service inside a command's own process.
pub struct Embedded {
    service: Service,
    settings: server::Settings,
}

impl Embedded {
    /// An error has one line for each problem.
    pub async fn start(variables: Variables, extensions: Extensions) -> Result<Self, String> {
        let (service, settings) = assemble(variables, extensions).await?;
        Ok(Self { service, settings })
    }

    /// What the generated client takes in place of a channel.
    pub fn routes(&self) -> Routes {
        server::routes(self.service.clone(), &self.settings)
    }

    pub async fn close(self) {
        close(&self.service).await;
    }
}

/// Reads every setting before it opens anything, so that all bad ones are reported together.
async fn assemble(variables: Variables, extensions: Extensions) -> Result<(Service, server::Settings), String> {
    let server = server::Settings::read(&variables);
    let store = store::Settings::read(&variables);
    let models = model::Settings::read(&variables);
    let sandbox = sandbox::Settings::read(&variables);
    let catalog = catalog::Settings::read(&variables);
    let delegation = delegation::Settings::read(&variables);
    let run = run::Settings::read(&variables);
    let sessions = session::Settings::read(&variables);
    let max_result_bytes = variables.bytes("HANDOFF_MAX_TOOL_RESULT", 64 << 10) as usize;
    let problems = variables.into_problems();
    if !problems.is_empty() {
        return Err(problems.join("\n"));
    }

    let store = Store::open(store).await.map_err(|error| error.to_string())?;
    let sandbox = Sandbox::start(sandbox);
    let catalog = Catalog::new(catalog, extensions.catalog, store.clone(), sandbox.clone());
    let services = Arc::new(Services {
        models: Models::new(models, catalog.key_lookup()),
        store,
        catalog,
        sandbox,
        leaf_factory: extensions.leaf_factory,
        max_tools: delegation.limits.max_tools,
        max_result_bytes,
    });
    let delegation = Arc::new(Delegation::new(delegation, services.clone()));
    let sessions = Sessions::new(sessions, Executor { settings: run, services, delegator: delegation.clone() });
    Ok((Service { sessions, delegation, heartbeat: server.heartbeat }, server))
}

async fn close(service: &Service) {
    const LIMIT: Duration = Duration::from_secs(5);
    let services = &service.delegation.services;
    service.sessions.drain(Instant::now()).await;
    let closing = async { tokio::join!(services.catalog.close(), services.sandbox.close(), services.store.close()) };
    let _ = tokio::time::timeout(LIMIT, closing).await;
}

/// The handlers are in place once this returns, so a signal right after the ready line is not missed.
fn shutdown_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
