//! One LLM node: its prompt, and the loop of model and tools.

mod activity;
pub mod budget;
mod calls;
mod equipment;
mod output_schema;
mod prompt;
mod routes;
mod toolbox;
mod turns;

use std::{collections::HashSet, sync::Arc};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Map, Value};

use crate::{
    catalog::Catalog,
    journal::{CallOutcome, Journal, Place},
    model::{Message, Models},
    sandbox::Sandbox,
    store::{self, Durable, SessionKey, Store},
    team::Team,
    types::{Failure, Tenant, ToolSpec},
};
pub use activity::Activity;
pub use budget::Budget;
pub use equipment::{Equipment, Leaf, LeafFactory, Outfitter};
pub use output_schema::OutputSchema;
pub use prompt::conversation;
pub use routes::Routes;

/// Names that no bound, Python or client tool may have.
pub const RESERVED_TOOLS: [&str; 2] = [toolbox::EXIT_LOOP, routes::CHOOSE_ROUTE];

/// What all runs share.
pub struct Services {
    pub store: Store,
    pub models: Models,
    pub catalog: Catalog,
    pub sandbox: Sandbox,
    pub leaf_factory: Option<Arc<dyn LeafFactory>>,
    pub max_tools: usize,
    pub max_result_bytes: usize,
}

/// One session of one tenant.
#[derive(Clone)]
pub struct Scope {
    pub tenant: Tenant,
    pub session_id: Arc<str>,
    pub session: SessionKey,
    /// How its collection and agents are written: a run's journal follows them, and a caller's own call does not.
    pub durable: Durable,
}

/// What all nodes of one run share.
pub struct Stage {
    pub services: Arc<Services>,
    pub scope: Scope,
    pub run_id: Arc<str>,
    pub journal: Arc<Journal>,
    pub activity: Arc<Activity>,
    pub budget: Budget,
    pub main_models: Vec<String>,
    pub conversation: Vec<Message>,
    pub message: Arc<str>,
    /// Oldest first, each with whether it came with the message.
    pub files: Arc<Mutex<Vec<(String, bool)>>>,
    pub client_tools: Vec<ToolSpec>,
    pub require_approval: HashSet<String>,
}

/// The coordinator's guidance and tools, which a higher layer supplies.
#[async_trait]
pub trait Delegator: Send + Sync {
    async fn brief(&self, scope: &Scope) -> store::Result<(String, Vec<Arc<ToolSpec>>)>;

    /// Safe to repeat. A handoff comes back as the outcome's `steer`.
    async fn call(&self, stage: &Stage, name: &str, arguments: &Map<String, Value>) -> CallOutcome;
}

/// One start of an LLM node.
pub struct Assignment<'a> {
    pub place: &'a Arc<Place>,
    pub equipment: &'a Equipment,
    pub task: &'a str,
    /// What led to it, labelled.
    pub notes: Vec<Arc<str>>,
    pub in_loop: bool,
    /// A loop's output is this node's, and there is none yet.
    pub owes_output: bool,
    pub routes: Option<&'a Routes>,
    pub schema: Option<&'a OutputSchema>,
    pub delegator: Option<(&'a dyn Delegator, &'a [Arc<ToolSpec>])>,
}

impl<'a> Assignment<'a> {
    pub fn new(place: &'a Arc<Place>, equipment: &'a Equipment) -> Self {
        Self {
            place,
            equipment,
            task: "",
            notes: Vec::new(),
            in_loop: false,
            owes_output: false,
            routes: None,
            schema: None,
            delegator: None,
        }
    }

    /// Replays what the journal has of this execution, and does the rest.
    pub async fn run(&self, stage: &Stage) -> Result<Finished, Failure> {
        let name =
            |failure: Failure| Failure { message: format!("{}: {}", self.place.node, failure.message), ..failure };
        turns::Turns::new(stage, self).run().await.map_err(name)
    }
}

#[derive(Default)]
pub struct Finished {
    /// Empty if the node had nothing to say.
    pub output: Arc<str>,
    pub exit_loop: bool,
    pub route: Option<String>,
    pub handoff: Option<Arc<Team>>,
}
