//! gRPC: messages to and from domain types, and the transport.

mod auth;
pub mod blueprints;
mod cores;
mod events;
mod gate;
mod health;
mod incoming;
mod resources;
mod rotating;
mod run_stream;
mod service;
mod start;
mod status;
mod tls;
mod transport;

pub use cores::Cores;
pub use service::{MAX_RESOURCES, Service, StreamSettings};
pub use transport::{Settings, routes, serve};
