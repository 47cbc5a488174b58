//! Turns a response's bytes into events for its API's decoder.

use std::{pin::pin, time::Duration};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use sse_stream::SseStream;
use tokio::time::timeout;

use super::{
    assembly::{Assembly, Decoder},
    fault::{Fault, Kind},
};
use crate::base::{Burst, Hold, Memory};

/// How long usage may trail the finish reason on a stream that is never closed.
const TRAILER_WAIT: Duration = Duration::from_secs(5);
/// How long the body's end may trail `[DONE]`. Reading it lets the connection be used again.
const CLOSE_WAIT: Duration = Duration::from_millis(100);
/// Room for JSON's overhead, and for the many events of one read, above the limit on a reply.
const WIRE_SLACK: usize = 1 << 20;

/// A reply's room in memory. While it waits for more, the rest of the reply stays with the provider.
pub struct Room {
    pub hold: Hold,
    pub patience: Duration,
}

impl Room {
    async fn grow_for(&self, reply_bytes: usize) -> Result<(), Fault> {
        // The reply is also in its deltas. Rounding up spares most chunks the lock.
        let grown = self.hold.grow_to((2 * reply_bytes).next_power_of_two(), self.patience).await;
        grown.map_err(|full| Fault::new(Kind::Passing, "memory", Memory::no_room(full)))
    }
}

/// What the event parser has been fed, which it does not tell.
#[derive(Default)]
struct Fed {
    since_event: usize,
    /// The size of the reply at the last event.
    assembled: usize,
    latest: Bytes,
    /// After a line that is not part of an event, the parser has lost its place.
    stopped: bool,
}

/// Reads until the reply is complete. The content type is ignored, since providers get it wrong both ways.
pub async fn read(
    body: impl Stream<Item = Result<Bytes, Fault>>,
    decoder: &mut dyn Decoder,
    assembly: &mut Assembly<'_>,
    room: &Room,
) -> Result<(), Fault> {
    let mut body = pin!(body);
    let first = loop {
        let bytes = body.try_next().await?.ok_or_else(Fault::incomplete)?;
        if let Some(start) = bytes.iter().position(|byte| !byte.is_ascii_whitespace()) {
            break bytes.slice(start..);
        }
    };
    let is_json = matches!(first[0], b'{' | b'[');
    let body = stream::iter([Ok(first)]).chain(body);
    if is_json {
        read_whole(body, decoder, assembly, room).await
    } else {
        read_events(body, decoder, assembly, room).await
    }
}

/// A reply or an error from a server that does not stream.
async fn read_whole(
    body: impl Stream<Item = Result<Bytes, Fault>>,
    decoder: &mut dyn Decoder,
    assembly: &mut Assembly<'_>,
    room: &Room,
) -> Result<(), Fault> {
    let mut body = pin!(body);
    let mut whole = Vec::new();
    while let Some(bytes) = body.try_next().await? {
        room.grow_for(whole.len() + bytes.len()).await?;
        whole.extend_from_slice(&bytes);
        if whole.len() > assembly.limit.saturating_add(WIRE_SLACK) {
            return Err(Fault::too_large(assembly.limit));
        }
    }
    let whole = String::from_utf8(whole).map_err(Fault::malformed)?;
    if whole.starts_with('[') {
        return Err(Fault::reported(&whole));
    }
    decoder.push(&whole, assembly)
}

async fn read_events(
    body: impl Stream<Item = Result<Bytes, Fault>>,
    decoder: &mut dyn Decoder,
    assembly: &mut Assembly<'_>,
    room: &Room,
) -> Result<(), Fault> {
    let (fed, limit) = (&Mutex::new(Fed::default()), assembly.limit);
    let mut body = pin!(body.and_then(|bytes| {
        let fed = fed.lock();
        let held = fed.assembled + fed.since_event;
        async move { room.grow_for(held).await.map(|()| bytes) }
    }));
    let watched = stream::poll_fn(|context| {
        let is_stopped = {
            let mut fed = fed.lock();
            // The last bytes keep the connection's former buffer alive, and only a line that is cut off needs them.
            if fed.latest.ends_with(b"\n") && !fed.stopped {
                fed.latest = Bytes::new();
            }
            fed.stopped
        };
        if is_stopped { std::task::Poll::Ready(None) } else { body.as_mut().poll_next(context) }
    });
    let watched = watched.map(|bytes| {
        let (bytes, mut fed) = (bytes?, fed.lock());
        fed.since_event += bytes.len();
        fed.latest = bytes.clone();
        if fed.since_event > limit.saturating_add(WIRE_SLACK) { Err(Fault::too_large(limit)) } else { Ok(bytes) }
    });
    // Some servers end their last event with the body alone.
    let ending = stream::iter([Ok(Bytes::from_static(b"\n\n"))]);
    let mut events = SseStream::from_bytes_stream(watched.chain(ending));

    // One read may bring thousands of events.
    let (mut broken, mut burst) = (None, Burst::default());
    while !assembly.done {
        burst.yield_if_long().await;
        burst.count(1);
        let event = match assembly.finish_reason {
            Some(_) => timeout(TRAILER_WAIT, events.next()).await.unwrap_or_default(),
            None => events.next().await,
        };
        match event {
            Some(Ok(event)) => {
                fed.lock().since_event = 0;
                let data = event.data.unwrap_or_default();
                if event.event.as_deref() == Some("error") {
                    return Err(decoder.error(&data));
                }
                decoder.push(&data, assembly)?;
                fed.lock().assembled = assembly.size;
            }
            Some(Err(sse_stream::Error::Body(error))) => {
                broken = Some(error.downcast::<Fault>().map_or_else(Fault::malformed, |fault| *fault));
                break;
            }
            // Events that came before the bad line are still to be handed over.
            Some(Err(_)) => {
                let mut fed = fed.lock();
                fed.stopped = true;
                broken.get_or_insert_with(|| stray_line(&String::from_utf8_lossy(&fed.latest)));
            }
            None => break,
        }
    }
    if assembly.done {
        let _ = timeout(CLOSE_WAIT, events.next()).await;
    }
    broken.filter(|_| !assembly.is_complete()).map_or(Ok(()), Err)
}

/// Servers that fail in mid-stream may write their error with no `data:` before it.
fn stray_line(text: &str) -> Fault {
    let is_event = |line: &&str| ["data:", "event:", "id:", ":"].iter().any(|field| line.starts_with(field));
    let stray = text.lines().filter(|line| !is_event(line)).collect::<Vec<_>>().join("\n");
    match stray.trim().trim_start_matches("error:").trim_start() {
        "" => Fault::incomplete(),
        json if json.starts_with('{') => Fault::reported(json),
        other => Fault::malformed(other),
    }
}
