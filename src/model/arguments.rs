//! Decodes a call's arguments. Wrappings are taken off, but broken JSON is never mended: that would be a guess.

use serde_json::{Map, Value};

use super::schema::resolve;

/// Bounds the alternatives and references followed for one value, which may form a cycle.
const MAX_ALTERNATIVES: usize = 64;
const MAX_DEPTH: usize = 32;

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
        unwrap_fields(&mut arguments, &alternatives([root], root), root, 0);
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

fn unwrap_fields(object: &mut Map<String, Value>, schemas: &[&Value], root: &Value, depth: usize) {
    for (key, value) in object {
        let found =
            schemas.iter().filter_map(|schema| schema["properties"].get(key).or(schema.get("additionalProperties")));
        unwrap(value, &alternatives(found, root), root, depth + 1);
    }
}

/// Parses a string that holds a list or an object, where the schema asks for one and allows no string.
fn unwrap(value: &mut Value, schemas: &[&Value], root: &Value, depth: usize) {
    if schemas.is_empty() || depth > MAX_DEPTH {
        return;
    }
    let allows = |kind: &str| {
        let mut types = schemas.iter().map(|schema| &schema["type"]);
        types.any(|types| types == kind || types.as_array().is_some_and(|types| types.iter().any(|one| one == kind)))
    };
    if let Value::String(text) = value
        && !allows("string")
    {
        match serde_json::from_str(text) {
            Ok(list @ Value::Array(_)) if allows("array") => *value = list,
            Ok(object @ Value::Object(_)) if allows("object") => *value = object,
            _ => {}
        }
    }
    match value {
        Value::Object(object) => unwrap_fields(object, schemas, root, depth),
        Value::Array(items) => {
            let schemas = alternatives(schemas.iter().filter_map(|schema| schema.get("items")), root);
            items.iter_mut().for_each(|item| unwrap(item, &schemas, root, depth + 1));
        }
        _ => {}
    }
}

/// The schemas, with all that they refer to or combine.
fn alternatives<'a>(schemas: impl IntoIterator<Item = &'a Value>, root: &'a Value) -> Vec<&'a Value> {
    let mut all: Vec<&Value> = schemas.into_iter().take(MAX_ALTERNATIVES).collect();
    let mut next = 0;
    while let Some(&schema) = all.get(next) {
        let combined = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
        let room = MAX_ALTERNATIVES - all.len();
        all.extend(resolve(schema, root).into_iter().chain(combined).take(room));
        next += 1;
    }
    all
}
