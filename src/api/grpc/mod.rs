//! The gRPC protocol.

pub mod gate;
mod rpcs;
mod run_stream;
mod start;
mod status;

pub use rpcs::{MAX_RESOURCES, Service, StreamSettings};
