//! `run_skill_script`: from a model's arguments to a command in the sandbox.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{BASE_DIR, Shelf};
use crate::resources::{
    python::script,
    skills::blocking,
    tool::{ToolContext, ToolError},
};

#[derive(Deserialize, JsonSchema)]
pub struct Run {
    skill_name: String,
    /// Relative to the skill's folder.
    file_path: String,
    /// Long options: {"size": 2, "all": true} is --size 2 --all.
    #[serde(default)]
    #[schemars(extend("type" = "object"))]
    args: Value,
    /// The same with one hyphen.
    short_options: Option<Map<String, Value>>,
    #[schemars(with = "Option<Vec<String>>")]
    positional_args: Option<Vec<Value>>,
}

pub async fn run(shelf: &Shelf, arguments: Run, context: &ToolContext) -> Result<Value, ToolError> {
    let bound = shelf.skill(&arguments.skill_name)?;
    let path = bound.resolve(&arguments.file_path)?;
    let words = command_line(&arguments)?;
    let skill = bound.skill.clone();
    let folder = blocking(move || skill.unpack()).await.map_err(ToolError::new)?;
    let base = folder.path().to_string_lossy();
    let words: Vec<String> = words.iter().map(|word| word.replace(BASE_DIR, &base)).collect();
    let result = script::run(&shelf.sandbox, folder.path(), path.as_ref(), &words, context).await;
    tokio::task::spawn_blocking(move || drop(folder));
    result
}

fn command_line(arguments: &Run) -> Result<Vec<String>, ToolError> {
    let mut words = Vec::new();
    match &arguments.args {
        Value::Null => {}
        Value::Array(items) => words.extend(items.iter().map(word)),
        Value::Object(options) => words.extend(options.iter().flat_map(|entry| option("--", entry))),
        _ => return Err(ToolError::new("args must be an object of options, or a list of the script's arguments")),
    }
    words.extend(arguments.short_options.iter().flatten().flat_map(|entry| option("-", entry)));
    words.extend(arguments.positional_args.iter().flatten().map(word));
    Ok(words)
}

fn option(hyphens: &str, (name, value): (&String, &Value)) -> Vec<String> {
    let flag = if name.starts_with('-') { name.clone() } else { format!("{hyphens}{name}") };
    match value {
        Value::Null | Value::Bool(false) => Vec::new(),
        Value::Bool(true) => vec![flag],
        Value::Array(items) => [flag].into_iter().chain(items.iter().map(word)).collect(),
        _ => vec![flag, word(value)],
    }
}

fn word(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
