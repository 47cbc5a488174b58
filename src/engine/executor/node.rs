//! Starts and ends one node of any kind, and keeps the journal right about it.

use std::{collections::HashSet, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tracing::Instrument;

use super::{looping, notes::Notes, parallel, sequential, workflow};
use crate::{
    base::{Failure, FailureCode, telemetry},
    blueprint::Shape,
    engine::{
        agent::{Assignment, Equipment, OutputSchema, Routes},
        context::Stage,
        format::{Ending, Fact, Place, Team},
        journal::Journal,
    },
};

/// A team that is ready to run.
pub struct Cast<'a> {
    pub stage: &'a Stage,
    pub team: &'a Team,
    /// By index in the plan, for the LLM nodes.
    pub equipment: Vec<Option<Equipment>>,
    pub schema: Option<&'a OutputSchema>,
}

/// What a node is given by its container.
#[derive(Clone, Default)]
pub struct Brief {
    pub notes: Notes,
    /// Its output is to be the run's.
    pub answer: bool,
    pub in_loop: bool,
    /// Its output is to be the nearest loop's, which has none yet.
    pub owes_output: bool,
    pub routes: Option<Arc<Routes>>,
}

impl Brief {
    /// For a child whose output and route are not its container's.
    pub fn aside(&self, notes: Notes) -> Self {
        Self { notes, in_loop: self.in_loop, ..Self::default() }
    }
}

#[derive(Default)]
pub struct Done {
    pub output: Arc<str>,
    /// What it was given, and what it added.
    pub notes: Notes,
    pub exit_loop: bool,
    pub route: Option<String>,
}

/// One start of a container.
pub struct Container<'a> {
    cast: &'a Cast<'a>,
    place: &'a Arc<Place>,
    started: Mutex<HashSet<usize>>,
}

impl Container<'_> {
    pub async fn run_child(&self, index: usize, iteration: u32, brief: Brief) -> Result<Done, Failure> {
        self.started.lock().insert(index);
        self.cast.run(index, self.child_place(index, iteration), iteration, brief).await
    }

    pub fn id(&self) -> &str {
        &self.place.node
    }

    pub fn child_id(&self, index: usize) -> &str {
        &self.cast.team.node(index).id
    }

    /// `None` if no earlier holder started this child, and otherwise whether it ended.
    pub fn child_ended_before(&self, index: usize, iteration: u32) -> Option<bool> {
        let place = self.child_place(index, iteration);
        self.cast.stage.journal.past().executions.get(&place.execution).map(Option::is_some)
    }

    fn child_place(&self, index: usize, iteration: u32) -> Arc<Place> {
        self.place.child(self.child_id(index), index, iteration)
    }

    fn skip_unstarted(&self, children: &[usize]) {
        let started = self.started.lock();
        for &index in children.iter().filter(|index| !started.contains(index)) {
            if self.child_ended_before(index, 0).is_none() {
                self.cast.stage.journal.finish(&self.child_place(index, 0), Ending::Skipped);
            }
        }
    }
}

impl Cast<'_> {
    pub fn run(
        &self,
        index: usize,
        place: Arc<Place>,
        iteration: u32,
        brief: Brief,
    ) -> BoxFuture<'_, Result<Done, Failure>> {
        async move {
            let shape = &self.team.plan.nodes[index].shape;
            // Only the lowest node that makes the output says so, or two would be the answer at once.
            let answer = brief.answer && matches!(shape, Shape::Llm | Shape::Parallel { .. });
            let body = self.run_kind(index, &place, brief).boxed();
            let mut done = execution(&self.stage.journal, &place, iteration, answer, body, |done| &done.output).await?;
            done.notes.withdraw_failure(index);
            Ok(done)
        }
        .boxed()
    }

    async fn run_kind(&self, index: usize, place: &Arc<Place>, brief: Brief) -> Result<Done, Failure> {
        let container = Container { cast: self, place, started: Mutex::default() };
        let (result, children) = match &self.team.plan.nodes[index].shape {
            Shape::Llm => return self.run_llm(index, place, brief).boxed().await,
            Shape::Sequential { children } => (sequential::run(&container, children, brief).await, children),
            Shape::Parallel { children, on_failure, max_concurrency } => {
                (parallel::run(&container, children, *on_failure, *max_concurrency, brief).await, children)
            }
            Shape::Loop { children, max_iterations, output } => {
                (looping::run(&container, children, *max_iterations, *output, brief).await, children)
            }
            Shape::Workflow(flow) => (workflow::run(&container, flow, brief).await, &flow.members),
        };
        if !result.as_ref().is_err_and(halts_run) {
            container.skip_unstarted(children);
        }
        result
    }

    async fn run_llm(&self, index: usize, place: &Arc<Place>, brief: Brief) -> Result<Done, Failure> {
        let Some(equipment) = &self.equipment[index] else {
            return Err(FailureCode::Internal.because("the stored plan does not fit its blueprint"));
        };
        let assignment = Assignment {
            task: &self.team.blueprint.task,
            notes: brief.notes.texts(),
            in_loop: brief.in_loop,
            owes_output: brief.owes_output,
            routes: brief.routes.as_deref(),
            schema: self.schema.filter(|_| brief.answer),
            ..Assignment::new(place, equipment)
        };
        let finished = assignment.run(self.stage).await?;
        let mut notes = brief.notes;
        if !finished.output.is_empty() {
            notes.add_output(index, &place.node, &finished.output);
        }
        Ok(Done { output: finished.output, notes, exit_loop: finished.exit_loop, route: finished.route })
    }
}

/// Whether a failure ends the whole run, which no container may outlive.
pub fn halts_run(failure: &Failure) -> bool {
    failure.code == FailureCode::BudgetExceeded
}

/// Runs `body` between a node's two events. A replay repeats neither, and does not enter a node that failed.
pub async fn execution<T>(
    journal: &Journal,
    place: &Arc<Place>,
    iteration: u32,
    answer: bool,
    body: BoxFuture<'_, Result<T, Failure>>,
    output: fn(&T) -> &Arc<str>,
) -> Result<T, Failure> {
    let past = journal.past().executions.get(&place.execution).cloned();
    let span = match past {
        Some(Some(Ending::Failed(failure))) => return Err(failure),
        Some(Some(_)) => tracing::Span::none(),
        _ => telemetry::child_span(|| {
            tracing::info_span!(
                "invoke_agent",
                otel.name = format!("invoke_agent {}", place.node),
                otel.status_code = tracing::field::Empty,
                gen_ai.operation.name = "invoke_agent",
                gen_ai.agent.name = place.node,
                handoff.agent = place.agent,
                handoff.execution_id = place.execution,
            )
        }),
    };
    if past.is_none() {
        journal.record(Some(place), Fact::NodeStarted { iteration, answer });
    }
    let result = body.instrument(span.clone()).await;
    match &result {
        Ok(done) => journal.finish(place, Ending::Completed(output(done).clone())),
        Err(failure) if halts_run(failure) => {}
        Err(failure) => {
            span.record("otel.status_code", "error");
            journal.abandon(Some(place));
            journal.finish(place, Ending::Failed(failure.clone()));
        }
    }
    result
}
