//! The JSON Schema that a run's output must match.

use serde_json::Value;

use crate::base::shorten;

/// References that fan out make a short schema take exponential time and memory to apply.
const MAX_EXPANDED_VALUES: usize = 100_000;
const MAX_EXPANDED_DEPTH: usize = 200;

pub struct OutputSchema {
    pub text: String,
    validator: jsonschema::Validator,
    is_recursive: bool,
}

impl OutputSchema {
    pub fn parse(text: &str) -> Result<Self, String> {
        let schema: Value = serde_json::from_str(text).map_err(|error| format!("is not JSON: {error}"))?;
        let mut expansion = Expansion { root: &schema, path: Vec::new(), values: 0, is_recursive: false };
        expansion.visit(&schema)?;
        // A backtracking pattern could hold a thread for as long as a caller liked.
        let validator = jsonschema::options()
            .with_pattern_options(jsonschema::PatternOptions::regex())
            .build(&schema)
            .map_err(|error| format!("is not a usable JSON Schema: {}", shorten(&error.to_string(), 300)))?;
        Ok(Self { text: schema.to_string(), validator, is_recursive: expansion.is_recursive })
    }

    /// The JSON in a reply, without the code fence that models like to add, or what is wrong with it.
    pub fn check<'a>(&self, reply: &'a str) -> Result<&'a str, String> {
        let reply = reply.trim();
        let fenced = reply.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
        let json = fenced.map_or(reply, |inner| inner.strip_prefix("json").unwrap_or(inner).trim());
        let value: Value = serde_json::from_str(json).map_err(|error| format!("it is not JSON: {error}"))?;
        // Explaining a failure visits every branch, and recursion multiplies them at each level of the value.
        if self.is_recursive {
            return self
                .validator
                .is_valid(&value)
                .then_some(json)
                .ok_or_else(|| "some part has the wrong shape".to_owned());
        }
        match self.validator.validate(&value) {
            Ok(()) => Ok(json),
            Err(error) => Err(format!("at \"{}\": {}", error.instance_path(), shorten(&error.to_string(), 300))),
        }
    }
}

/// Measures a schema as if its references were written out.
struct Expansion<'a> {
    root: &'a Value,
    path: Vec<&'a Value>,
    values: usize,
    is_recursive: bool,
}

impl<'a> Expansion<'a> {
    fn visit(&mut self, value: &'a Value) -> Result<(), String> {
        self.values += 1;
        if self.values > MAX_EXPANDED_VALUES || self.path.len() > MAX_EXPANDED_DEPTH {
            return Err("is too large or too deep once its references are written out".to_owned());
        }
        if self.path.iter().any(|outer| std::ptr::eq(*outer, value)) {
            self.is_recursive = true;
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
