//! Where resources come from: asking the sources, ranking what they offer, and mounting a ref as tools.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    sandbox::Sandbox,
    store::{SessionKey, Store},
    tools::Tool,
    types::Variables,
};

pub struct Settings {}

impl Settings {
    pub fn read(_variables: &Variables) -> Self {
        todo!()
    }
}

/// What a program adds through the library's builder.
#[derive(Default)]
pub struct Extensions {}

/// Something that an LLM node can bind.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resource {
    pub(crate) reference: String,
    pub(crate) kind: ResourceKind,
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) source: String,
    pub(crate) version: Option<String>,
    /// What its source needs to fetch it. It is stored, but never shown to a caller or a model.
    pub(crate) locator: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResourceKind {
    Skill,
    KnowledgeBase,
    Tool,
}

pub struct Query {
    /// As given; the catalog trims them and keeps the first five distinct ones.
    pub keywords: Vec<String>,
    pub max_resources: usize,
    pub skill_source_ids: Vec<String>,
}

pub struct Collected {
    pub resources: Vec<Arc<Resource>>,
    /// The refs of the skills in `resources` that matched a keyword, best first.
    pub matching_skills: Vec<String>,
    pub sources: Vec<SourceReport>,
}

pub struct SourceReport {
    pub source: String,
    pub status: SourceStatus,
    pub count: usize,
    pub omitted: usize,
    /// Short enough for a prompt.
    pub message: String,
    /// Each item that was skipped, mended or failed, and why.
    pub notes: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceStatus {
    Ok,
    Skipped,
    Error,
}

/// A resource as an agent holds it: a skill by its digest, a tool by its schema. The serde form is the stored one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pin {}

/// What a node's pins give it.
#[derive(Default)]
pub struct Mounted {
    pub tools: Vec<Arc<dyn Tool>>,
    /// The name and description of each skill.
    pub skills: Vec<(String, String)>,
}

/// A cheap handle on all sources.
#[derive(Clone)]
pub struct Catalog {}

#[allow(unused_variables)]
impl Catalog {
    /// Returns at once, without contacting a source.
    pub fn new(settings: Settings, extensions: Extensions, store: Store, sandbox: Sandbox) -> Self {
        todo!()
    }
    /// Asks all sources at once, each under a deadline.
    pub async fn collect(&self, query: &Query) -> Collected {
        todo!()
    }
    /// Looks up a saved team's ref without a collection.
    pub async fn find(&self, reference: &str) -> Result<Arc<Resource>, String> {
        todo!()
    }
    /// Fetches a resource and fixes its content, so that every replica can mount it while the session lasts.
    pub async fn pin(&self, resource: &Resource, session: SessionKey) -> Result<Pin, String> {
        todo!()
    }
    /// The tools for one node. It fails if a pin cannot be had as it was, or if two skills have one name.
    pub async fn mount(&self, pins: &[Pin]) -> Result<Mounted, String> {
        todo!()
    }
    /// Stops what the sources started.
    pub async fn close(&self) {
        todo!()
    }
}
