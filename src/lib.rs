//! The `handoff` service as a library, for programs that add their own resources to it.

mod agent;
mod app;
mod blueprint;
mod catalog;
mod cli;
mod cloud;
mod delegation;
mod journal;
mod model;
mod net;
mod proto;
mod run;
mod sandbox;
mod server;
mod session;
mod skill;
mod store;
mod team;
mod telemetry;
mod tools;
mod types;

use std::sync::Arc;

pub use agent::{Leaf, LeafFactory};
pub use async_trait::async_trait;
pub use catalog::{Content, KnowledgeFactory, Listing, Resource, ResourceKind, ResourceSource, Search, Unlisted};
pub use skill::SkillFiles;
pub use tools::{
    Tool, ToolContext, ToolError,
    knowledge::{Hit, KnowledgeBase},
};
pub use types::{Artifact, ToolSpec};

/// Builds a `handoff` program with extensions of your own.
#[derive(Default)]
pub struct Builder {
    extensions: app::Extensions,
}

impl Builder {
    /// The standard program, with no extensions.
    pub fn new() -> Self {
        Self::default()
    }

    /// Offers the resources of `source` beside the standard ones.
    pub fn resource_source(mut self, source: impl ResourceSource + 'static) -> Self {
        self.extensions.catalog.sources.push(Arc::new(source));
        self
    }

    /// Asks `factory` first for every knowledge base that a node binds.
    pub fn knowledge_factory(mut self, factory: impl KnowledgeFactory + 'static) -> Self {
        self.extensions.catalog.knowledge_factory = Some(Arc::new(factory));
        self
    }

    /// Lets `factory` change every LLM node of every blueprint.
    pub fn leaf_factory(mut self, factory: impl LeafFactory + 'static) -> Self {
        self.extensions.leaf_factory = Some(Arc::new(factory));
        self
    }

    /// Runs the command that the process's arguments name. Call it from `main`, outside any async runtime.
    pub fn run(self) -> std::process::ExitCode {
        tools::document::serve_if_worker();
        cli::main(self.extensions)
    }
}
