//! The `handoff` service as a library, for programs that add their own resources to it.

mod api;
mod app;
mod base;
mod blueprint;
mod cli;
mod engine;
mod model;
mod resources;
mod sandbox;
mod service;
mod store;

use std::sync::Arc;

pub use async_trait::async_trait;
pub use base::{Artifact, ToolSpec};
pub use engine::context::{Leaf, LeafFactory};
pub use resources::{
    knowledge::{Hit, KnowledgeBase},
    skills::SkillFiles,
    source::{Content, KnowledgeFactory, Listing, Resource, ResourceKind, ResourceSource, Search, Unlisted},
    tool::{Tool, ToolContext, ToolError},
};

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
        resources::documents::serve_if_worker();
        engine::schemas::serve_if_worker();
        base::limit_arenas();
        store::configure_sqlite();
        cli::main(self.extensions)
    }
}
