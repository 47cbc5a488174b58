//! Wires the layers into a service, for `serve` and for commands that run it in process.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;
use tonic::service::Routes;

use crate::{
    api::grpc::{Service, StreamSettings},
    api::transport,
    base::{
        Cores, Variables,
        telemetry::{self, Telemetry},
    },
    engine::{
        context::{LeafFactory, Services},
        delegation::{self, Delegation},
        executor::{self, Executor},
        supervisor::{self, Supervisor},
    },
    model::{self, Models},
    resources::catalog::{self, Catalog},
    sandbox::{self, Sandbox},
    store::{self, Store},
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
    let (listening, telemetry) = (transport::Settings::read(&variables), telemetry::Settings::read(&variables));
    let settings = Settings::read(variables)?;
    let telemetry = Telemetry::start(telemetry)?;
    let shutdown = shutdown_signal().map_err(|error| format!("cannot listen for signals: {error}"))?;
    allow_all_descriptors();
    let (cores, _threads) = Cores::start().map_err(|error| format!("cannot start threads: {error}"))?;
    let service = assemble(settings, extensions, cores).await?;
    service.delegation.services.sandbox.probe_in_background();
    service.supervisor.adopt_orphans();
    let served = transport::serve(service.clone(), listening, shutdown).await;
    close(&service).await;
    telemetry.close().await;
    served
}

/// The service inside a command's own process.
pub struct Embedded(Service);

impl Embedded {
    /// An error has one line for each problem.
    pub async fn start(variables: Variables, extensions: Extensions) -> Result<Self, String> {
        Ok(Self(assemble(Settings::read(variables)?, extensions, Cores::shared()).await?))
    }

    /// What the generated client takes in place of a channel.
    pub fn routes(&self) -> Routes {
        transport::routes(self.0.clone())
    }

    pub async fn close(self) {
        close(&self.0).await;
    }
}

struct Settings {
    streams: StreamSettings,
    store: store::Settings,
    models: model::Settings,
    sandbox: sandbox::Settings,
    catalog: catalog::Settings,
    delegation: delegation::Settings,
    run: executor::Settings,
    supervisor: supervisor::Settings,
    max_result_bytes: usize,
}

impl Settings {
    /// Reads every setting before anything is opened, so that all bad ones are reported together.
    fn read(variables: Variables) -> Result<Self, String> {
        let settings = Self {
            streams: StreamSettings::read(&variables),
            store: store::Settings::read(&variables),
            models: model::Settings::read(&variables),
            sandbox: sandbox::Settings::read(&variables),
            catalog: catalog::Settings::read(&variables),
            delegation: delegation::Settings::read(&variables),
            run: executor::Settings::read(&variables),
            supervisor: supervisor::Settings::read(&variables),
            max_result_bytes: variables.bytes("HANDOFF_MAX_TOOL_RESULT_BYTES", 64 << 10) as usize,
        };
        let problems = variables.into_problems();
        if problems.is_empty() { Ok(settings) } else { Err(problems.join("\n")) }
    }
}

async fn assemble(settings: Settings, extensions: Extensions, cores: Cores) -> Result<Service, String> {
    let store = Store::open(settings.store).await.map_err(|error| error.to_string())?;
    let sandbox = Sandbox::start(settings.sandbox);
    let catalog = Catalog::new(settings.catalog, extensions.catalog, store.clone(), sandbox.clone());
    let services = Arc::new(Services {
        models: Models::new(settings.models, catalog.key_lookup()),
        store,
        catalog,
        sandbox,
        leaf_factory: extensions.leaf_factory,
        max_tools: settings.delegation.limits.max_tools,
        max_result_bytes: settings.max_result_bytes,
    });
    let delegation = Arc::new(Delegation::new(settings.delegation, services.clone()));
    let executor = Executor { settings: settings.run, services, delegator: delegation.clone() };
    Ok(Service { supervisor: Supervisor::new(settings.supervisor, executor), delegation, streams: settings.streams, cores })
}

/// Each live run has a connection to its model, and the usual soft limit is 1,024.
fn allow_all_descriptors() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

async fn close(service: &Service) {
    const LIMIT: Duration = Duration::from_secs(5);
    let services = &service.delegation.services;
    service.supervisor.drain(Instant::now()).await;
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
