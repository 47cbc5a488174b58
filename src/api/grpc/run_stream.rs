//! One `RunHandoff` stream.

use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use tokio::time::{Instant, sleep_until};
use tonic::{Code, Status, Streaming};

use super::gate::{self, Deadline};
use crate::{
    api::wire::{self, events, requests, run_handoff_request::Request},
    base::{Refusal, RefusalKind},
    service::{Batch, Caller, EventReceiver, EventSender, JoinedRun, Service},
};

const FIRST_MESSAGE_WAIT: Duration = Duration::from_secs(30);

type Requests = Streaming<wire::RunHandoffRequest>;

pub fn open(
    service: &Service,
    caller: Caller,
    messages: Requests,
    deadline: Option<Deadline>,
) -> Result<impl Stream<Item = Result<wire::RunHandoffResponse, Status>> + use<>, Refusal> {
    let receiver = service.open_stream(&caller.clone(), |events| {
        let service = service.clone();
        async move {
            let started = Instant::now();
            let result = serve(&service, &caller, messages, &events).await;
            let code = result.as_ref().map_or_else(|refusal| refusal.kind.into(), |()| Code::Ok);
            gate::record(gate::RUN_HANDOFF, code, started);
            result
        }
    })?;
    Ok(responses(receiver, service.settings().heartbeat, deadline))
}

async fn serve(
    service: &Service,
    caller: &Caller,
    mut messages: Requests,
    events: &EventSender,
) -> Result<(), Refusal> {
    // Boxed, so that its memory is freed for the rest of the stream.
    let run = Box::pin(join(service, caller, &mut messages)).await?;
    let inputs = messages.map(|message| requests::input(message.map_err(unreadable)?));
    service.follow(run, inputs, events).await
}

async fn join(service: &Service, caller: &Caller, messages: &mut Requests) -> Result<JoinedRun, Refusal> {
    let first = tokio::time::timeout(FIRST_MESSAGE_WAIT, messages.message()).await.unwrap_or(Ok(None));
    match first.map_err(unreadable)?.and_then(|first| first.request) {
        Some(Request::Start(start)) => service.start(caller, requests::start(start)).await,
        Some(Request::Resume(resume)) => service.resume(caller, requests::resume(resume)).await,
        _ => Err(Refusal::invalid("request", "the first message must be start or resume, within 30 seconds")),
    }
}

/// The run's events, with a heartbeat after each silence, until the deadline.
fn responses(
    receiver: EventReceiver,
    heartbeat: Duration,
    deadline: Option<Deadline>,
) -> impl Stream<Item = Result<wire::RunHandoffResponse, Status>> {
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
    batches.flatten()
}

fn unreadable(status: Status) -> Refusal {
    match status.code() {
        Code::OutOfRange | Code::ResourceExhausted => gate::too_large(&status),
        Code::Internal => RefusalKind::InvalidArgument.because(status.message()),
        _ => RefusalKind::Unavailable.because(format!("the request stream broke: {}", status.message())),
    }
}
