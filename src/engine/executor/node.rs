//! Starts and ends one node of any kind, and keeps the journal right about it.

use std::{collections::HashSet, ops::RangeInclusive, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tracing::Instrument;

use super::{looping, map, notes::Notes, parallel, sequential, subteams::Lead, workflow};
use crate::{
    base::{Failure, FailureCode, telemetry},
    blueprint::{Node, NodeKind, Plan, Shape},
    engine::{
        agent::{Delegates, LlmInput, LoopPart, OutputSchema, PreparedNode, Reader, Round, Routes},
        context::RunContext,
        format::{Ending, Execution, Fact, Team, Warning},
        journal::Journal,
    },
};

/// A team that is ready to run.
pub struct PreparedTeam<'a> {
    pub context: &'a RunContext,
    pub team: &'a Team,
    /// By index in the plan, for the LLM nodes.
    pub prepared: Vec<Option<PreparedNode>>,
    pub schema: Option<&'a OutputSchema>,
    /// As nodes are shown it.
    pub task: Option<Arc<str>>,
    /// No single start of an LLM node does all the work.
    pub has_steps: bool,
}

/// What a node is given by its container.
#[derive(Clone, Default)]
pub struct NodeInput {
    pub notes: Notes,
    /// Its output is to be the run's.
    pub is_final: bool,
    pub reader: Reader,
    pub round: Option<Round>,
    pub loop_part: Option<LoopPart>,
    pub routes: Option<Arc<Routes>>,
    /// Inside a delegate: its lead's task.
    pub assignment: Option<Arc<str>>,
    /// Inside a map: the attachments that hold other items.
    pub hidden_files: Arc<[String]>,
}

impl NodeInput {
    /// The input for a child that only contributes: its container takes neither its output nor its route from it.
    pub fn aside(&self, notes: Notes) -> Self {
        Self {
            notes,
            round: self.round,
            loop_part: self.loop_part.as_ref().map(LoopPart::aside),
            assignment: self.assignment.clone(),
            hidden_files: self.hidden_files.clone(),
            ..Self::default()
        }
    }
}

#[derive(Default)]
pub struct NodeOutput {
    pub output: Arc<str>,
    /// What it was given, and what it added.
    pub notes: Notes,
    pub exit_loop: bool,
    pub routes: Vec<String>,
}

/// One start of a node that runs others.
pub struct Container<'a> {
    prepared_team: &'a PreparedTeam<'a>,
    /// In the plan.
    index: usize,
    execution: &'a Arc<Execution>,
    started: Mutex<HashSet<usize>>,
}

impl Container<'_> {
    pub async fn run_child(&self, index: usize, iteration: u32, input: NodeInput) -> Result<NodeOutput, Failure> {
        self.started.lock().insert(index);
        self.prepared_team.run(index, self.child_execution(index, iteration), iteration, input).await
    }

    pub fn id(&self) -> &str {
        &self.execution.node
    }

    pub fn index(&self) -> usize {
        self.index
    }

    pub fn context(&self) -> &RunContext {
        self.prepared_team.context
    }

    pub fn execution(&self) -> &Arc<Execution> {
        self.execution
    }

    pub fn plan(&self) -> &Plan {
        &self.prepared_team.team.plan
    }

    pub fn warn(&self, warning: Warning) {
        self.context().journal.warn(Some(self.execution), warning);
    }

    pub fn child(&self, index: usize) -> &Node {
        self.prepared_team.team.node(index)
    }

    pub fn child_id(&self, index: usize) -> &str {
        &self.child(index).id
    }

    /// `None` if no earlier holder started this child, and otherwise whether it ended.
    pub fn child_ended_before(&self, index: usize, iteration: u32) -> Option<bool> {
        let execution = self.child_execution(index, iteration);
        self.prepared_team.context.journal.replay().executions.get(&execution.path).map(Option::is_some)
    }

    /// Whether an earlier holder started this child, or a fork has some of it from its original.
    pub fn has_earlier_work(&self, index: usize, iteration: u32) -> bool {
        let (replay, path) = (self.context().journal.replay(), &self.child_execution(index, iteration).path);
        replay.executions.contains_key(path) || replay.is_inherited(path)
    }

    fn child_execution(&self, index: usize, iteration: u32) -> Arc<Execution> {
        self.execution.child(self.child_id(index), index, iteration)
    }

    fn skip_unstarted(&self, children: &[usize]) {
        let started = self.started.lock();
        for &index in children.iter().filter(|index| !started.contains(index)) {
            if self.child_ended_before(index, 0).is_none() {
                self.prepared_team.context.journal.finish(&self.child_execution(index, 0), Ending::Skipped);
            }
        }
    }
}

