//! One `RunHandoff` stream.

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep_until};
use tonic::{Code, Status, Streaming};
use tracing::Instrument;

use super::{
    Service,
    gate::{self, Deadline},
    start::{Order, Target},
};
use crate::{
    api::wire::{self, events, run_handoff_request::Request},
    base::{Refusal, RefusalKind, Tenant, shorten},
    engine::{
        format::Answer,
        supervisor::{self, Batch, Events, Following, Input, Listener, LiveRun},
    },
    store::{Durable, RunHead},
};

const FIRST_MESSAGE_WAIT: Duration = Duration::from_secs(30);
const MAX_REASON_CHARS: usize = 4000;

type Requests = Streaming<wire::RunHandoffRequest>;

impl Service {
    /// The work is a task of its own, so that a caller who hangs up or stops reading cannot leave it half done.
    pub(super) fn open_stream(
        &self,
        tenant: Tenant,
        requests: Requests,
        deadline: Option<Deadline>,
    ) -> Result<impl Stream<Item = Result<wire::RunHandoffResponse, Status>> + use<>, Refusal> {
        let permit = self.supervisor.admit_stream(&tenant)?;
        let (sender, receiver) = supervisor::channel();
        let service = self.clone();
        let serve = async move {
            let started = Instant::now();
            let result = service.serve_stream(tenant, requests, &sender).await;
            let code = result.as_ref().map_or_else(|refusal| refusal.kind.into(), |()| Code::Ok);
            gate::record(gate::RUN_HANDOFF, code, started);
            if let Err(refusal) = result {
                sender.send(Err(refusal)).await;
            }
            drop(permit);
        };
        self.cores.for_run().spawn(serve.in_current_span());

        let heartbeat = self.streams.heartbeat;
        let alarm = Box::pin(sleep_until(Instant::now()));
        let batches = stream::unfold((receiver, alarm), move |(mut receiver, mut alarm)| async move {
            let next_beat = Instant::now() + heartbeat;
            // Putting one timer off is far cheaper than making one for each delta.
            alarm.as_mut().reset(deadline.map_or(next_beat, |Deadline(deadline)| deadline.min(next_beat)));
            let next = tokio::select! {
                biased;
                batch = receiver.next() => Some(batch?),
                () = &mut alarm => None,
            };
            let batch = match next {
                _ if deadline.is_some_and(|Deadline(deadline)| deadline <= Instant::now()) => {
                    vec![Err(gate::too_late())]
                }
                None => vec![Ok(events::heartbeat())],
                Some(Ok(Batch { entries, answered })) => entries
                    .iter()
                    .filter_map(|entry| events::response(entry, answered.contains(&entry.sequence)))
                    .map(Ok)
                    .collect(),
                Some(Err(refusal)) => vec![Err(refusal.into())],
            };
            Some((stream::iter(batch), (receiver, alarm)))
        });
        Ok(batches.flatten())
    }

    async fn serve_stream(&self, tenant: Tenant, mut requests: Requests, events: &Events) -> Result<(), Refusal> {
        let (listener, head, live, after) = Box::pin(self.first_request(tenant, &mut requests)).await?;
        let inputs = requests.map(|request| read_input(request.map_err(unreadable)?));
        Following { supervisor: &self.supervisor, listener: &listener, head: &head }
            .follow(live, after, inputs, events)
            .await
    }

    async fn first_request(
        &self,
        tenant: Tenant,
        requests: &mut Requests,
    ) -> Result<(Listener, RunHead, Option<Arc<LiveRun>>, u64), Refusal> {
        let first = tokio::time::timeout(FIRST_MESSAGE_WAIT, requests.message()).await.unwrap_or(Ok(None));
        match first.map_err(unreadable)?.and_then(|first| first.request) {
            Some(Request::Start(start)) => {
                let listener = Listener::new(false);
                let (head, live) = self.start(self.read_start(tenant, start)?, &listener).await?;
                Ok((listener, head, live, 0))
            }
            Some(Request::Resume(resume)) => {
                let session = self.existing_session(&tenant, &resume.session_id).await?;
                let run_id = super::rpcs::optional_id("run_id", &resume.run_id)?;
                let head = self.supervisor.resumable(session, run_id, resume.after_sequence).await?;
                Ok((Listener::new(resume.watch_only), head, None, resume.after_sequence))
            }
            _ => Err(Refusal::invalid("request", "the first message must be start or resume, within 30 seconds")),
        }
    }

    async fn start(&self, order: Order, listener: &Listener) -> Result<(RunHead, Option<Arc<LiveRun>>), Refusal> {
        let Order { may_be_known, target, task, mut start } = order;
        let permit = self.supervisor.admit_run(&start.tenant);
        // Starting would find a retried run too, but only after asking for a place and binding a team.
        if may_be_known
            && (permit.is_err() || !matches!(target, Target::Coordinator))
            && let Some(head) = self.supervisor.known(&start).await?
        {
            return Ok((head, None));
        }
        let permit = permit?;
        let open = || self.open_session(start.tenant.clone(), start.session_id.clone(), Durable::WithJournal);
        let bound = match target {
            Target::Coordinator => None,
            Target::Agent(name) => {
                let session = open().await?.session;
                Some((session, self.delegation.agent(session, &name).await?))
            }
            Target::Saved(blueprint) => {
                let scope = open().await?;
                Some((scope.session, self.delegation.saved_team(&scope, &blueprint, &start.request.main_models).await?))
            }
        };
        if let Some((session, mut team)) = bound {
            team.blueprint.task = task.unwrap_or(team.blueprint.task);
            (start.session, start.request.team) = (Some(session), Some(Arc::new(team)));
        }
        self.supervisor.start(start, listener, permit).await
    }
}

fn read_input(message: wire::RunHandoffRequest) -> Result<Input, Refusal> {
    match message.request {
        Some(Request::ToolResult(wire::ToolResult { call_id, result_json, is_error })) => {
            if let Err(error) = serde_json::from_str::<IgnoredAny>(&result_json) {
                let message =
                    format!("is not JSON ({error}); text needs quotes. The call is still open: resume to answer it");
                return Err(Refusal::invalid("tool_result.result_json", message));
            }
            Ok(Input::Answer { call_id, answer: Answer::Result { json: result_json, is_error } })
        }
        Some(Request::Approval(wire::Approval { call_id, approved, reason })) => Ok(Input::Answer {
            call_id,
            answer: Answer::Decision { approved, reason: shorten(&reason, MAX_REASON_CHARS) },
        }),
        Some(Request::Cancel(_)) => Ok(Input::Cancel),
        _ => Err(Refusal::invalid(
            "request",
            "a later message must be tool_result, approval or cancel; one stream follows one run",
        )),
    }
}

fn unreadable(status: Status) -> Refusal {
    match status.code() {
        Code::OutOfRange | Code::ResourceExhausted => gate::too_large(&status),
        Code::Internal => RefusalKind::InvalidArgument.because(status.message()),
        _ => RefusalKind::Unavailable.because(format!("the request stream broke: {}", status.message())),
    }
}
