//! One LLM node: its prompt, and the loop of model and tools.

mod calls;
mod files;
mod led;
pub mod material;
mod mistakes;
mod model_loop;
mod output_schema;
mod prepare;
mod prompt;
mod results;
mod routes;
mod toolbox;

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Map, Value};

use crate::{
    base::{Failure, ToolSpec},
    engine::{
        context::{RunContext, SessionScope},
        format::{CallOutcome, Execution, Team},
    },
    store,
};
pub use led::{Form, LedSteps, MAX_PRELOADED_SKILLS};
pub use output_schema::OutputSchema;
pub use prepare::{NodePreparer, PreparedNode};
pub use prompt::conversation;
pub use routes::Routes;

/// Names that no bound, Python or client tool may have.
pub const RESERVED_TOOLS: [&str; 2] = [toolbox::EXIT_LOOP, routes::CHOOSE_ROUTE];

/// The coordinator's guidance and tools, which a higher layer supplies.
#[async_trait]
pub trait Delegator: Send + Sync {
    async fn guidance(&self, scope: &SessionScope) -> store::Result<(String, Vec<Arc<ToolSpec>>)>;

    /// Runs the coordinator's execution, to its answer or its handoff.
    async fn coordinate(&self, context: &RunContext, input: &LlmInput<'_>) -> Result<LlmOutput, Failure>;

    /// Safe to repeat. A handoff comes back as the outcome's `control`.
    async fn call(&self, context: &RunContext, name: &str, arguments: &Map<String, Value>) -> CallOutcome;
}

/// One start of an LLM node.
pub struct LlmInput<'a> {
    pub execution: &'a Arc<Execution>,
    pub prepared: &'a PreparedNode,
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

impl<'a> LlmInput<'a> {
    pub fn new(execution: &'a Arc<Execution>, prepared: &'a PreparedNode) -> Self {
        Self {
            execution,
            prepared,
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
    pub async fn run(&self, context: &RunContext) -> Result<LlmOutput, Failure> {
        model_loop::ModelLoop::new(context, self).run().await.map_err(|failure| self.name_failure(failure))
    }

    pub fn name_failure(&self, failure: Failure) -> Failure {
        Failure { message: format!("{}: {}", self.execution.node, failure.message), ..failure }
    }
}

#[derive(Default)]
pub struct LlmOutput {
    /// Empty if the node had nothing to say.
    pub output: Arc<str>,
    pub exit_loop: bool,
    pub route: Option<String>,
    pub handoff: Option<Arc<Team>>,
    /// After how many replies a coordinator proved unable to use its tools.
    pub gave_up_after: Option<usize>,
}