impl PreparedTeam<'_> {
    pub fn run(
        &self,
        index: usize,
        execution: Arc<Execution>,
        iteration: u32,
        mut input: NodeInput,
    ) -> BoxFuture<'_, Result<NodeOutput, Failure>> {
        async move {
            let shape = &self.team.plan.nodes[index].shape;
            // Only the lowest node that makes the output says so, or two would be the answer at once.
            let is_final = input.is_final
                && matches!(shape, Shape::Llm | Shape::Lead { .. } | Shape::Parallel { .. } | Shape::Map(_));
            input.notes.withdraw_trouble(index);
            let body = self.run_kind(index, &execution, input).boxed();
            run_recorded(&self.context.journal, &execution, iteration, is_final, body, |done| &done.output).await
        }
        .boxed()
    }

    async fn run_kind(
        &self,
        index: usize,
        execution: &Arc<Execution>,
        input: NodeInput,
    ) -> Result<NodeOutput, Failure> {
        // Each arm is boxed, so that a node keeps room only for its own kind.
        let container = Container { prepared_team: self, index, execution, started: Mutex::default() };
        let (result, children) = match &self.team.plan.nodes[index].shape {
            Shape::Llm => return self.run_llm(index, execution, None, input).boxed().await,
            Shape::Lead { delegates } => {
                let lead = Lead { container: &container, delegates, hidden_files: input.hidden_files.clone() };
                return self.run_llm(index, execution, Some(&lead), input).boxed().await;
            }
            Shape::Map(map) => (map::run(&container, map, input).boxed().await, &map.children),
            Shape::Sequential { children } => (sequential::run(&container, children, 0, input).boxed().await, children),
            Shape::Parallel { children, on_failure, max_concurrency } => {
                (parallel::run(&container, children, *on_failure, *max_concurrency, input).boxed().await, children)
            }
            Shape::Loop { children, max_iterations, output } => {
                (looping::run(&container, children, *max_iterations, *output, input).boxed().await, children)
            }
            Shape::Workflow(flow) => (workflow::run(&container, flow, input).boxed().await, &flow.members),
        };
        if !result.as_ref().is_err_and(halts_run) {
            container.skip_unstarted(children);
        }
        result
    }

    async fn run_llm(
        &self,
        index: usize,
        execution: &Arc<Execution>,
        delegates: Option<&dyn Delegates>,
        input: NodeInput,
    ) -> Result<NodeOutput, Failure> {
        let (Some(prepared), NodeKind::Llm(llm)) = (&self.prepared[index], &self.team.node(index).kind) else {
            return Err(FailureCode::Internal.because("the stored plan does not fit its blueprint"));
        };
        let inputs = llm.inputs.as_deref().map(|ids| self.spans(ids));
        let takes = |writer: usize| inputs.as_ref().is_none_or(|spans| spans.iter().any(|span| span.contains(&writer)));
        let llm_input = LlmInput {
            task: self.task.clone().filter(|_| input.assignment.is_none()),
            assignment: input.assignment,
            notes: input.notes.shown_to(index, takes),
            hidden_files: &input.hidden_files,
            delegates,
            is_step: self.has_steps,
            reader: input.reader,
            is_final: input.is_final,
            round: input.round,
            loop_part: input.loop_part,
            routes: input.routes.as_deref(),
            schema: prepared.schema.as_ref().or(self.schema.filter(|_| input.is_final)),
            ..LlmInput::new(execution, prepared)
        };
        let finished = llm_input.run(self.context).await?;
        let mut notes = input.notes;
        notes.add_output(index, &execution.node, input.round, &finished);
        Ok(NodeOutput { output: finished.output, notes, exit_loop: finished.exit_loop, routes: finished.routes })
    }

    /// The indices of the nodes with these ids, and of all inside them.
    fn spans(&self, ids: &[String]) -> Vec<RangeInclusive<usize>> {
        let plan = &self.team.plan;
        (0..plan.nodes.len())
            .filter(|index| ids.contains(&self.team.node(*index).id))
            .map(|index| plan.span(index))
            .collect()
    }
}

/// Whether a failure ends the whole run, which no container may outlive.
pub fn halts_run(failure: &Failure) -> bool {
    failure.code == FailureCode::BudgetExceeded
}

/// Runs `body` between a node's two events. A replay repeats neither, and does not enter a node that failed.
pub async fn run_recorded<T>(
    journal: &Journal,
    execution: &Arc<Execution>,
    iteration: u32,
    is_final: bool,
    body: BoxFuture<'_, Result<T, Failure>>,
    output: fn(&T) -> &Arc<str>,
) -> Result<T, Failure> {
    let replay = journal.replay().executions.get(&execution.path).cloned();
    let span = match replay {
        Some(Some(Ending::Failed(failure))) => return Err(failure),
        Some(Some(_)) => tracing::Span::none(),
        _ => telemetry::child_span(|| {
            tracing::info_span!(
                "invoke_agent",
                otel.name = format!("invoke_agent {}", execution.node),
                gen_ai.operation.name = "invoke_agent",
                gen_ai.agent.name = execution.node,
                handoff.agent = execution.agent,
                handoff.execution_id = execution.path,
            )
        }),
    };
    let reused_ending = journal.replay().reused_ending(&execution.path);
    if replay.is_none() {
        journal.record(Some(execution), Fact::NodeStarted { iteration, is_final, is_reused: reused_ending.is_some() });
    }
    journal.record_reused(execution);
    let result = match reused_ending {
        Some(Ending::Failed(failure)) => Err(failure.clone()),
        _ => body.instrument(span.clone()).await,
    };
    if let Err(failure) = &result {
        telemetry::fail(&span, failure.code.label());
    }
    match &result {
        Ok(done) => journal.finish(execution, Ending::Completed(output(done).clone())),
        Err(failure) if halts_run(failure) => {}
        Err(failure) => {
            journal.abandon(Some(execution));
            journal.finish(execution, Ending::Failed(failure.clone()));
        }
    }
    result
}
