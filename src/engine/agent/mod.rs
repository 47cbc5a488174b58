//! One LLM node: its prompt, and the loop of model and tools.

mod calls;
mod compaction;
mod files;
mod json_in_text;
mod judge;
mod led;
mod loop_exit;
pub mod material;
pub mod memory;
mod mistakes;
mod model_call;
mod model_loop;
mod output_schema;
mod place;
mod prepare;
mod prompt;
mod results;
mod routes;
mod system;
mod toolbox;
mod transcript;
mod window;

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
pub use place::{Draft, LoopPart, Reader, Review, Round};
pub use prepare::{NodePreparer, PreparedNode};
pub use routes::Routes;
pub use transcript::shown_task;

/// Names that no bound, Python or client tool may have.
pub const RESERVED_TOOLS: [&str; 2] = [loop_exit::EXIT_LOOP, routes::CHOOSE_ROUTE];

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
    /// In its tag.
    pub task: Option<Arc<str>>,
    /// What led to it, each in its tag.
    pub notes: Vec<Arc<str>>,
    /// Its team has other LLM nodes.
    pub is_step: bool,
    pub reader: Reader,
    /// Its output is to be the run's.
    pub is_final: bool,
    pub round: Option<Round>,
    pub loop_part: Option<LoopPart>,
    pub routes: Option<&'a Routes>,
    pub schema: Option<&'a OutputSchema>,
    pub delegator: Option<(&'a dyn Delegator, &'a [Arc<ToolSpec>])>,
}

impl<'a> LlmInput<'a> {
    /// For a node that answers the user by itself.
    pub fn new(execution: &'a Arc<Execution>, prepared: &'a PreparedNode) -> Self {
        Self {
            execution,
            prepared,
            task: None,
            notes: Vec::new(),
            is_step: false,
            reader: Reader::User,
            is_final: true,
            round: None,
            loop_part: None,
            routes: None,
            schema: None,
            delegator: None,
        }
    }

    /// Replays what the journal has of this execution, and does the rest.
    pub async fn run(&self, context: &RunContext) -> Result<LlmOutput, Failure> {
        model_loop::run(context, self).await.map_err(|failure| self.name_failure(failure))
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
    pub routes: Vec<String>,
    /// In their tags, if the node may have another round.
    pub loaded_skills: Vec<Arc<str>>,
    pub handoff: Option<Arc<Team>>,
    /// After how many replies a coordinator proved unable to use its tools.
    pub gave_up_after: Option<usize>,
}
