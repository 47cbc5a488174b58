//! gRPC: messages to and from domain types, and the transport.

pub mod blueprints;
mod events;
mod resources;
mod run_stream;
mod service;
mod start;
mod status;
mod transport;

pub use service::Service;
pub use transport::{Settings, routes, serve};
