//! Wires the layers into a service, for `serve` and for commands that run it in process.

mod serve;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;
use tonic::service::Routes;

use crate::{
    api::grpc,
    base::{Cores, Memory, Variables},
    engine::{
        context::{LeafFactory, Services},
        delegation::{self, Delegation},
        executor::{self, Executor},
        journal::sent,
        schemas::{self, Schemas},
        supervisor::{self, Supervisor},
    },
    model::{self, KeyLookup, Models},
    resources::{
        catalog::{self, Catalog},
        documents,
        files::FileTexts,
        meaning::{self, Meaning},
        volcengine::cloud::{self, Cloud},
    },
    sandbox::{self, Sandbox},
    service::{self, Service},
    store::{self, Store},
};
pub use serve::{serve, serve_mcp};

/// What a program adds through the library's builder.
#[derive(Default)]
pub struct Extensions {
    pub catalog: catalog::Extensions,
    pub leaf_factory: Option<Arc<dyn LeafFactory>>,
}

struct Settings {
    service: service::Settings,
    store: store::Settings,
    models: model::Settings,
    sandbox: sandbox::Settings,
    schemas: schemas::Settings,
    memory: Memory,
    cloud: Cloud,
    catalog: catalog::Settings,
    meaning: meaning::Settings,
    delegation: delegation::Settings,
    executor: executor::Settings,
    supervisor: supervisor::Settings,
    documents: documents::Settings,
    max_result_bytes: usize,
    max_map_items: usize,
    max_recorded_bytes: Option<u64>,
}

impl Settings {
    /// Reads every setting before anything is opened, so that all bad ones are reported together.
    fn checked(variables: Variables) -> Result<Self, String> {
        let settings = Self::read(&variables);
        let problems = variables.into_problems();
        if problems.is_empty() { Ok(settings) } else { Err(problems.join("\n")) }
    }

    fn read(variables: &Variables) -> Self {
        let cloud = Cloud::new(cloud::Settings::read(variables));
        Self {
            service: service::Settings::read(variables),
            store: store::Settings::read(variables),
            models: model::Settings::read(variables),
            sandbox: sandbox::Settings::read(variables),
            schemas: schemas::Settings::read(variables),
            memory: Memory::read(variables),
            catalog: catalog::Settings::read(variables, cloud.clone()),
            meaning: meaning::Settings::read(variables),
            cloud,
            delegation: delegation::Settings::read(variables),
            executor: executor::Settings::read(variables),
            supervisor: supervisor::Settings::read(variables),
            documents: documents::Settings::read(variables),
            max_result_bytes: variables.bytes("HANDOFF_MAX_TOOL_RESULT_BYTES", 64 << 10) as usize,
            max_map_items: variables.count(executor::MAX_ITEMS_SETTING, 1000),
            max_recorded_bytes: sent::read_limit(variables),
        }
    }
}

/// Asks `variables` for every setting of a server, and starts nothing.
pub fn read_all_settings(variables: &Variables) {
    serve::ServerSettings::read(variables);
    Settings::read(variables);
}

/// The service, and the parts of it that have to be started and stopped.
pub struct App {
    service: Service,
    supervisor: Arc<Supervisor>,
    services: Arc<Services>,
}

impl App {
    /// The service inside a command's own process. An error has one line for each problem.
    pub async fn embedded(variables: Variables, extensions: Extensions) -> Result<Self, String> {
        Self::assemble(Settings::checked(variables)?, extensions, Cores::shared()).await
    }

    /// What the generated client takes in place of a channel.
    pub fn routes(&self) -> Routes {
        grpc::routes(self.service.clone(), Arc::default())
    }

    pub async fn close(self) {
        const LIMIT: Duration = Duration::from_secs(5);
        self.supervisor.drain(Instant::now()).await;
        let Services { catalog, sandbox, store, .. } = &*self.services;
        let closing = async { tokio::join!(catalog.close(), sandbox.close(), store.close()) };
        let _ = tokio::time::timeout(LIMIT, closing).await;
    }

    async fn assemble(settings: Settings, extensions: Extensions, cores: Cores) -> Result<Self, String> {
        let key_lookup = settings.cloud.has_credentials().then(|| Arc::new(settings.cloud) as Arc<dyn KeyLookup>);
        let models = Models::new(settings.models, key_lookup, &settings.memory);
        let meaning = Meaning::new(settings.meaning, &models)?;
        let store = Store::open(settings.store).await.map_err(|error| error.to_string())?;
        let sandbox = Sandbox::start(settings.sandbox);
        let services = Arc::new(Services {
            models,
            catalog: Catalog::new(settings.catalog, extensions.catalog, meaning, store.clone(), sandbox.clone()),
            store: store.clone(),
            sandbox,
            memory: settings.memory.clone(),
            schemas: Schemas::new(settings.schemas),
            file_texts: FileTexts::new(settings.documents),
            leaf_factory: extensions.leaf_factory,
            max_tools: settings.delegation.limits.max_tools,
            max_result_bytes: settings.max_result_bytes,
            max_map_items: settings.max_map_items,
            max_recorded_bytes: settings.max_recorded_bytes,
        });
        let delegation = Arc::new(Delegation::new(settings.delegation, services.clone()));
        let executor = Executor::new(settings.executor, services.clone(), delegation.clone());
        let supervisor = Supervisor::new(settings.supervisor, executor, store, settings.memory, cores.clone());
        let service = Service::new(settings.service, services.clone(), delegation, supervisor.clone(), cores);
        Ok(Self { service, supervisor, services })
    }
}
