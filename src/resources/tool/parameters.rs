//! A tool's parameter schema, from the type that its arguments are read into.

use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::Value;

use crate::base::one_line;

/// A field's doc comment is its description, and so is sent to models.
///
/// An agent pins the schema of each tool that it binds, and cannot run once that has changed in any way.
pub fn parameters_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.with_transform(RecursiveTransform(trim)).into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

/// Leaves out what only describes Rust's types: it costs tokens, and some providers refuse it.
fn trim(schema: &mut Schema) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, value| match keyword.as_str() {
        "format" => false,
        "minimum" => *value != 0,
        "default" => !value.is_null(),
        "additionalProperties" => *value != true,
        _ => true,
    });
    if let Some(kind) = keywords.get_mut("type")
        && let Some(not_null) = kind.as_array().and_then(|types| types.iter().find(|name| *name != "null"))
    {
        *kind = not_null.clone();
    }
    if let Some(Value::String(description)) = keywords.get_mut("description") {
        *description = one_line(description);
    }
}
