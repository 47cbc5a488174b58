//! The JSON Schema that a run's output must match.

use serde_json::Value;

use crate::types::shorten;

pub struct OutputSchema {
    pub text: String,
    validator: jsonschema::Validator,
}

impl OutputSchema {
    pub fn parse(text: &str) -> Result<Self, String> {
        let schema: Value = serde_json::from_str(text).map_err(|error| format!("is not JSON: {error}"))?;
        // A backtracking pattern could hold a thread for as long as a caller liked.
        let validator = jsonschema::options()
            .with_pattern_options(jsonschema::PatternOptions::regex())
            .build(&schema)
            .map_err(|error| format!("is not a usable JSON Schema: {}", shorten(&error.to_string(), 300)))?;
        Ok(Self { text: schema.to_string(), validator })
    }

    /// The JSON in a reply, without the code fence that models like to add, or what is wrong with it.
    pub fn check<'a>(&self, reply: &'a str) -> Result<&'a str, String> {
        let reply = reply.trim();
        let fenced = reply.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
        let json = fenced.map_or(reply, |inner| inner.strip_prefix("json").unwrap_or(inner).trim());
        let value: Value = serde_json::from_str(json).map_err(|error| format!("it is not JSON: {error}"))?;
        // Only the first error: references that fan out can make all of them exponentially many.
        match self.validator.validate(&value) {
            Ok(()) => Ok(json),
            Err(error) => Err(format!("at \"{}\": {}", error.instance_path(), shorten(&error.to_string(), 300))),
        }
    }
}
