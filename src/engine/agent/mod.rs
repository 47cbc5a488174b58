//! One LLM node: its prompt, and the loop of model and tools.

mod approval;
mod ask_user;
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
mod steering;
mod subteams;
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
pub use calls::MAX_CALLS;
pub use files::read_store;
pub use led::{Form, LedSteps, MAX_PRELOADED_SKILLS};
pub use output_schema::OutputSchema;
pub use place::{Draft, LoopPart, Reader, Review, Round};
pub use prepare::{NodePreparer, PreparedNode, PreparedNodes};
pub use routes::Routes;
pub use subteams::{DELEGATE, Delegates, RETURN_RESULT, Returned, SubteamRunner, wants_result};
pub use transcript::shown_task;

/// Names that no bound, Python or client tool may have.
pub const RESERVED_TOOLS: [&str; 2] = [loop_exit::EXIT_LOOP, routes::CHOOSE_ROUTE];

/// The tools that the server gives a node only where it needs them.
pub const OCCASIONAL_TOOLS: [&str; 5] =
    [loop_exit::EXIT_LOOP, routes::CHOOSE_ROUTE, "read_file", ask_user::ASK_USER, subteams::DELEGATE];

/// The coordinator's guidance and tools, which a higher layer supplies.
#[async_trait]
pub trait Coordinator: Send + Sync {
    async fn guidance(&self, scope: &SessionScope) -> store::Result<(String, Vec<Arc<ToolSpec>>)>;

    /// Runs the coordinator's execution, to its answer or its handoff.
    async fn coordinate(&self, context: &RunContext, input: &LlmInput<'_>) -> Result<LlmOutput, Failure>;

    /// Safe to repeat. A handoff comes back as the outcome's `control`.
    async fn call(&self, context: &RunContext, name: &str, arguments: &Map<String, Value>) -> CallOutcome;
}

/// What makes a node the coordinator.
#[derive(Clone, Copy)]
pub struct Coordination<'a> {
    pub coordinator: &'a dyn Coordinator,
    pub tools: &'a [Arc<ToolSpec>],
    pub subteams: &'a dyn SubteamRunner,
}

/// One start of an LLM node.
pub struct LlmInput<'a> {
    pub execution: &'a Arc<Execution>,
    pub prepared: &'a PreparedNode,
    /// For a node inside a delegate: its lead's task, which stands in for the whole conversation.
    pub assignment: Option<Arc<str>>,
    /// In its tag.
    pub task: Option<Arc<str>>,
    /// What led to it, each in its tag.
    pub notes: Vec<Arc<str>>,
    /// The paths of attachments that hold other items of a map.
    pub hidden_files: &'a [String],
    /// It is given the user's later messages.
    pub is_steered: bool,
    /// Other LLM nodes work on the same request.
    pub is_step: bool,
    pub reader: Reader,
    /// Its output is to be the run's.
    pub is_final: bool,
    pub round: Option<Round>,
    pub loop_part: Option<LoopPart>,
    pub routes: Option<&'a Routes>,
    pub schema: Option<&'a OutputSchema>,
    pub delegates: Option<&'a dyn Delegates>,
    pub coordination: Option<Coordination<'a>>,
}

impl<'a> LlmInput<'a> {
    /// For a node that answers the user by itself.
    pub fn new(execution: &'a Arc<Execution>, prepared: &'a PreparedNode) -> Self {
        Self {
            execution,
            prepared,
            assignment: None,
            task: None,
            hidden_files: &[],
            is_steered: true,
            notes: Vec::new(),
            is_step: false,
            reader: Reader::User,
            is_final: true,
            round: None,
            loop_part: None,
            routes: None,
            schema: None,
            delegates: None,
            coordination: None,
        }
    }

    /// What the node is asked, as it is sent it.
    pub fn message<'m>(&'m self, context: &'m RunContext) -> &'m Arc<str> {
        self.assignment.as_ref().unwrap_or(&context.message)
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
    /// What it asked the user, with the answers, in their tags.
    pub questions: Vec<Arc<str>>,
    pub handoff: Option<Arc<Team>>,
    /// After how many replies a coordinator proved unable to use its tools.
    pub gave_up_after: Option<usize>,
}
