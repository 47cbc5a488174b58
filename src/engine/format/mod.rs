//! Everything that the engine stores. The serde form of these types, and of the lower layers' types inside them, is the
//! stored format: a Rust name may change only under `#[serde(rename)]`.

pub mod budget;
mod collection;
mod command;
mod fact;
mod request;
pub mod row;
mod team;

pub use budget::Budget;
pub use collection::{AgentResult, AgentStatus, Created, Snapshot};
pub use command::{Interest, RunCommand};
pub use fact::{
    Answer, Call, CallOutcome, Conclusion, Control, Ending, Entry, Execution, Fact, Question, Warning, WarningCode,
};
pub use request::{Designer, EXECUTOR_VERSION, Request, Rules};
pub use row::Pages;
pub use team::{Binding, Team, llm_nodes};
