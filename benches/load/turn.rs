//! A turn: a new session, in which the coordinator collects, creates a team and hands over to it.

use std::collections::HashMap;

use clap::ValueEnum;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tonic::{Status, Streaming};

use crate::{
    proto::{self, RunHandoffResponse, RunState, StartRun, run_handoff_request::Request, run_handoff_response::Event},
    server::Client,
};

pub const CHUNKS: usize = 64;
pub const INSTRUCTION: &str = "Complete the user-specified task.";

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Shape {
    Single,
    Seq3,
    Par8,
    Dag,
    Pytool,
}

impl Shape {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn leaves(self) -> usize {
        self.stages().iter().sum()
    }

    /// How many leaves run at once, stage by stage. Peers with no blueprints follow this.
    pub fn stages(self) -> &'static [usize] {
        match self {
            Self::Single | Self::Pytool => &[1],
            Self::Seq3 => &[1, 1, 1],
            Self::Par8 => &[8],
            Self::Dag => &[1, 2, 1],
        }
    }

    /// As `create_agents` takes them.
    pub fn nodes(self) -> Vec<Value> {
        let llm = |id: &str| json!({"id": id, "type": "llm", "instruction": INSTRUCTION});
        let steps: Vec<_> = (0..self.leaves()).map(|index| format!("step_{index}")).collect();
        let team = |root: Value| [root].into_iter().chain(steps.iter().map(|id| llm(id))).collect();
        match self {
            Self::Single => vec![llm("root")],
            Self::Seq3 => team(json!({"id": "root", "type": "sequential", "children": steps})),
            Self::Par8 => team(json!({"id": "root", "type": "parallel", "children": steps})),
            Self::Dag => {
                let diamond =
                    [(0, 1), (0, 2), (1, 3), (2, 3)].map(|(from, to)| json!({"from": steps[from], "to": steps[to]}));
                let edges: Vec<_> = [json!({"from": "START", "to": steps[0]})].into_iter().chain(diamond).collect();
                team(json!({"id": "root", "type": "workflow", "edges": edges}))
            }
            Self::Pytool => {
                let code = "def add(a: int, b: int) -> int:\n    return a + b\n";
                let mut root = llm("root");
                root["python_tools"] = json!([{"name": "add", "description": "Add two integers.", "code": code}]);
                vec![root]
            }
        }
    }
}

pub fn chunk_text(turn: usize, index: usize) -> String {
    format!("{turn}.{index} ")
}

#[derive(Clone)]
pub struct Turn {
    pub number: usize,
    pub shape: Shape,
    pub chunks: usize,
    /// More markers for the model.
    pub markers: String,
}

impl Turn {
    pub fn new(number: usize, shape: Shape, markers: &str) -> Self {
        Self { number, shape, chunks: CHUNKS, markers: markers.to_owned() }
    }

    pub fn message(&self) -> String {
        let Self { number, shape, chunks, markers } = self;
        format!("Summarize the topic. [turn={number}][shape={}][chunks={chunks}]{markers}", shape.name())
    }

    /// What every leaf says.
    pub fn text(&self) -> String {
        (0..self.chunks).map(|index| chunk_text(self.number, index)).collect()
    }

    /// It chooses its own ids, as the client libraries do.
    pub fn start(&self) -> StartRun {
        let new_id = || uuid::Uuid::new_v4().to_string();
        StartRun { session_id: new_id(), run_id: new_id(), message: self.message(), ..StartRun::default() }
    }

    /// Runs it, and panics unless every chunk arrived.
    pub async fn run(&self, client: &Client) {
        let run = Run::to_end(client, self.start()).await;
        self.check(&run);
    }

    pub fn check(&self, run: &Run) {
        self.check_leaves(run, self.shape.leaves());
        self.check_output(&run.finished.as_ref().unwrap().output);
    }

    pub fn check_output(&self, output: &str) {
        let leaves = if self.shape == Shape::Par8 { 8 } else { 1 };
        assert_eq!(output.matches(self.text().trim_end()).count(), leaves, "{}: {output}", self.message());
    }

    pub fn check_leaves(&self, run: &Run, leaves: usize) {
        assert_eq!(run.state(), RunState::Completed, "{}: {:?}", self.message(), run.finished);
        assert_eq!(run.deltas.len(), leaves, "{}", self.message());
        let text = self.text();
        for deltas in run.deltas.values() {
            assert_eq!(deltas.iter().map(|(_, text)| text.as_str()).collect::<String>(), text, "{}", self.message());
        }
    }
}

