//! Starting, resuming, following and cancelling runs.

use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use tokio::sync::oneshot;
use tracing::Instrument;

use super::{Caller, EventReceiver, EventSender, IfBusy, Room, Service, StartRun, Target, ids, request::CheckedStart};
pub use crate::engine::supervisor::Input;
use crate::{
    base::{Refusal, RefusalKind, RunState, new_id, shorten},
    engine::{
        agent::PreparedNodes,
        delegation::Author,
        format::{Answer, Team},
        supervisor::{self, Following, Listener, LiveRun, Start},
    },
    store::{Durable, RunHead, SessionKey},
};

const MAX_REASON_CHARS: usize = 4000;

pub struct ResumeRun {
    pub session_id: String,
    /// Empty: the session's latest.
    pub run_id: String,
    pub after_sequence: u64,
    pub watch_only: bool,
}

pub enum Opening {
    Start(Box<StartRun>),
    Resume(ResumeRun),
}

/// What a run does when it has nothing left to do but wait for its caller's answer.
#[derive(Clone, Copy)]
pub enum WhenAsked {
    /// It stays live and its stream stays open.
    Wait,
    /// It is suspended, which ends its stream.
    Suspend,
}

/// A run that a caller has started or resumed, and may now follow.
pub struct JoinedRun {
    listener: Listener,
    head: RunHead,
    /// Set if this very call started it.
    live: Option<Arc<LiveRun>>,
    after_sequence: u64,
}

impl Service {
    /// Admits a stream of events, and runs `serve` to fill it. That is a task of its own, so that a caller who hangs up
    /// or stops reading cannot leave a start half done. Its refusal is the stream's last item.
    pub fn open_stream<F>(
        &self,
        caller: &Caller,
        serve: impl FnOnce(EventSender) -> F,
    ) -> Result<EventReceiver, Refusal>
    where
        F: Future<Output = Result<(), Refusal>> + Send + 'static,
    {
        let permit = self.supervisor.admit_stream(&caller.tenant)?;
        let (sender, receiver) = supervisor::channel(self.services.memory.responses.clone(), caller.tenant.clone());
        // Boxed, since an async block would hold both the future that it captured and the one that it awaits.
        let serving = Box::pin(serve(sender.clone()));
        let task = async move {
            if let Err(refusal) = serving.await {
                sender.send(Err(refusal)).await;
            }
            drop(permit);
        };
        self.cores.spawn(&self.cores.for_run(), caller.tenant.clone(), task.in_current_span());
        Ok(receiver)
    }

    /// Starts or resumes a run and follows it, for a caller whose inputs come through [`Self::send`]. A refusal that takes
    /// longer than a heartbeat comes in the stream.
    pub async fn open_run(
        &self,
        caller: &Caller,
        opening: Opening,
        room: Arc<Room>,
        when_asked: WhenAsked,
    ) -> Result<EventReceiver, Refusal> {
        let (refuse, refusal) = oneshot::channel();
        let (service, own) = (self.clone(), caller.clone());
        let events = self.open_stream(caller, |events| async move {
            let joined = match opening {
                Opening::Start(start) => Box::pin(service.start(&own, *start, &room)).await,
                Opening::Resume(resume) => service.resume(&own, resume).await,
            };
            drop(room);
            let _ = refuse.send(joined.as_ref().err().cloned());
            let inputs = match when_asked {
                WhenAsked::Wait => stream::pending().left_stream(),
                WhenAsked::Suspend => stream::empty().right_stream(),
            };
            service.follow(joined?, inputs, &events).await
        })?;
        match tokio::time::timeout(self.settings.heartbeat, refusal).await {
            Ok(Ok(Some(refusal))) => Err(refusal),
            _ => Ok(events),
        }
    }

    /// Gives a run an input from outside any stream, and returns once it is stored. An empty `run_id` is the latest run.
    pub async fn send(&self, caller: &Caller, session_id: &str, run_id: &str, input: Input) -> Result<(), Refusal> {
        let input = check_input(input)?;
        let session = self.existing_session(caller, session_id).await?;
        let head = self.supervisor.resumable(session, ids::optional("run_id", run_id)?, 0).await?;
        // A task of its own, so that a caller who hangs up cannot leave a takeover half done.
        let supervisor = self.supervisor.clone();
        let giving = self.cores.for_run().spawn(async move { supervisor.give(head, input).await }.in_current_span());
        giving.await.map_err(|_| RefusalKind::Internal.because("the call crashed"))?
    }

