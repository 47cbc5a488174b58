//! How a program built on the library changes LLM nodes.

use std::sync::Arc;

use async_trait::async_trait;

use crate::resources::tool::Tool;

/// An LLM node as a [`LeafFactory`] may change it.
#[non_exhaustive]
pub struct Leaf {
    /// The caller's tenant.
    pub tenant: String,
    /// The blueprint's name.
    pub agent: String,
    /// The node's id.
    pub node: String,
    /// The start of its system message.
    pub instruction: String,
    /// Its model and the fallbacks. Empty: the main model.
    pub model_names: Vec<String>,
    /// What it binds and its Python tools.
    pub tools: Vec<Arc<dyn Tool>>,
}

/// Has the last word on every LLM node of a blueprint.
#[async_trait]
pub trait LeafFactory: Send + Sync {
    /// Called when the agent is created, and whenever a run of it starts or resumes, so it should give the same result
    /// each time. A saved team is created as its run starts, so one call serves for both. An error fails the blueprint or the run.
    async fn build(&self, leaf: Leaf) -> Result<Leaf, String>;
}
