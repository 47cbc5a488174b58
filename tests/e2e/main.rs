//! Tests of the real binary over gRPC, with loopback servers for everything outside it.
#![allow(clippy::unwrap_used)]

mod cli;
mod cloud;
mod conformance;
mod knowledge;
mod mcp;
mod slides;
mod models;
#[cfg(target_os = "linux")]
mod sandbox;
mod catalog;
mod extending;
mod skill_folders;
mod skill_hub;
mod skill_spaces;
mod skill_tools;
mod durability;
mod support;
mod web_fetch;
mod api;
mod teams;
mod mesh;
