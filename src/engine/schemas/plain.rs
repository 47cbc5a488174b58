//! Recognises the schemas whose cost is known: most that people and generators write.
//!
//! In a plain schema no reference recurses, and every keyword either applies each of its subschemas at most once to
//! each part of the value, or compares the value with constants. With its references written out it is a tree, each node
//! of which meets each part of the value at most once. So a check costs at most the tree's size times the value's.
//!
//! This is a list of what is allowed. A keyword that is not on it is left to the worker.

use serde_json::Value;

const MAX_TEXT_BYTES: usize = 16 << 10;
const MAX_SIZE: usize = 2000;
/// Recursion ends here too.
const MAX_DEPTH: usize = 24;
const MAX_REFERENCE_BYTES: usize = 200;

const DIALECTS: [&str; 3] = [
    "https://json-schema.org/draft/2020-12/schema",
    "https://json-schema.org/draft/2019-09/schema",
    "http://json-schema.org/draft-07/schema#",
];
/// Those that one pass over the text decides.
const FORMATS: [&str; 8] = ["date", "date-time", "time", "duration", "email", "uuid", "ipv4", "ipv6"];

/// How many subschemas and constants the schema has with its references written out, if it is plain.
pub fn size(root: &Value, text_bytes: usize) -> Option<usize> {
    if text_bytes > MAX_TEXT_BYTES {
        return None;
    }
    let mut walk = Walk { root, size: 0 };
    walk.schema(root, 0)?;
    Some(walk.size)
}

struct Walk<'a> {
    root: &'a Value,
    size: usize,
}

impl Walk<'_> {
    fn schema(&mut self, schema: &Value, depth: usize) -> Option<()> {
        self.count(depth)?;
        if schema.is_boolean() {
            return Some(());
        }
        let inner = depth + 1;
        for (keyword, value) in schema.as_object()? {
            match keyword.as_str() {
                "title" | "description" | "$comment" | "default" | "examples" | "deprecated" | "readOnly"
                | "writeOnly" => {}
                "$schema" if depth == 0 && DIALECTS.contains(&value.as_str()?) => {}
                "format" if FORMATS.contains(&value.as_str()?) => self.count(depth)?,
                "type" | "enum" | "const" | "required" | "minimum" | "maximum" | "exclusiveMinimum"
                | "exclusiveMaximum" | "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties"
                | "maxProperties" => self.constant(value, depth)?,
                "items" | "additionalProperties" | "not" => self.schema(value, inner)?,
                "anyOf" | "oneOf" | "allOf" | "prefixItems" => {
                    value.as_array()?.iter().try_for_each(|schema| self.schema(schema, inner))?;
                }
                "properties" => value.as_object()?.values().try_for_each(|schema| self.schema(schema, inner))?,
                // Unused definitions are walked too, since compiling reads them.
                "$defs" | "definitions" if depth == 0 => {
                    value.as_object()?.values().try_for_each(|schema| self.schema(schema, inner))?;
                }
                "$ref" => self.schema(definition(self.root, value.as_str()?)?, inner)?,
                _ => return None,
            }
        }
        Some(())
    }

    fn constant(&mut self, value: &Value, depth: usize) -> Option<()> {
        self.count(depth)?;
        match value {
            Value::Array(items) => items.iter().try_for_each(|item| self.constant(item, depth + 1)),
            Value::Object(fields) => fields.values().try_for_each(|field| self.constant(field, depth + 1)),
            _ => Some(()),
        }
    }

    fn count(&mut self, depth: usize) -> Option<()> {
        self.size += 1;
        (self.size <= MAX_SIZE && depth <= MAX_DEPTH).then_some(())
    }
}

/// Only a name with no escapes is followed, so that the validator cannot read the reference another way.
fn definition<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    let (group, name) = reference.strip_prefix("#/")?.split_once('/')?;
    let is_simple = reference.len() <= MAX_REFERENCE_BYTES
        && ["$defs", "definitions"].contains(&group)
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    root.get(group)?.get(name).filter(|_| is_simple)
}
