//! All that is particular to Volcengine and BytePlus: the client, and the skills, knowledge bases and tools behind it.

pub mod cloud;
pub mod knowledge;
mod recent;
pub mod skills;
pub mod tools;
