//! Reads the messages of a request, each only once there is room for it.
//!
//! tonic would allocate for a message as soon as its header came, inflate it unseen, and keep both buffers for as long
//! as the stream lasted. So the framing is read here.

use std::{io::Read, time::Duration};

use bytes::{Buf, Bytes};
use flate2::bufread::GzDecoder;
use http_body_util::BodyExt;
use tonic::{Code, body::Body};

use crate::{
    api::wire::size,
    base::{Memory, Refusal, RefusalKind},
    service::Room,
};

/// A flag for compression, and the length.
pub const HEADER_BYTES: usize = 5;
/// A caller that stops in the middle of a message would otherwise keep its room.
const MESSAGE_TIME: Duration = Duration::from_secs(300);
const SMALL_BYTES: usize = Memory::UNCOUNTED_BYTES / Room::COPIES;

pub struct Messages {
    body: Body,
    unread: Bytes,
    method: &'static str,
    max_bytes: usize,
}

impl Messages {
    pub fn new(body: Body, method: &'static str, max_bytes: usize) -> Self {
        Self { body, unread: Bytes::new(), method, max_bytes }
    }

    /// The next message, inflated and safe to decode, or `None` at the end.
    pub async fn next(&mut self, room: &Room) -> Result<Option<Bytes>, Refusal> {
        if !self.fill().await? {
            return Ok(None);
        }
        let mut header = self.take(HEADER_BYTES).await?;
        let (flag, length) = (header.get_u8(), header.get_u32() as usize);
        if length > self.max_bytes {
            return Err(self.too_large());
        }
        match flag {
            0 if length <= SMALL_BYTES => self.take(length).await.map(Some),
            0 | 1 => Box::pin(self.take_counted(length, flag == 1, room)).await.map(Some),
            _ => Err(malformed("its flag for compression is neither 0 nor 1")),
        }
    }

    async fn take_counted(&mut self, length: usize, is_gzip: bool, room: &Room) -> Result<Bytes, Refusal> {
        room.grow_to(length * Room::COPIES).await?;
        let too_slow = |_| RefusalKind::Unavailable.because("a request message took over five minutes to arrive");
        let mut message = tokio::time::timeout(MESSAGE_TIME, self.take(length)).await.map_err(too_slow)??;
        if is_gzip {
            message = self.inflate(&message, room).await?;
        }
        if message.len() > SMALL_BYTES {
            room.grow_to(message.len() * Room::COPIES + size::growth(self.method, &message)?).await?;
        }
        Ok(message)
    }

    /// Doubles its room as it goes, since the length that gzip states may be false.
    async fn inflate(&mut self, compressed: &[u8], room: &Room) -> Result<Bytes, Refusal> {
        let (mut decoder, mut message) = (GzDecoder::new(compressed), Vec::new());
        loop {
            let step = message.len().max(SMALL_BYTES).min((self.max_bytes - message.len()).saturating_add(1));
            room.grow_to((message.len() + step) * Room::COPIES).await?;
            message.reserve_exact(step);
            let read = decoder.by_ref().take(step as u64).read_to_end(&mut message);
            if read.map_err(|error| malformed(&format!("it is not gzip ({error})")))? < step {
                return Ok(message.into());
            }
            if message.len() > self.max_bytes {
                return Err(self.too_large());
            }
        }
    }

    async fn take(&mut self, length: usize) -> Result<Bytes, Refusal> {
        if length <= self.unread.len() {
            return Ok(self.unread.split_to(length));
        }
        let mut taken = Vec::with_capacity(length);
        while taken.len() < length {
            if !self.fill().await? {
                return Err(malformed("the request ends in the middle of it"));
            }
            taken.extend_from_slice(&self.unread.split_to(self.unread.len().min(length - taken.len())));
        }
        Ok(taken.into())
    }

    /// Waits until something is unread. False at the end of the request.
    async fn fill(&mut self) -> Result<bool, Refusal> {
        while self.unread.is_empty() {
            // An empty part would keep the connection's whole buffer alive while the stream is idle.
            self.unread = Bytes::new();
            match self.body.frame().await {
                Some(Ok(frame)) => self.unread = frame.into_data().unwrap_or_default(),
                Some(Err(status)) if status.code() != Code::Cancelled => {
                    let message = format!("the request stream broke: {}", status.message());
                    return Err(RefusalKind::Unavailable.because(message));
                }
                Some(Err(_)) | None => return Ok(false),
            }
        }
        Ok(true)
    }

    fn too_large(&self) -> Refusal {
        let message = format!("a request message is over {} bytes (HANDOFF_MAX_REQUEST_BYTES)", self.max_bytes);
        RefusalKind::ResourceExhausted.because(message)
    }
}

pub fn malformed(cause: &str) -> Refusal {
    RefusalKind::InvalidArgument.because(format!("a request message cannot be read: {cause}"))
}
