//! The `handoff` service as a library, for programs that add their own resources to it.

mod app;
mod blueprint;
mod catalog;
mod cloud;
mod model;
mod net;
mod proto;
mod sandbox;
mod server;
mod skill;
mod store;
mod tools;
mod types;

/// Builds a `handoff` program with extensions of your own.
#[derive(Default)]
pub struct Builder {
    extensions: app::Extensions,
}

impl Builder {
    /// The standard program, with no extensions.
    pub fn new() -> Self {
        Self::default()
    }
}
