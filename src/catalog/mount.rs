//! Fixes what an agent binds, and turns it into a node's tools.

use std::sync::Arc;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::{Catalog, Content, Resource, ResourceKind};
use crate::{
    store::SessionKey,
    tools::{
        Tool,
        knowledge::{self, BoundBase},
    },
    types::ToolSpec,
};

/// A resource as an agent holds it: a skill by its digest, a tool by its schema. The serde form is the stored one.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pin {
    KnowledgeBase { resource: Resource },
    Tool { resource: Resource, spec: ToolSpec },
}

/// What a node's pins give it.
#[derive(Default)]
pub struct Mounted {
    pub tools: Vec<Arc<dyn Tool>>,
    /// The name and description of each skill.
    pub skills: Vec<(String, String)>,
}

enum Part {
    KnowledgeBase(BoundBase),
    Tool(Arc<dyn Tool>),
}

impl Catalog {
    /// Fetches a resource and fixes its content, so that every replica can mount it while the session lasts.
    pub async fn pin(&self, resource: &Resource, _session: SessionKey) -> Result<Pin, String> {
        Ok(match self.open(resource).await? {
            Content::Tool(tool) => Pin::Tool { resource: resource.clone(), spec: tool.spec().clone() },
            Content::KnowledgeBase(_) => Pin::KnowledgeBase { resource: resource.clone() },
        })
    }

    /// The tools for one node. It fails if a pin cannot be had as it was, or if two skills have one name.
    pub async fn mount(&self, pins: &[Pin]) -> Result<Mounted, String> {
        let mut mounted = Mounted::default();
        let mut bases = Vec::new();
        for part in try_join_all(pins.iter().map(|pin| self.restore(pin))).await? {
            match part {
                Part::KnowledgeBase(base) => bases.push(base),
                Part::Tool(tool) => mounted.tools.push(tool),
            }
        }
        if !bases.is_empty() {
            mounted.tools.push(knowledge::search_tool(bases));
        }
        Ok(mounted)
    }

    async fn restore(&self, pin: &Pin) -> Result<Part, String> {
        let (Pin::KnowledgeBase { resource } | Pin::Tool { resource, .. }) = pin;
        let reference = &resource.reference;
        let content = self.open(resource).await.map_err(|reason| format!("{reference} is unavailable: {reason}"))?;
        match (pin, content) {
            (Pin::KnowledgeBase { .. }, Content::KnowledgeBase(base)) => {
                Ok(Part::KnowledgeBase(BoundBase { reference: reference.clone(), name: resource.name.clone(), base }))
            }
            (Pin::Tool { spec, .. }, Content::Tool(tool))
                if tool.spec().name == spec.name && tool.spec().parameters == spec.parameters =>
            {
                Ok(Part::Tool(tool))
            }
            _ => Err(format!("the schema of {reference} has changed since the agent was created; create it again")),
        }
    }

    async fn open(&self, resource: &Resource) -> Result<Content, String> {
        let inner = &self.0;
        let open = async {
            if let (ResourceKind::KnowledgeBase, Some(factory)) = (resource.kind, &inner.knowledge_factory)
                && let Some(base) = factory.mount(resource).await?
            {
                return Ok(Content::KnowledgeBase(base));
            }
            match inner.sources.iter().find(|source| source.name() == resource.source) {
                Some(source) => source.open(resource).await,
                None => Err(format!("this server has no source named {}", resource.source)),
            }
        };
        tokio::time::timeout(inner.open_timeout, open).await.unwrap_or_else(|_| {
            Err(format!("it took over {} (HANDOFF_RESOURCE_TIMEOUT)", humantime::format_duration(inner.open_timeout)))
        })
    }
}
