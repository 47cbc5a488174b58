//! Room in memory for what a protocol receives and sends.

use bytes::Bytes;

use super::{Caller, Service};
use crate::base::{Hold, Memory, Refusal, step_aside};

/// Reading, hashing and storing a larger message takes some milliseconds.
const MAX_LIGHT_BYTES: usize = 512 << 10;

/// Room for one message, from its first byte until it has been dealt with.
pub struct Room {
    hold: Hold,
    arrival: Arrival,
}

#[derive(Clone, Copy)]
pub enum Arrival {
    /// New work, which is refused at once if there is no room.
    Request,
    /// An answer to a run that was accepted, which waits.
    Answer,
}

impl Room {
    /// How many times a message is in memory at its peak: as received, decoded, encoded for the store, and in the store.
    pub const COPIES: usize = 4;

    /// Call this before the bytes are allocated.
    pub async fn grow_to(&self, bytes: usize) -> Result<(), Refusal> {
        let grown = match self.arrival {
            Arrival::Request => self.hold.try_grow_to(bytes),
            Arrival::Answer => self.hold.grow_to(bytes, Memory::WAIT).await,
        };
        grown.map_err(Memory::refusal)?;
        self.step_aside_if_large().await;
        Ok(())
    }

    /// The task that deals with a large message is a heavy one, and so is a run that it starts.
    pub(super) async fn step_aside_if_large(&self) {
        if self.hold.size() > MAX_LIGHT_BYTES * Self::COPIES {
            step_aside().await;
        }
    }

    /// What a run keeps of its start: the request, and the prompt that is made of it.
    pub(super) fn kept_bytes(&self) -> usize {
        self.hold.size() / Self::COPIES * 2
    }
}

impl Service {
    pub fn room(&self, caller: &Caller, arrival: Arrival) -> Room {
        let capacity = match arrival {
            Arrival::Request => &self.services.memory.requests,
            Arrival::Answer => &self.services.memory.work,
        };
        Room { hold: capacity.hold(&caller.tenant), arrival }
    }

    /// Counts the whole answer to a call until it has been sent, or refuses it.
    pub fn count_response(&self, caller: &Caller, bytes: Bytes) -> Result<Bytes, Refusal> {
        let hold = self.services.memory.responses.hold(&caller.tenant);
        hold.try_grow_to(bytes.len()).map_err(Memory::refusal)?;
        Ok(hold.attach(bytes))
    }

    /// Counts a piece of a stream until it has been sent. The stream waited for room before it gave the piece.
    pub fn count_piece(&self, caller: &Caller, bytes: Bytes) -> Bytes {
        let hold = self.services.memory.responses.hold(&caller.tenant);
        hold.resize(bytes.len());
        hold.attach(bytes)
    }

    /// For a buffer that lives as long as its stream.
    pub fn stream_buffer(&self, caller: &Caller) -> Hold {
        self.services.memory.requests.hold(&caller.tenant)
    }
}
