//! Runs the nodes that a tool call stands for: one of a lead's delegates, or a team that the coordinator wants back.

use std::sync::Arc;

use async_trait::async_trait;

use super::{
    node::{Container, NodeInput, NodeOutput, halts_run},
    team,
};
use crate::{
    base::Failure,
    blueprint::Node,
    engine::{
        agent::{Delegates, PreparedNodes, Reader, Returned, SubteamRunner, material::defuse},
        context::{RunContext, Stop},
        format::{Execution, Subteam},
    },
};

/// One start of an LLM node that has delegates.
pub struct Lead<'a> {
    pub container: &'a Container<'a>,
    pub delegates: &'a [usize],
    pub hidden_files: Arc<[String]>,
}

#[async_trait]
impl Delegates for Lead<'_> {
    fn nodes(&self) -> Vec<&Node> {
        self.delegates.iter().map(|index| self.container.child(*index)).collect()
    }

    async fn run(&self, position: usize, task: &str, number: u32) -> Result<Returned, Failure> {
        let input = NodeInput {
            assignment: Some(defuse(task).into()),
            hidden_files: self.hidden_files.clone(),
            reader: Reader::Lead,
            ..NodeInput::default()
        };
        let done = self.container.run_child(self.delegates[position], number, input).await;
        returned(self.container.context(), done.map_err(Stop::Failed)).await
    }
}

/// Runs teams inside the coordinator's execution.
pub struct UnderCoordinator<'a> {
    pub context: &'a RunContext,
    pub coordinator: &'a Execution,
}

#[async_trait]
impl SubteamRunner for UnderCoordinator<'_> {
    async fn run(&self, Subteam { team, number, .. }: &Subteam) -> Result<Returned, Failure> {
        let path = Execution::child_path(&self.coordinator.path, 0, *number);
        let input = NodeInput { reader: Reader::Lead, ..NodeInput::default() };
        returned(self.context, team::run(self.context, team, PreparedNodes::new(), path, *number, None, input).await)
            .await
    }
}

/// An ordinary failure goes back to the model that made the call. Anything else stops the run.
async fn returned(context: &RunContext, done: Result<NodeOutput, Stop>) -> Result<Returned, Failure> {
    match done {
        Ok(done) => Ok(Returned { output: done.output, troubles: done.notes.troubles() }),
        Err(Stop::Failed(failure)) if !halts_run(&failure) => Err(failure),
        Err(stop) => context.halt.raise(stop).await,
    }
}
