//! Follows one run to its end: through broken connections, questions and Ctrl-C.

use std::{error::Error, time::Duration};

use futures::{StreamExt, stream};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::mpsc,
    time::{Instant, MissedTickBehavior, interval, sleep, sleep_until},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status};

use super::{approvals::Approvals, json::JsonLines, progress::Progress};
use crate::{
    api::wire::{
        Artifact, Cancel, ResumeRun, RunFinished, RunHandoffRequest, RunHandoffResponse, StartRun, blueprints,
        run_handoff_request::Request, run_handoff_response::Event,
    },
    base::Variables,
    blueprint::Blueprint,
    cli::{
        Outcome,
        connection::{Client, explain},
    },
};

const FRAME_TIME: Duration = Duration::from_millis(100);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long a cancel may take before the command leaves without it.
const CANCEL_TIME: Duration = Duration::from_secs(10);

/// How long to wait for a server in another process.
#[derive(Clone, Copy)]
pub struct Patience {
    /// A frozen server, or a proxy that has lost its server, leaves the stream open.
    silence: Duration,
    absence: Duration,
}

impl Patience {
    pub fn read(variables: &Variables) -> Self {
        Self {
            silence: variables.duration("HANDOFF_SILENCE_TIMEOUT", Duration::from_secs(30)),
            absence: variables.duration("HANDOFF_RECONNECT_TIMEOUT", Duration::from_secs(60)),
        }
    }
}

/// What came of a run.
pub struct Record {
    pub ending: Outcome<RunFinished>,
    pub team: Option<Blueprint>,
    pub files: Vec<Artifact>,
    pub interrupted: bool,
}

type Events = stream::LocalBoxStream<'static, Result<RunHandoffResponse, Status>>;

pub struct Follower {
    client: Client,
    start: StartRun,
    patience: Option<Patience>,
    json: Option<JsonLines>,
    progress: Progress,
    approvals: Approvals,
    signals: [Signal; 2],
    /// It holds one request for each of the server's questions, and a cancel.
    requests: mpsc::UnboundedSender<Request>,
    last_sequence: u64,
    lost_at: Option<Instant>,
    cancel_by: Option<Instant>,
    team: Option<Blueprint>,
    files: Vec<Artifact>,
}

impl Follower {
    pub fn new(client: Client, start: StartRun, patience: Option<Patience>, json: bool) -> Outcome<Self> {
        let listen = |kind| signal(kind).map_err(|error| format!("cannot listen for signals: {error}"));
        Ok(Self {
            client,
            start,
            patience,
            json: json.then(JsonLines::new).transpose()?,
            progress: Progress::new(json),
            approvals: Approvals::new(),
            signals: [listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?],
            requests: mpsc::unbounded_channel().0,
            last_sequence: 0,
            lost_at: None,
            cancel_by: None,
            team: None,
            files: Vec::new(),
        })
    }

    pub async fn follow(mut self) -> Record {
        let ending = self.await_ending().await;
        self.approvals.abandon();
        self.progress.finish(ending.as_ref().ok());
        Record { ending, team: self.team, files: self.files, interrupted: self.cancel_by.is_some() }
    }

