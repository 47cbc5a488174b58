//! Rewrites a tool's JSON Schema in the subset that all providers take. The tool still checks its own arguments.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

const REWRITTEN: [&str; 4] = ["$ref", "oneOf", "allOf", "const"];
const DROPPED: [&str; 6] = ["$defs", "definitions", "$schema", "$id", "$comment", "discriminator"];
/// References can nest to make a short schema enormous. Past these, one is replaced by its type alone.
const MAX_INLINED_BYTES: usize = 64 << 10;
const MAX_DEPTH: usize = 32;

/// What a local `$ref` points to.
pub fn resolve<'a>(schema: &Value, root: &'a Value) -> Option<&'a Value> {
    root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
}

/// Borrows a schema that is already portable, as the server's own are.
pub fn portable(root: &Value) -> Cow<'_, Value> {
    if root["type"] == "object" && root["properties"].is_object() && is_portable(root) {
        return Cow::Borrowed(root);
    }
    let mut inliner = Inliner { root, open: vec![root], bytes: 0 };
    let mut schema = inliner.rewrite(root, 0);
    // The root must be one plain object, so its alternatives become optional properties.
    let branches = schema.shift_remove("anyOf");
    for branch in branches.iter().filter_map(Value::as_array).flatten() {
        merge(&mut schema, Map::from_iter([("properties".to_owned(), branch["properties"].clone())]));
    }
    schema.insert("type".to_owned(), json!("object"));
    if !schema.get("properties").is_some_and(Value::is_object) {
        schema.insert("properties".to_owned(), json!({}));
    }
    Cow::Owned(schema.into())
}

fn is_portable(schema: &Value) -> bool {
    let Some(fields) = schema.as_object() else { return true };
    let is_typed_union = fields.contains_key("type") && fields.contains_key("anyOf");
    !is_typed_union
        && fields.iter().all(|(key, value)| match (key.as_str(), value) {
            ("type", types) => !types.is_array(),
            ("properties" | "patternProperties", Value::Object(schemas)) => schemas.values().all(is_portable),
            ("anyOf" | "prefixItems" | "items", Value::Array(schemas)) => schemas.iter().all(is_portable),
            ("items" | "additionalProperties" | "propertyNames" | "not", schema) => is_portable(schema),
            (key, _) => !REWRITTEN.contains(&key) && !DROPPED.contains(&key),
        })
}

struct Inliner<'a> {
    root: &'a Value,
    /// The targets being inlined. Meeting one again is recursion.
    open: Vec<&'a Value>,
    bytes: usize,
}

impl<'a> Inliner<'a> {
    fn rewrite(&mut self, schema: &'a Value, depth: usize) -> Map<String, Value> {
        let mut plain = Map::new();
        for (key, value) in schema.as_object().into_iter().flatten() {
            let mut inner = |schema: &'a Value| Value::Object(self.rewrite(schema, depth + 1));
            let (key, value) = match (key.as_str(), value) {
                ("const", value) => ("enum", json!([value])),
                ("anyOf" | "oneOf", Value::Array(schemas)) => ("anyOf", schemas.iter().map(inner).collect()),
                (key @ ("prefixItems" | "items"), Value::Array(schemas)) => (key, schemas.iter().map(inner).collect()),
                (key @ ("properties" | "patternProperties"), Value::Object(schemas)) => {
                    (key, schemas.iter().map(|(name, schema)| (name.clone(), inner(schema))).collect())
                }
                (key @ ("items" | "additionalProperties" | "propertyNames" | "not"), Value::Object(_)) => {
                    (key, inner(value))
                }
                (key, _) if REWRITTEN.contains(&key) || DROPPED.contains(&key) => continue,
                (key, value) => (key, value.clone()),
            };
            plain.insert(key.to_owned(), value);
        }
        if let Some(target) = resolve(schema, self.root) {
            merge(&mut plain, self.inline(target, depth));
        }
        for part in schema["allOf"].as_array().into_iter().flatten() {
            merge(&mut plain, self.rewrite(part, depth + 1));
        }
        single_type(&mut plain);
        plain
    }

    fn inline(&mut self, target: &'a Value, depth: usize) -> Map<String, Value> {
        let is_recursive = self.open.iter().any(|open| std::ptr::eq(*open, target));
        if is_recursive || depth > MAX_DEPTH || self.bytes > MAX_INLINED_BYTES {
            let kind = target.get("type").filter(|kind| kind.is_string());
            return kind.map(|kind| ("type".to_owned(), kind.clone())).into_iter().collect();
        }
        self.bytes += target.to_string().len();
        self.open.push(target);
        let plain = self.rewrite(target, depth + 1);
        self.open.pop();
        plain
    }
}

/// Adds what `schema` does not say itself, and joins the properties of both.
fn merge(schema: &mut Map<String, Value>, other: Map<String, Value>) {
    for (key, value) in other.into_iter().filter(|(_, value)| !value.is_null()) {
        match (key.as_str(), schema.get_mut(&key), value) {
            ("properties", Some(Value::Object(own)), Value::Object(more)) => {
                for (name, schema) in more {
                    own.entry(name).or_insert(schema);
                }
            }
            ("required", Some(Value::Array(own)), Value::Array(more)) => {
                let known: std::collections::HashSet<Value> = own.iter().cloned().collect();
                own.extend(more.into_iter().filter(|name| !known.contains(name)));
            }
            (_, Some(_), _) => {}
            (_, None, value) => drop(schema.insert(key, value)),
        }
    }
}

/// Leaves either one `type` or an `anyOf` whose branches each have theirs.
fn single_type(schema: &mut Map<String, Value>) {
    if let Some(Value::Array(types)) = schema.get("type") {
        let types: Vec<Value> = types.iter().filter(|kind| *kind != "null").cloned().collect();
        if let [only] = types.as_slice() {
            schema["type"] = only.clone();
        } else {
            schema.shift_remove("type");
            if !types.is_empty() {
                schema.entry("anyOf").or_insert(types.iter().map(|kind| json!({"type": kind})).collect());
            }
        }
    }
    if schema.contains_key("anyOf")
        && let Some(kind) = schema.shift_remove("type")
    {
        let branches = schema["anyOf"].as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut);
        for branch in branches.filter(|branch| !branch.contains_key("anyOf")) {
            branch.entry("type").or_insert(kind.clone());
        }
    }
}
