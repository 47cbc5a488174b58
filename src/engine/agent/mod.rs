//! One LLM node: its prompt, and the loop of model and tools.

mod calls;
mod model_loop;
mod output_schema;
mod prepare;
mod prompt;
mod routes;
mod toolbox;

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Map, Value};

use crate::{
    base::{Failure, ToolSpec},
    engine::{
        context::{Scope, Stage},
        format::{CallOutcome, Place, Team},
    },
    store,
};
pub use output_schema::OutputSchema;
pub use prepare::{Equipment, Outfitter};
pub use prompt::conversation;
pub use routes::Routes;

/// Names that no bound, Python or client tool may have.
pub const RESERVED_TOOLS: [&str; 2] = [toolbox::EXIT_LOOP, routes::CHOOSE_ROUTE];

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
        model_loop::Turns::new(stage, self).run().await.map_err(name)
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
