//! Rewrites a tool's JSON Schema in the subset that all providers take. The tool still checks its own arguments.

use std::{borrow::Cow, collections::HashSet};

use serde_json::{Map, Value, json};

use super::shapes;

const REWRITTEN: [&str; 4] = ["$ref", "oneOf", "allOf", "const"];
const DROPPED: [&str; 6] = ["$defs", "definitions", "$schema", "$id", "$comment", "discriminator"];
pub const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];
/// References can nest to make a short schema enormous. Past these, one is replaced by its type alone.
const MAX_INLINED_BYTES: usize = 64 << 10;
const MAX_DEPTH: usize = 32;
/// For all the tools of one request together.
const MAX_STEPS: usize = 100_000;
const BYTES_IN_A_STEP: usize = 64;

/// The work that may still be done on schemas. A step is one value read, copied or moved, or 64 bytes of its text.
pub struct Steps(pub usize);

impl Steps {
    /// `None` once they have run out.
    pub fn spend(&mut self, steps: usize) -> Option<()> {
        let left = self.0.checked_sub(steps);
        self.0 = left.unwrap_or(0);
        left.map(drop)
    }

    pub fn spend_on_text(&mut self, text: &str) -> Option<()> {
        self.spend(1 + text.len() / BYTES_IN_A_STEP)
    }

    fn spend_on_value(&mut self, value: &Value) -> Option<()> {
        self.spend_on_text(value.as_str().unwrap_or_default())?;
        match value {
            Value::Array(items) => items.iter().try_for_each(|item| self.spend_on_value(item)),
            Value::Object(fields) => fields.iter().try_for_each(|(name, field)| {
                self.spend(name.len() / BYTES_IN_A_STEP)?;
                self.spend_on_value(field)
            }),
            _ => Some(()),
        }
    }
}

/// What a local `$ref` points to.
pub fn resolve<'a>(schema: &Value, root: &'a Value) -> Option<&'a Value> {
    root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
}

/// Whether a reply's schema is one that OpenAI's strict mode takes: an object, in which every object is closed and
/// requires all its properties.
pub fn is_strict(root: &Value) -> bool {
    root["type"] == "object" && is_closed(root)
}

fn is_closed(schema: &Value) -> bool {
    const UNSUPPORTED: [&str; 8] =
        ["$ref", "oneOf", "allOf", "not", "if", "patternProperties", "prefixItems", "uniqueItems"];
    let has = |key: &&str| schema.get(*key).is_some();
    let properties = schema["properties"].as_object();
    let required: HashSet<&str> =
        schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let is_open = (schema["type"] == "object" || properties.is_some()) && schema["additionalProperties"] != false;
    ["type", "anyOf", "enum", "const"].iter().any(has)
        && !UNSUPPORTED.iter().any(has)
        && !is_open
        && properties.into_iter().flatten().all(|(name, inner)| required.contains(name.as_str()) && is_closed(inner))
        && schema["anyOf"].as_array().into_iter().flatten().all(is_closed)
        && schema.get("items").map_or(schema["type"] != "array", is_closed)
}

/// Rewrites the schemas of one request, in a bounded number of steps.
pub struct Rewriter(Steps);

impl Default for Rewriter {
    fn default() -> Self {
        Self(Steps(MAX_STEPS))
    }
}

impl Rewriter {
    /// Borrows a schema that is already portable, as the server's own are, or that the steps do not suffice for.
    pub fn portable<'a>(&mut self, root: &'a Value) -> Cow<'a, Value> {
        if root["type"] == "object" && root["properties"].is_object() && is_portable(root) && shapes::are_stated(root) {
            return Cow::Borrowed(root);
        }
        let mut inliner = Inliner { root, open: vec![root], bytes: 0, steps: &mut self.0 };
        inliner.rewrite_root().map_or(Cow::Borrowed(root), |schema| Cow::Owned(schema.into()))
    }
}

fn is_portable(schema: &Value) -> bool {
    let Some(fields) = schema.as_object() else { return true };
    // Reading a schema's few keys costs less than hashing two, and this runs for every tool of every request.
    let is_typed_union = fields.keys().filter(|key| *key == "type" || *key == "anyOf").count() == 2;
    !is_typed_union
        && fields.iter().all(|(key, value)| match (key.as_str(), value) {
            ("type", types) => !types.is_array(),
            ("properties" | "patternProperties", Value::Object(schemas)) => schemas.values().all(is_portable),
            ("anyOf" | "prefixItems" | "items", Value::Array(schemas)) => schemas.iter().all(is_portable),
            ("items" | "additionalProperties" | "propertyNames" | "not", schema) => is_portable(schema),
            (key, _) => !REWRITTEN.contains(&key) && !DROPPED.contains(&key),
        })
}

/// Its methods give `None` once the steps have run out. A value is paid for before it is read, and again when merged.
struct Inliner<'a> {
    root: &'a Value,
    /// The targets being inlined. Meeting one again is recursion.
    open: Vec<&'a Value>,
    bytes: usize,
    steps: &'a mut Steps,
}

