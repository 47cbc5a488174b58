//! What every layer shares: errors, ids, usage, settings, telemetry and HTTP clients. It imports no other layer.

mod allocator;
mod blocking;
mod burst;
mod capacity;
mod cores;
pub mod dotenv;
mod error;
mod heavy;
mod http;
mod ids;
mod memory;
pub mod net;
mod settings;
pub mod subprocess;
pub mod telemetry;
#[cfg(test)]
pub mod testing;
mod text;
mod usage;
mod values;

pub use allocator::limit_arenas;
pub use blocking::{Stopped, blocking};
pub use burst::Burst;
pub use capacity::{Capacity, Full, Hold};
pub use cores::Cores;
pub use error::{Failure, FailureCode, Problem, Refusal, RefusalKind};
pub use heavy::step_aside;
pub use http::LazyClient;
pub use ids::{Tenant, new_id, sha256_hex};
pub use memory::Memory;
pub use settings::{Form, Variables};
#[cfg(test)]
pub use testing::mutations;
pub use text::{cut_middle, cut_middle_of, decode_text, nearest, one_line, shorten};
pub use usage::{Tokens, Usage, dollars};
pub use values::{Artifact, CallRecord, CallResult, Remark, RunState, ToolSpec, TurnRecord, Utterance};
