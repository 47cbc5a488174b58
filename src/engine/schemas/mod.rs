//! Compiles JSON Schemas and checks values against them, at a bounded cost.
//!
//! A short schema can take exponential time or memory, and the validator cannot be interrupted. So it runs in a child
//! process with limits on both, unless the schema is [`plain`] and the value so short that the cost is known to be small.

mod expansion;
mod plain;
#[cfg(test)]
mod tests;
mod worker;

use std::{sync::Arc, time::Duration};

use moka::sync::Cache;
use parking_lot::Mutex;
use serde_json::Value;

use crate::base::{Capacity, Tenant, Variables, shorten, subprocess::Subprocess};
use worker::Job;
pub use worker::serve_if_worker;

const MAX_SCHEMA_BYTES: usize = 256 << 10;
const MAX_WORKERS: usize = 4;
const WORKER_WAIT: Duration = Duration::from_secs(60);
/// Saying what is wrong can cost far more than finding that something is, and the verdict does not depend on it.
const EXPLANATION_TIME: Duration = Duration::from_secs(1);
/// The most that a plain schema's size times a value's bytes may be for a check in this process.
const MAX_PLAIN_COST: usize = 4_000_000;
/// A longer value takes too long to parse on a thread that serves other runs.
const MAX_PLAIN_VALUE_BYTES: usize = 256 << 10;
/// Counted in bytes of text. A compiled schema takes some tens of times that.
const CACHE_BYTES: u64 = 1 << 20;

pub struct Settings {
    timeout: Duration,
}

impl Settings {
    pub fn read(variables: &Variables) -> Self {
        Self { timeout: variables.duration("HANDOFF_SCHEMA_TIMEOUT", Duration::from_secs(5)) }
    }
}

/// The workers, and the schemas that were accepted lately.
pub struct Schemas {
    timeout: Duration,
    accepted: Cache<String, Arc<Schema>>,
    turns: Capacity,
    idle: Mutex<Vec<Subprocess>>,
}

pub struct Schema {
    /// With no needless spaces.
    pub text: String,
    plain: Option<Plain>,
}

struct Plain {
    validator: jsonschema::Validator,
    size: usize,
}

/// What is wrong with a schema or a value, if anything.
pub type Verdict = Result<(), String>;

/// Why there is no verdict. Each completes a sentence about the schema.
#[derive(Debug, thiserror::Error)]
pub enum NoVerdict {
    #[error("takes over {} to apply (HANDOFF_SCHEMA_TIMEOUT); simplify it", humantime::format_duration(*.0))]
    TooSlow(Duration),
    #[error("needs over {} MiB of memory to apply, or recurses without end; simplify it", worker::ROLE.max_memory_bytes >> 20)]
    TooLarge,
    #[error("cannot be applied just now: {0}")]
    NoWorker(String),
}

impl Schemas {
    pub fn new(settings: Settings) -> Self {
        let weigh = |text: &String, _: &Arc<Schema>| text.len().max(256) as u32;
        Self {
            timeout: settings.timeout,
            accepted: Cache::builder().max_capacity(CACHE_BYTES).weigher(weigh).build(),
            turns: Capacity::new(MAX_WORKERS, 0),
            idle: Mutex::default(),
        }
    }

    /// Judges a schema that has just come in.
    pub async fn accept(&self, tenant: &Tenant, text: &str) -> Result<Verdict, NoVerdict> {
        if text.len() > MAX_SCHEMA_BYTES {
            return Ok(Err(format!("is longer than {MAX_SCHEMA_BYTES} bytes")));
        }
        if self.accepted.get(text).is_some() {
            return Ok(Ok(()));
        }
        let schema = match Schema::parse(text) {
            Ok(schema) => schema,
            Err(wrong) => return Ok(Err(wrong)),
        };
        if schema.plain.is_none()
            && let Err(wrong) = self.ask(tenant, Job::Accept, &schema, "").await?
        {
            return Ok(Err(wrong));
        }
        self.accepted.insert(text.to_owned(), Arc::new(schema));
        Ok(Ok(()))
    }