/// A client's view of one run.
pub struct Run {
    events: Streaming<RunHandoffResponse>,
    pub session_id: String,
    pub sequence: u64,
    /// For each execution, the text that no retry has taken back.
    pub deltas: HashMap<String, Vec<(u64, String)>>,
    pub finished: Option<proto::RunFinished>,
    pub suspended: bool,
}

async fn call(client: &Client, tenant: &str, request: Request) -> Result<Streaming<RunHandoffResponse>, Status> {
    let mut requests = tonic::Request::new(stream::iter([proto::RunHandoffRequest { request: Some(request) }]));
    if !tenant.is_empty() {
        requests.metadata_mut().insert("x-tenant-id", tenant.parse().unwrap());
    }
    Ok(client.clone().run_handoff(requests).await?.into_inner())
}

impl Run {
    pub async fn open(client: &Client, start: StartRun) -> Result<Self, Status> {
        Self::open_as("", client, start).await
    }

    /// Starts a run and reads all of its events. Panics if it is refused.
    pub async fn to_end(client: &Client, start: StartRun) -> Self {
        let mut run = Self::open(client, start).await.unwrap();
        run.finish().await.unwrap();
        run
    }

    pub async fn open_as(tenant: &str, client: &Client, start: StartRun) -> Result<Self, Status> {
        let events = call(client, tenant, Request::Start(start)).await?;
        Ok(Self {
            events,
            session_id: String::new(),
            sequence: 0,
            deltas: HashMap::new(),
            finished: None,
            suspended: false,
        })
    }

    /// Hangs up, and after `absence` goes on from the last event.
    pub async fn resume(self, client: &Client, absence: std::time::Duration) -> Self {
        let Self { events, session_id, sequence, deltas, .. } = self;
        drop(events);
        // Even a sleep of no time waits for the timer's next tick.
        if !absence.is_zero() {
            tokio::time::sleep(absence).await;
        }
        let resume =
            proto::ResumeRun { session_id: session_id.clone(), after_sequence: sequence, ..Default::default() };
        let events = call(client, "", Request::Resume(resume)).await.unwrap();
        Self { events, session_id, sequence, deltas, finished: None, suspended: false }
    }

    /// Takes one event. `None` at the end of the stream.
    pub async fn next(&mut self) -> Result<Option<Event>, Status> {
        let Some(response) = self.events.next().await.transpose()? else { return Ok(None) };
        if response.sequence != 0 {
            assert!(response.sequence > self.sequence, "the sequence went back");
            self.sequence = response.sequence;
        }
        match &response.event {
            Some(Event::RunStarted(started)) => self.session_id.clone_from(&started.session_id),
            Some(Event::TextDelta(delta)) => {
                self.deltas.entry(response.execution_id).or_default().push((response.sequence, delta.text.clone()));
            }
            Some(Event::NodeRetrying(retry)) => {
                if let Some(deltas) = self.deltas.get_mut(&response.execution_id) {
                    deltas.retain(|(sequence, _)| *sequence <= retry.discard_after);
                }
            }
            Some(Event::RunSuspended(_)) => self.suspended = true,
            Some(Event::RunFinished(finished)) => self.finished = Some(finished.clone()),
            _ => {}
        }
        Ok(response.event)
    }

    pub async fn first_text(&mut self) -> Result<(), Status> {
        while self.deltas.is_empty() {
            assert!(self.next().await?.is_some(), "the run ended with no text: {:?}", self.finished);
        }
        Ok(())
    }

    pub async fn finish(&mut self) -> Result<(), Status> {
        while self.next().await?.is_some() {}
        Ok(())
    }

    pub fn state(&self) -> RunState {
        self.finished.as_ref().map_or(RunState::Unspecified, proto::RunFinished::state)
    }
}

/// Does `work` for each number, `at_once` at a time.
pub async fn each<T>(numbers: std::ops::Range<usize>, at_once: usize, work: impl AsyncFn(usize) -> T) -> Vec<T> {
    stream::iter(numbers).map(|number| work(number)).buffer_unordered(at_once).collect().await
}
