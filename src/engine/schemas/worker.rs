//! The child's side of [`super::Schemas`]. An answer is empty, or says what is wrong.

use std::io;

use jsonschema::Validator;
use serde_json::{Value, json};

use super::{Verdict, compile, expansion, parse_value};
use crate::base::{shorten, subprocess::Role};

pub const ROLE: Role =
    Role { argument: "--internal-schema-checker", max_memory_bytes: 512 << 20, max_answer_bytes: 64 << 10 };

#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    /// Judge the schema itself.
    Accept,
    /// Say whether the value is valid.
    Check,
    /// Say where the value is wrong.
    Explain,
}

/// In a process that was started to check schemas, does so and exits. Call this first in `main`.
pub fn serve_if_worker() {
    let mut worker = Worker { latest: None };
    ROLE.serve_if_child(move |[job, schema, value]| {
        let job = [Job::Accept, Job::Check, Job::Explain].into_iter().find(|known| job == [*known as u8]);
        let verdict = worker.judge(job.ok_or(io::ErrorKind::InvalidInput)?, schema, &value);
        Ok(verdict.err().unwrap_or_default().into_bytes())
    });
}

struct Worker {
    /// A run's jobs all have one schema, so the latest is kept with its text.
    latest: Option<(Vec<u8>, Validator)>,
}

impl Worker {
    fn judge(&mut self, job: Job, schema: Vec<u8>, value: &[u8]) -> Verdict {
        if job == Job::Accept {
            expansion::check(&parse_value(&schema)?)?;
        }
        let validator = match self.latest.take().filter(|(text, _)| *text == schema) {
            Some((_, validator)) => validator,
            None => compile(&parse_value(&schema)?)?,
        };
        let (_, validator) = self.latest.insert((schema, validator));
        match job {
            Job::Accept => {
                // A schema that passes a limit on the simplest values is refused before any model is paid.
                for sample in [json!({}), json!({"a": 1}), json!([1]), json!("a"), Value::Null] {
                    std::hint::black_box(validator.is_valid(&sample));
                }
                Ok(())
            }
            Job::Check if validator.is_valid(&parse_value(value)?) => Ok(()),
            Job::Check => Err("it is not valid".to_owned()),
            Job::Explain => validator.validate(&parse_value(value)?).map_err(|error| {
                let place = shorten(&error.instance_path().to_string(), 300);
                format!("at \"{place}\": {}", shorten(&error.to_string(), 300))
            }),
        }
    }
}
