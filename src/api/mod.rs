//! The ways in. A protocol's folder only converts, between its own messages and the service layer's values.

pub mod grpc;
pub mod transport;
pub mod wire;