    /// Starts a run, or joins the one that an equal request with the same ids started. `room` is what the request came in.
    pub async fn start(&self, caller: &Caller, request: StartRun, room: &Room) -> Result<JoinedRun, Refusal> {
        room.step_aside_if_large().await;
        let CheckedStart { may_be_retry, target, task, forking, mut start } = self.check_start(caller, request).await?;
        let listener = Listener::new(false);
        let permit = self.supervisor.admit_run(&start.tenant, room.kept_bytes());
        // Starting would find a retried run too, but only after asking for a permit and binding a team.
        if may_be_retry
            && (permit.is_err()
                || start.if_busy == IfBusy::Join
                || forking.is_some()
                || !matches!(target, Target::Coordinator))
            && let Some(head) = self.supervisor.known(&start).await?
        {
            return Ok(JoinedRun { listener, head, live: None, after_sequence: 0 });
        }
        // A run that is joined has its permit, and its takeover may need the last one.
        let mut permit = if start.if_busy == IfBusy::Join {
            drop(permit);
            if let Some(head) = Box::pin(self.supervisor.join_latest(&start, may_be_retry)).await? {
                return Ok(JoinedRun { listener, head, live: None, after_sequence: 0 });
            }
            self.supervisor.admit_run(&start.tenant, room.kept_bytes())?
        } else {
            permit?
        };
        let forked = match forking {
            Some(forking) => Some(Box::pin(self.read_original(caller, forking, &mut start)).await?),
            None => None,
        };
        let original = forked.as_ref().map(|forked| forked.head.session);
        let (mut team, prepared) = self.bind_target(caller, target, original, &mut start).await?;
        let task = task.or_else(|| forked.as_ref()?.message_as_task.clone());
        if let (Some(team), Some(task)) = (&mut team, task) {
            team.blueprint.task = task;
        }
        match forked {
            Some(forked) => {
                permit.keep_request(room.kept_bytes() + forked.bytes);
                Box::pin(self.seed_fork(forked, team, &mut start)).await?;
            }
            None => (start.request.team, start.prepared) = (team.map(Arc::new), prepared),
        }
        self.check_cost_cap(&start.request)?;
        let (head, live) = self.supervisor.start(start, &listener, permit).await?;
        Ok(JoinedRun { listener, head, live, after_sequence: 0 })
    }

    /// No team for the coordinator. A fork finds an agent in its `original` session.
    async fn bind_target(
        &self,
        caller: &Caller,
        target: Target,
        original: Option<SessionKey>,
        start: &mut Start,
    ) -> Result<(Option<Team>, PreparedNodes), Refusal> {
        let open = || self.open_session(caller, &start.session_id, Durable::WithJournal);
        let main_models = &start.request.main_models;
        let (session, (team, prepared)) = match target {
            Target::Coordinator => return Ok(Default::default()),
            Target::Agent(name) => {
                let session = open().await?.session;
                (session, (self.delegation.agent(original.unwrap_or(session), &name).await?, PreparedNodes::new()))
            }
            Target::Team(name) => {
                let scope = open().await?;
                (
                    scope.session,
                    Box::pin(self.delegation.library_team(&scope, &name, Author::Caller(main_models))).await?,
                )
            }
            Target::BlueprintText(text) => {
                let (blueprint, scope) = (self.read_blueprint(text).await?, open().await?);
                (scope.session, self.delegation.saved_team(&scope, &blueprint, main_models).await?)
            }
            Target::Blueprint(blueprint) => {
                let scope = open().await?;
                (scope.session, self.delegation.saved_team(&scope, &blueprint, main_models).await?)
            }
        };
        start.session = Some(session);
        Ok((Some(team), prepared))
    }

    pub async fn resume(&self, caller: &Caller, request: ResumeRun) -> Result<JoinedRun, Refusal> {
        let ResumeRun { session_id, run_id, after_sequence, watch_only } = request;
        let session = self.existing_session(caller, &session_id).await?;
        let head = self.supervisor.resumable(session, ids::optional("run_id", &run_id)?, after_sequence).await?;
        Ok(JoinedRun { listener: Listener::new(watch_only), head, live: None, after_sequence })
    }

    /// Sends the run's events until it stops or the caller goes, and passes the caller's inputs on to it.
    pub async fn follow(
        &self,
        run: JoinedRun,
        inputs: impl Stream<Item = Result<Input, Refusal>> + Unpin,
        events: &EventSender,
    ) -> Result<(), Refusal> {
        let JoinedRun { listener, head, live, after_sequence } = run;
        let following = Following { supervisor: &self.supervisor, listener: &listener, head: &head };
        following.follow(live, after_sequence, inputs.map(|input| check_input(input?)), events).await
    }

    /// Gives the run's final state, once it has one. An empty `run_id` is the session's latest run.
    pub async fn cancel(&self, caller: &Caller, session_id: &str, run_id: &str) -> Result<RunState, Refusal> {
        let session = self.existing_session(caller, session_id).await?;
        let head = self.supervisor.find_run(session, ids::optional("run_id", run_id)?).await?;
        self.supervisor.cancel(head.key).await
    }
}

fn check_input(mut input: Input) -> Result<Input, Refusal> {
    match &mut input {
        Input::Answer { answer: Answer::Result { json, .. }, .. } => {
            if let Err(error) = serde_json::from_str::<IgnoredAny>(json) {
                let message =
                    format!("is not JSON ({error}); text needs quotes. The call is still open: resume to answer it");
                return Err(Refusal::invalid("tool_result.result_json", message));
            }
        }
        Input::Answer { answer: Answer::Decision { reason, arguments_json, .. }, .. } => {
            *reason = shorten(reason, MAX_REASON_CHARS);
            if let Some(Err(error)) = arguments_json.as_deref().map(serde_json::from_str::<Map<String, Value>>) {
                let message = format!("is not a JSON object ({error}). The call is still open: resume to answer it");
                return Err(Refusal::invalid("approval.arguments_json", message));
            }
        }
        Input::Message(message) | Input::Reply(message) => {
            if message.text.trim().is_empty() {
                return Err(Refusal::invalid("message.text", "is empty"));
            }
            if ids::optional("message.message_id", &message.id)?.is_none() {
                message.id = new_id("message");
            }
        }
        Input::Cancel => {}
    }
    Ok(input)
}