    async fn await_ending(&mut self) -> Outcome<RunFinished> {
        let unconfirmed = || "left before the server confirmed the cancel".to_owned();
        let mut events = self.open(Duration::ZERO);
        let mut frames = interval(FRAME_TIME);
        frames.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                next = events.next() => match next {
                    Some(Ok(response)) => if let Some(finished) = self.observe(response)? {
                        return Ok(finished);
                    },
                    Some(Err(status)) => events = self.reopen(status)?,
                    None => events = self.reopen(Status::unavailable("the run was suspended"))?,
                },
                decision = self.approvals.next_decision(&mut self.progress) => self.send(Request::Approval(decision)),
                () = either(&mut self.signals) => {
                    if self.cancel_by.replace(Instant::now() + CANCEL_TIME).is_some() {
                        return Err(unconfirmed());
                    }
                    self.approvals.abandon();
                    self.progress.cancelling();
                    self.send(Request::Cancel(Cancel {}));
                }
                () = sleep_until(self.cancel_by.unwrap_or_else(Instant::now)), if self.cancel_by.is_some() => {
                    return Err(unconfirmed());
                }
                _ = frames.tick() => if !self.approvals.is_asking() {
                    self.progress.draw();
                },
            }
        }
    }

    /// After a pause, opens a stream that starts the run or goes on from the last event seen.
    fn open(&mut self, pause: Duration) -> Events {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.requests = sender;
        self.send(match self.last_sequence {
            0 => Request::Start(self.start.clone()),
            after_sequence => {
                let (session_id, run_id) = (self.start.session_id.clone(), self.start.run_id.clone());
                Request::Resume(ResumeRun { session_id, run_id, after_sequence, watch_only: false })
            }
        });
        if self.cancel_by.is_some() {
            self.send(Request::Cancel(Cancel {}));
        }
        let requests =
            UnboundedReceiverStream::new(receiver).map(|request| RunHandoffRequest { request: Some(request) });
        let mut client = self.client.clone();
        let opened = async move {
            sleep(pause).await;
            client.run_handoff(requests).await.map(tonic::Response::into_inner)
        };
        let events = futures::TryFutureExt::try_flatten_stream(opened);
        let Some(patience) = self.patience else { return events.boxed_local() };
        let silent = |_| Err(Status::unavailable("the stream fell silent"));
        tokio_stream::StreamExt::timeout(events, patience.silence)
            .map(move |next| next.unwrap_or_else(silent))
            .boxed_local()
    }

    fn reopen(&mut self, status: Status) -> Outcome<Events> {
        // A status with a source was made on this side. Twice before any event, it means a wrong protocol.
        let broke = status.source().is_some() && (self.last_sequence > 0 || self.lost_at.is_none());
        if status.source().is_some() && !broke && status.code() != Code::Unavailable {
            return Err(explain(status) + "; if it uses TLS, give --server an https:// URL");
        }
        let Some(Patience { absence, .. }) = self.patience.filter(|_| broke || status.code() == Code::Unavailable)
        else {
            return Err(explain(status));
        };
        if self.lost_at.is_none() {
            self.progress.say("lost the server; trying to resume");
        }
        let lost_for = self.lost_at.get_or_insert_with(Instant::now).elapsed();
        if lost_for >= absence {
            let (cause, patience) = (explain(status), humantime::format_duration(absence));
            let StartRun { session_id, run_id, .. } = &self.start;
            return Err(format!(
                "{cause}\ngave up on {run_id} in session {session_id} after {patience} (HANDOFF_RECONNECT_TIMEOUT)"
            ));
        }
        Ok(self.open(lost_for.clamp(FIRST_PAUSE, LONGEST_PAUSE).mul_f64(0.5 + fastrand::f64() / 2.0)))
    }

    /// If the stream has broken, the server asks again on the next one.
    fn send(&self, request: Request) {
        let _ = self.requests.send(request);
    }

    fn observe(&mut self, response: RunHandoffResponse) -> Outcome<Option<RunFinished>> {
        let is_heartbeat = matches!(response.event, Some(Event::Heartbeat(_)));
        if is_heartbeat || response.sequence > 0 {
            self.lost_at = None;
        }
        if response.sequence > 0 {
            self.last_sequence = response.sequence;
            self.json.as_ref().map(|json| json.print(&response)).transpose()?;
            self.progress.observe(&response);
        }
        match response.event {
            Some(Event::Handoff(handoff)) => {
                self.team = handoff.blueprint.map(|team| blueprints::from_proto(team, "blueprint", &mut Vec::new()));
                self.team.iter().for_each(|team| self.progress.hand_to(team));
            }
            // An attachment comes from no node.
            Some(Event::Artifact(file)) if !response.execution_id.is_empty() => self.files.push(file),
            Some(Event::ApprovalRequest(call)) if !response.answered && self.cancel_by.is_none() => {
                self.approvals.add(response.node, call)
            }
            Some(Event::ToolResult(result)) => self.approvals.settle(&result.call_id),
            Some(Event::RunFinished(finished)) => return Ok(Some(finished)),
            _ => {}
        }
        Ok(None)
    }
}

async fn either([first, second]: &mut [Signal; 2]) {
    tokio::select! {
        _ = first.recv() => {}
        _ = second.recv() => {}
    }
}
