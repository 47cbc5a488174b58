//! Tools of MCP servers, over stdio and streamable HTTP.

mod config;
mod connection;
mod process;
mod result;
mod server;
pub mod source;
mod tool;

pub use config::{Definition, read_config};
pub use server::{Server, Timeouts};
pub use tool::{Offer, mount};
