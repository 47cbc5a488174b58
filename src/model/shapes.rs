//! Spells out what a tool's schema leaves unsaid, since strict providers want a type for every value and `items` for
//! every list. It works on schemas whose references have been inlined.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Map, Value, json};

use super::schema::Steps;

/// What it costs to write out "any value", so that a schema of many empty ones stays bounded.
const ANY_VALUE_STEPS: usize = 50;

/// Whether [`state`] would change nothing.
pub fn are_stated(schema: &Value) -> bool {
    // This runs for every tool of every request, and one pass costs far less than looking each keyword up.
    let (mut is_typed, mut is_list, mut has_items) = (false, false, false);
    for (key, value) in schema.as_object().into_iter().flatten() {
        is_typed |= key == "type" || key == "anyOf";
        is_list |= key == "type" && value == "array";
        has_items |= key == "items" && !value.is_null();
        let are_inner_stated = match (key.as_str(), value) {
            ("items", Value::Null | Value::Array(_)) => true,
            ("items", items) => are_stated(items),
            ("properties", Value::Object(schemas)) => schemas.values().all(are_stated),
            ("anyOf", Value::Array(schemas)) => schemas.iter().all(are_stated),
            _ => true,
        };
        if !are_inner_stated {
            return false;
        }
    }
    is_typed && (has_items || !is_list)
}

/// `None` once the steps have run out.
pub fn state(schema: &mut Map<String, Value>, steps: &mut Steps) -> Option<()> {
    // One branch that allows anything makes the others needless.
    if schema.get("anyOf").and_then(Value::as_array).is_some_and(|branches| branches.contains(&json!({}))) {
        schema.shift_remove("anyOf");
    }
    if !schema.contains_key("type") && !schema.contains_key("anyOf") {
        let has = |keys: &[&str]| keys.iter().any(|key| schema.contains_key(*key));
        if let Some(choices) = schema.get("enum").and_then(Value::as_array).filter(|choices| !choices.is_empty()) {
            let mut branches = by_type(choices);
            if branches.len() == 1 {
                schema.insert("type".to_owned(), branches[0]["type"].take());
            } else {
                schema.shift_remove("enum");
                schema.insert("anyOf".to_owned(), branches.into());
            }
        } else if has(&["properties", "required", "additionalProperties"]) {
            schema.insert("type".to_owned(), "object".into());
        } else if has(&["items", "prefixItems"]) {
            schema.insert("type".to_owned(), "array".into());
        } else {
            steps.spend(ANY_VALUE_STEPS)?;
            schema.insert("anyOf".to_owned(), any_value());
            return Some(());
        }
    }
    if schema.get("type").is_some_and(|kind| kind == "array") {
        let items = schema.entry("items").or_insert(Value::Null);
        if !items.is_object() && !items.is_array() {
            *items = json!({});
        }
    }
    for (key, value) in schema {
        let inner: Vec<&mut Value> = match (key.as_str(), value) {
            ("properties", Value::Object(schemas)) => schemas.values_mut().collect(),
            ("anyOf", Value::Array(schemas)) => schemas.iter_mut().collect(),
            ("items", items) => vec![items],
            _ => continue,
        };
        inner.into_iter().filter_map(Value::as_object_mut).try_for_each(|inner| state(inner, steps))?;
    }
    Some(())
}

/// The branches of an `anyOf`. Lists go one level deep, since each must say what it holds.
fn any_value() -> Value {
    let flat = ["string", "number", "boolean", "object"].map(|kind| json!({"type": kind}));
    let list = json!({"type": "array", "items": {"anyOf": flat}});
    flat.into_iter().chain([list]).collect()
}

/// A schema for the choices of each type.
fn by_type(choices: &[Value]) -> Vec<Value> {
    let has_fractions = choices.iter().any(Value::is_f64);
    let mut groups: BTreeMap<&str, Vec<&Value>> = BTreeMap::new();
    for choice in choices {
        let kind = match choice {
            Value::String(_) => "string",
            Value::Number(_) if has_fractions => "number",
            Value::Number(_) => "integer",
            Value::Bool(_) => "boolean",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
            Value::Null => "null",
        };
        groups.entry(kind).or_default().push(choice);
    }
    groups.into_iter().map(|(kind, choices)| json!({"type": kind, "enum": choices})).collect()
}

/// One object that allows whatever any of several does.
pub struct United {
    /// Its `properties`, and as `required` those that every branch requires.
    pub schema: Map<String, Value>,
    /// The properties that every branch describes in one plain schema.
    pub common: Vec<(String, Map<String, Value>)>,
}

pub fn unite(branches: &[Value]) -> United {
    let mut leaves = Vec::new();
    collect_leaves(branches, &mut leaves);
    let mut names = Vec::new();
    let mut described: BTreeMap<&str, Vec<&Value>> = BTreeMap::new();
    let mut times_required: BTreeMap<&str, usize> = BTreeMap::new();
    for leaf in &leaves {
        for (name, schema) in leaf["properties"].as_object().into_iter().flatten() {
            let schemas = described.entry(name).or_default();
            if schemas.is_empty() {
                names.push(name.as_str());
            }
            schemas.push(schema);
        }
        let required: HashSet<&str> =
            leaf["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        required.into_iter().for_each(|name| *times_required.entry(name).or_default() += 1);
    }
    let (mut properties, mut common) = (Map::new(), Vec::new());
    for name in names {
        let schema = either(&described[name]);
        if described[name].len() == leaves.len() && schema.get("anyOf").is_none() {
            common.push((name.to_owned(), schema.as_object().cloned().unwrap_or_default()));
        }
        properties.insert(name.to_owned(), schema);
    }
    let required = times_required.into_iter().filter(|(_, times)| *times == leaves.len()).map(|(name, _)| name);
    let schema =
        Map::from_iter([("properties".to_owned(), properties.into()), ("required".to_owned(), required.collect())]);
    United { schema, common }
}

fn collect_leaves<'a>(branches: &'a [Value], leaves: &mut Vec<&'a Value>) {
    for branch in branches {
        let inner = branch["anyOf"].as_array();
        if inner.is_none() || branch.get("properties").is_some() {
            leaves.push(branch);
        }
        collect_leaves(inner.map_or(&[], Vec::as_slice), leaves);
    }
}

/// A schema that allows what any of these does. Lists of choices become one list.
fn either(schemas: &[&Value]) -> Value {
    let mut seen = HashSet::new();
    let distinct: Vec<&Value> = schemas.iter().copied().filter(|schema| seen.insert(schema.to_string())).collect();
    if let [only] = distinct[..] {
        return only.clone();
    }
    // A description belongs to its own choices, so it keeps them apart.
    let is_bare_choice = |schema: &&Value| schema["enum"].is_array() && schema.get("description").is_none();
    if !distinct.iter().all(is_bare_choice) {
        return json!({"anyOf": distinct});
    }
    let choices = distinct.iter().filter_map(|schema| schema["enum"].as_array()).flatten();
    let mut seen = HashSet::new();
    json!({"enum": choices.filter(|choice| seen.insert(choice.to_string())).collect::<Vec<_>>()})
}