impl<'a> Inliner<'a> {
    fn rewrite_root(&mut self) -> Option<Map<String, Value>> {
        self.steps.spend_on_value(self.root)?;
        let mut schema = self.rewrite(self.root, 0)?;
        // The root must be one plain object.
        if let Some(Value::Array(branches)) = schema.shift_remove("anyOf") {
            branches.iter().try_for_each(|branch| self.steps.spend_on_value(branch))?;
            let mut united = shapes::unite(&branches);
            // What every branch says of a property narrows what the root says of it.
            for (name, narrower) in united.common {
                if let Some(Value::Object(own)) = schema.get_mut("properties").and_then(|own| own.get_mut(&name)) {
                    self.merge(own, narrower)?;
                }
            }
            united.schema.retain(|_, value| value.as_array().is_none_or(|names| !names.is_empty()));
            self.merge(&mut schema, united.schema)?;
        }
        schema.insert("type".to_owned(), json!("object"));
        if !schema.get("properties").is_some_and(Value::is_object) {
            schema.insert("properties".to_owned(), json!({}));
        }
        shapes::state(&mut schema, self.steps)?;
        Some(schema)
    }

    fn rewrite(&mut self, schema: &'a Value, depth: usize) -> Option<Map<String, Value>> {
        let mut plain = Map::new();
        for (key, value) in schema.as_object().into_iter().flatten() {
            let mut inner = |schema: &'a Value| self.rewrite(schema, depth + 1).map(Value::Object);
            let (key, value) = match (key.as_str(), value) {
                ("const", value) => ("enum", json!([value])),
                ("anyOf" | "oneOf", Value::Array(schemas)) => {
                    ("anyOf", schemas.iter().map(inner).collect::<Option<_>>()?)
                }
                (key @ ("prefixItems" | "items"), Value::Array(schemas)) => {
                    (key, schemas.iter().map(inner).collect::<Option<_>>()?)
                }
                (key @ ("properties" | "patternProperties"), Value::Object(schemas)) => {
                    let named = schemas.iter().map(|(name, schema)| Some((name.clone(), inner(schema)?)));
                    (key, named.collect::<Option<_>>()?)
                }
                (key @ ("items" | "additionalProperties" | "propertyNames" | "not"), Value::Object(_)) => {
                    (key, inner(value)?)
                }
                (key, _) if REWRITTEN.contains(&key) || DROPPED.contains(&key) => continue,
                (key, value) => (key, value.clone()),
            };
            plain.insert(key.to_owned(), value);
        }
        if let Some(target) = resolve(schema, self.root) {
            let inlined = self.inline(target, depth)?;
            self.merge(&mut plain, inlined)?;
        }
        for part in schema["allOf"].as_array().into_iter().flatten() {
            let part = self.rewrite(part, depth + 1)?;
            self.merge(&mut plain, part)?;
        }
        self.single_type(&mut plain)?;
        Some(plain)
    }

    fn inline(&mut self, target: &'a Value, depth: usize) -> Option<Map<String, Value>> {
        let is_recursive = self.open.iter().any(|open| std::ptr::eq(*open, target));
        if is_recursive || depth > MAX_DEPTH || self.bytes > MAX_INLINED_BYTES {
            return Some(type_name(&target["type"]).map(|kind| ("type".to_owned(), kind.into())).into_iter().collect());
        }
        self.steps.spend_on_value(target)?;
        self.bytes += target.to_string().len();
        self.open.push(target);
        let plain = self.rewrite(target, depth + 1);
        self.open.pop();
        plain
    }

    /// Adds what `schema` does not say itself, and joins the properties of both.
    fn merge(&mut self, schema: &mut Map<String, Value>, other: Map<String, Value>) -> Option<()> {
        for (key, value) in other.into_iter().filter(|(_, value)| !value.is_null()) {
            self.steps.spend_on_text(&key)?;
            match (key.as_str(), schema.get_mut(&key), value) {
                ("properties", Some(Value::Object(own)), Value::Object(more)) => {
                    for (name, schema) in more {
                        self.steps.spend_on_text(&name)?;
                        own.entry(name).or_insert(schema);
                    }
                }
                ("required", Some(Value::Array(own)), Value::Array(more)) => {
                    own.iter().chain(&more).try_for_each(|name| self.steps.spend_on_value(name))?;
                    let known: HashSet<&str> = own.iter().filter_map(Value::as_str).collect();
                    let is_new = |name: &Value| name.as_str().is_some_and(|name| !known.contains(name));
                    let new: Vec<Value> = more.into_iter().filter(is_new).collect();
                    own.extend(new);
                }
                (_, Some(_), _) => {}
                (_, None, value) => {
                    schema.insert(key, value);
                }
            }
        }
        Some(())
    }

    /// Leaves either one `type` or an `anyOf` whose branches each have theirs.
    fn single_type(&mut self, schema: &mut Map<String, Value>) -> Option<()> {
        if let Some(Value::Array(types)) = schema.get("type") {
            let types: Vec<Value> = types.iter().filter(|kind| *kind != "null").cloned().collect();
            if let [only] = types.as_slice()
                && !only.is_array()
            {
                schema["type"] = only.clone();
            } else {
                schema.shift_remove("type");
                if !types.is_empty() {
                    schema.entry("anyOf").or_insert(types.iter().map(|kind| json!({"type": kind})).collect());
                }
            }
        }
        if schema.contains_key("anyOf")
            && let Some(kind) = schema.shift_remove("type").as_ref().and_then(type_name)
            && let Some(branches) = schema["anyOf"].as_array_mut()
        {
            self.steps.spend(branches.len())?;
            for branch in branches.iter_mut().filter_map(Value::as_object_mut) {
                if !branch.contains_key("anyOf") {
                    branch.entry("type").or_insert(kind.into());
                }
            }
        }
        Some(())
    }
}

/// Only a real type's name is copied to other places, since any other value may be of any size.
fn type_name(kind: &Value) -> Option<&'static str> {
    TYPES.into_iter().find(|name| kind == name)
}
