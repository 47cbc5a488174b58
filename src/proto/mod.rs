//! The generated messages and stubs. Only `server` and `cli` use them.
#![allow(clippy::all)]

mod codec;

include!(concat!(env!("OUT_DIR"), "/own/handoff.v1.rs"));

/// The encoded descriptors of the API and its imports, with comments.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptor.bin"));
