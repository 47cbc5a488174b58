//! Decodes a call's arguments. Wrappings are taken off, but broken JSON is never mended: that would be a guess.

use serde_json::{Map, Value};

use super::schema::{Steps, TYPES, resolve};

/// Bounds the alternatives and references followed for one value, which may form a cycle.
const MAX_ALTERNATIVES: usize = 64;
const MAX_DEPTH: usize = 32;
/// A call gets a step for each of its bytes, within these bounds. So a reply of many calls is bounded too.
const MIN_STEPS: usize = 2000;
const MAX_STEPS: usize = 100_000;

/// Decodes a model's arguments for the tool with this parameter schema, as `complete` does for each call.
pub fn decode_arguments(text: &str, schema: Option<&Value>) -> Result<Map<String, Value>, String> {
    let mut arguments = Map::new();
    // Servers repeat the whole object, or put an empty one before or after it.
    for value in serde_json::Deserializer::from_str(text).into_iter::<Value>() {
        let object = value.map_err(not_json).and_then(object)?;
        if arguments.is_empty() {
            arguments = object;
        } else if !object.is_empty() && object != arguments {
            return Err("the arguments are several JSON objects; make one call for each".to_owned());
        }
    }
    if let Some(root) = schema {
        Unwrapper { root, steps: Steps(text.len().clamp(MIN_STEPS, MAX_STEPS)) }.arguments(&mut arguments);
    }
    Ok(arguments)
}

fn object(value: Value) -> Result<Map<String, Value>, String> {
    let value = match value {
        Value::String(text) if text.trim().is_empty() => Value::Null,
        Value::String(text) if text.trim_start().starts_with('{') => serde_json::from_str(&text).map_err(not_json)?,
        other => other,
    };
    match value {
        Value::Object(object) => Ok(object),
        Value::Null => Ok(Map::new()),
        _ => Err("the arguments are not a JSON object; call the tool again with one".to_owned()),
    }
}

fn not_json(error: serde_json::Error) -> String {
    format!("the arguments are not valid JSON ({error}); call the tool again with one JSON object")
}

/// Its methods give `None` once the steps have run out, and the rest of the value then stays as it came.
struct Unwrapper<'a> {
    root: &'a Value,
    steps: Steps,
}

impl<'a> Unwrapper<'a> {
    fn arguments(&mut self, arguments: &mut Map<String, Value>) -> Option<()> {
        let schemas = self.alternatives([self.root])?;
        self.fields(arguments, &schemas, 0)
    }

    fn fields(&mut self, object: &mut Map<String, Value>, schemas: &[&'a Value], depth: usize) -> Option<()> {
        for (key, value) in object.iter_mut().filter(|(_, value)| may_be_wrapped(value)) {
            schemas.iter().try_for_each(|_| self.steps.spend_on_text(key))?;
            let found = schemas
                .iter()
                .filter_map(|schema| schema["properties"].get(key).or(schema.get("additionalProperties")));
            let schemas = self.alternatives(found)?;
            self.value(value, &schemas, depth + 1)?;
        }
        Some(())
    }

    /// Parses a string that holds a list or an object, where the schema asks for one and allows no string.
    fn value(&mut self, value: &mut Value, schemas: &[&'a Value], depth: usize) -> Option<()> {
        if schemas.is_empty() || depth > MAX_DEPTH || !may_be_wrapped(value) {
            return Some(());
        }
        self.steps.spend(schemas.len())?;
        if let Value::String(text) = value
            && !allows(schemas, "string")
        {
            self.steps.spend_on_text(text)?;
            match serde_json::from_str(text) {
                Ok(list @ Value::Array(_)) if allows(schemas, "array") => *value = list,
                Ok(object @ Value::Object(_)) if allows(schemas, "object") => *value = object,
                _ => {}
            }
        }
        match value {
            Value::Object(object) => self.fields(object, schemas, depth),
            Value::Array(items) => {
                let schemas = self.alternatives(schemas.iter().filter_map(|schema| schema.get("items")))?;
                items.iter_mut().try_for_each(|item| self.value(item, &schemas, depth + 1))
            }
            _ => Some(()),
        }
    }

    /// The schemas, with all that they refer to or combine.
    fn alternatives(&mut self, schemas: impl IntoIterator<Item = &'a Value>) -> Option<Vec<&'a Value>> {
        let mut all: Vec<&Value> = schemas.into_iter().take(MAX_ALTERNATIVES).collect();
        let mut next = 0;
        while let Some(&schema) = all.get(next) {
            self.steps.spend_on_text(schema["$ref"].as_str().unwrap_or_default())?;
            let combined = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
            let room = MAX_ALTERNATIVES - all.len();
            all.extend(resolve(schema, self.root).into_iter().chain(combined).take(room));
            next += 1;
        }
        Some(all)
    }
}

fn may_be_wrapped(value: &Value) -> bool {
    match value {
        Value::String(text) => text.trim_start().starts_with(['[', '{']),
        other => other.is_array() || other.is_object(),
    }
}

fn allows(schemas: &[&Value], kind: &str) -> bool {
    schemas.iter().any(|schema| match &schema["type"] {
        Value::Array(types) => types.iter().take(TYPES.len()).any(|one| one == kind),
        one => one == kind,
    })
}
