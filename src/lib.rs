//! The `handoff` service as a library, for programs that add their own resources to it.

mod app;
mod blueprint;
mod catalog;
mod cli;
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

    /// Runs the command that the process's arguments name. Call it from `main`, outside any async runtime.
    pub fn run(self) -> std::process::ExitCode {
        cli::main(self.extensions)
    }
}
