//! Finds, with a clear message, the references that would make a schema too costly or that lead outside it.

use serde_json::Value;

use super::Verdict;
use crate::base::shorten;

/// References that fan out make a short schema take exponential time and memory to apply.
const MAX_EXPANDED_VALUES: usize = 100_000;
const MAX_EXPANDED_DEPTH: usize = 200;

pub fn check(schema: &Value) -> Verdict {
    Expansion { root: schema, path: Vec::new(), values: 0 }.visit(schema)
}

/// Measures a schema as if its references were written out.
struct Expansion<'a> {
    root: &'a Value,
    path: Vec<&'a Value>,
    values: usize,
}

impl<'a> Expansion<'a> {
    fn visit(&mut self, value: &'a Value) -> Result<(), String> {
        self.values += 1;
        if self.values > MAX_EXPANDED_VALUES || self.path.len() > MAX_EXPANDED_DEPTH {
            return Err("is too large or too deep once its references are written out".to_owned());
        }
        if self.path.iter().any(|outer| std::ptr::eq(*outer, value)) {
            return Ok(());
        }
        self.path.push(value);
        value.as_array().into_iter().flatten().try_for_each(|item| self.visit(item))?;
        for (key, inner) in value.as_object().into_iter().flatten() {
            match (key.as_str(), inner.as_str()) {
                ("$ref", Some(reference)) => self.visit(self.target(reference)?)?,
                ("$id", Some(_)) if self.path.len() == 1 => {}
                ("$id" | "$dynamicRef" | "$recursiveRef", Some(_)) => return Err(format!("cannot use {key} there")),
                _ => self.visit(inner)?,
            }
        }
        self.path.pop();
        Ok(())
    }

    fn target(&self, reference: &str) -> Result<&'a Value, String> {
        let decoded = percent_encoding::percent_decode_str(reference).decode_utf8_lossy();
        decoded.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer)).ok_or_else(|| {
            format!("has the $ref {:?}, which is no place inside it such as #/$defs/name", shorten(reference, 80))
        })
    }
}
