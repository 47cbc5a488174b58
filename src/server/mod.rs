//! gRPC: messages to and from domain types, and the transport.

pub mod blueprints;
