//! Wires the layers into a service, for `serve` and for commands that run it in process.

use tonic::service::Routes;

use crate::{catalog, types::Variables};

/// What a program adds through the library's builder.
#[derive(Default)]
pub struct Extensions {
    pub catalog: catalog::Extensions,
}

/// Serves until SIGTERM or Ctrl-C, then drains. It sets up logging, and prints `listening on ADDRESS` once ready.
/// An error has one line for each problem.
pub async fn serve(_variables: Variables, _extensions: Extensions) -> Result<(), String> {
    todo!()
}

/// The service inside a command's own process.
pub struct Embedded {}

impl Embedded {
    /// An error has one line for each problem.
    pub async fn start(_variables: Variables, _extensions: Extensions) -> Result<Self, String> {
        todo!()
    }

    /// What the generated client takes in place of a channel.
    pub fn routes(&self) -> Routes {
        todo!()
    }

    pub async fn close(self) {
        todo!()
    }
}
