//! The `handoff` service as a library, for programs that add their own resources to it.

mod blueprint;
mod catalog;
mod cloud;
mod model;
mod proto;
mod sandbox;
mod skill;
mod store;
mod tools;
mod types;