    /// A schema that was accepted, here or by another process.
    pub fn load(&self, text: &str) -> Result<Arc<Schema>, String> {
        self.accepted.get(text).map_or_else(|| Schema::parse(text).map(Arc::new), Ok)
    }

    /// Judges the JSON text of a value.
    pub async fn check(&self, tenant: &Tenant, schema: &Schema, json: &str) -> Result<Verdict, NoVerdict> {
        let is_valid = match schema.check_here(json) {
            Some(Ok(is_valid)) => is_valid,
            Some(Err(not_json)) => return Ok(Err(not_json)),
            None => self.ask(tenant, Job::Check, schema, json).await?.is_ok(),
        };
        if is_valid {
            return Ok(Ok(()));
        }
        let explanation = self.ask(tenant, Job::Explain, schema, json).await.ok().and_then(Result::err);
        Ok(Err(explanation.unwrap_or_else(|| "some part has the wrong shape".to_owned())))
    }

    /// Dropping the future kills the worker.
    async fn ask(&self, tenant: &Tenant, job: Job, schema: &Schema, json: &str) -> Result<Verdict, NoVerdict> {
        // Boxed, so that the many runs which never need a worker do not carry this future.
        Box::pin(async {
            let turn = self.turns.hold(tenant);
            let busy = |full| NoVerdict::NoWorker(format!("{full} has too many schemas being checked"));
            turn.grow_to(1, WORKER_WAIT).await.map_err(busy)?;
            let mut worker = self.worker()?;
            let limit = if job == Job::Explain { self.timeout.min(EXPLANATION_TIME) } else { self.timeout };
            let parts = [&[job as u8], schema.text.as_bytes(), json.as_bytes()];
            let answer = tokio::time::timeout(limit, worker.ask(&parts)).await;
            let answer = answer.map_err(|_| NoVerdict::TooSlow(limit))?.map_err(|_| NoVerdict::TooLarge)?;
            self.idle.lock().push(worker);
            Ok(if answer.is_empty() { Ok(()) } else { Err(String::from_utf8_lossy(&answer).into_owned()) })
        })
        .await
    }

    fn worker(&self) -> Result<Subprocess, NoVerdict> {
        while let Some(mut worker) = self.idle.lock().pop() {
            if worker.is_alive() {
                return Ok(worker);
            }
        }
        worker::ROLE.start().map_err(|error| NoVerdict::NoWorker(format!("its checker did not start: {error}")))
    }
}

impl Schema {
    fn parse(text: &str) -> Result<Self, String> {
        let schema: Value = serde_json::from_str(text).map_err(|error| format!("is not JSON: {error}"))?;
        let text = schema.to_string();
        let plain = match plain::size(&schema, text.len()) {
            Some(size) => Some(Plain { validator: compile(&schema)?, size }),
            None => None,
        };
        Ok(Self { text, plain })
    }

    /// Whether the value is valid, if that is known to be cheap to find out.
    fn check_here(&self, json: &str) -> Option<Result<bool, String>> {
        let Plain { validator, size } = self.plain.as_ref()?;
        if json.len() > MAX_PLAIN_VALUE_BYTES || size * json.len() > MAX_PLAIN_COST {
            return None;
        }
        Some(parse_value(json.as_bytes()).map(|value| validator.is_valid(&value)))
    }
}

fn compile(schema: &Value) -> Result<jsonschema::Validator, String> {
    // This engine takes linear time, so a pattern that is accepted can be applied to any text.
    let options = jsonschema::options().with_pattern_options(jsonschema::PatternOptions::regex());
    options.build(schema).map_err(|error| format!("is not a usable JSON Schema: {}", shorten(&error.to_string(), 300)))
}

fn parse_value(json: &[u8]) -> Result<Value, String> {
    serde_json::from_slice(json).map_err(|error| format!("it is not JSON: {error}"))
}
