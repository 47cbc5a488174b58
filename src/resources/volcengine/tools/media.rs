//! What the image and video tools share: inputs from the session's files, options, and the report of a batch.

use std::sync::atomic::{AtomicU64, Ordering};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use bytesize::ByteSize;
use serde_json::{Map, Value, json};

use crate::{
    base::shorten,
    resources::{
        tool::{ToolContext, ToolError},
        volcengine::cloud::Cloud,
    },
};

pub const MAX_ITEMS: usize = 10;
const MAX_INPUT_BYTES: u64 = 10 << 20;
const MAX_CALL_BYTES: u64 = 64 << 20;
const MAX_OUTPUT_BYTES: u64 = 256 << 20;

pub fn image_schema(what: &str) -> Value {
    json!({"type": "string", "description": format!("{what}: a URL, or the name of a file of the session.")})
}

pub fn web_search_schema() -> Value {
    json!({
        "type": "array",
        "description": "Lets the model search the web, for prompts that come with no media.",
        "items": {"type": "object", "properties": {"type": {"type": "string", "enum": ["web_search"]}}, "required": ["type"]},
    })
}

/// One item of a batch, without the fields that are null or empty.
pub struct Item(Map<String, Value>);

impl Item {
    /// Refuses fields that the item's `schema` lacks, since the picture would be paid for and be wrong.
    pub fn new(mut fields: Map<String, Value>, schema: &Value) -> Result<Self, ToolError> {
        let blank = |value: &Value| value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty);
        fields.retain(|_, value| !blank(value));
        if let Some(unknown) = fields.keys().find(|name| schema["properties"].get(name).is_none()) {
            let known: Vec<&String> = schema["properties"].as_object().into_iter().flat_map(Map::keys).collect();
            return Err(ToolError::new(format!(
                "there is no field {:?}; the fields are {known:?}",
                shorten(unknown, 64)
            )));
        }
        let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        match required.into_iter().find(|name| !fields.get(*name).is_some_and(Value::is_string)) {
            Some(name) => Err(ToolError::new(format!("{name} is required, as text"))),
            None => Ok(Self(fields)),
        }
    }

    pub fn take(&mut self, name: &str) -> Option<Value> {
        self.0.shift_remove(name)
    }

    /// A field that holds one text or a list of at most `max`.
    pub fn take_texts(&mut self, name: &str, max: usize) -> Result<Vec<String>, ToolError> {
        let texts: Vec<String> = match self.take(name) {
            None => Vec::new(),
            Some(Value::String(text)) => vec![text],
            Some(list) => serde_json::from_value(list).map_err(|_| ToolError::new(format!("{name} must hold text")))?,
        };
        if texts.len() > max { Err(ToolError::new(format!("{name} takes at most {max}"))) } else { Ok(texts) }
    }

    /// The fields that were not taken, which the service takes under the same names.
    pub fn into_body(self, model: &str) -> Value {
        [("model".to_owned(), model.into())].into_iter().chain(self.0).collect()
    }
}

/// The name that an item gives its result, or `default`.
pub fn name_of(fields: &Map<String, Value>, field: &str, default: String) -> String {
    let name = fields.get(field).and_then(Value::as_str).map(str::trim).filter(|name| !name.is_empty());
    name.map_or(default, |name| shorten(name, 100))
}

pub fn is_url(source: &str) -> bool {
    source.starts_with("data:") || source.contains("://")
}

/// The input images of one call, which share a bound on memory.
pub struct Inputs<'a> {
    context: &'a ToolContext,
    bytes: AtomicU64,
}

impl<'a> Inputs<'a> {
    pub fn new(context: &'a ToolContext) -> Self {
        Self { context, bytes: AtomicU64::new(0) }
    }

    /// A URL is left for the service to fetch. A file of the session becomes a data URL.
    pub async fn url(&self, source: String) -> Result<String, ToolError> {
        if is_url(&source) {
            return Ok(source);
        }
        let shown = shorten(&source, 100);
        let unknown = |cause| ToolError::new(format!("{shown:?} is neither a URL nor a file of the session: {cause}"));
        let file = self.context.find(&source).await.map_err(unknown)?;
        if !file.media_type.starts_with("image/") {
            return Err(ToolError::new(format!("{shown:?} is {}, not an image", file.media_type)));
        }
        if file.size > MAX_INPUT_BYTES {
            return Err(ToolError::new(format!("{shown:?} is larger than {}", ByteSize(MAX_INPUT_BYTES))));
        }
        if self.bytes.fetch_add(file.size, Ordering::Relaxed) + file.size > MAX_CALL_BYTES {
            let limit = ByteSize(MAX_CALL_BYTES);
            return Err(ToolError::new(format!("one call takes {limit} of files; make another call for this item")));
        }
        let data = self.context.read_file(&file.name).await?;
        Ok(format!("data:{};base64,{}", file.media_type, BASE64_STANDARD.encode(data)))
    }
}

/// Keeps what the service made, since its URLs expire.
pub async fn download(cloud: &Cloud, url: &str) -> Result<Bytes, ToolError> {
    Ok(cloud.fetch(url, MAX_OUTPUT_BYTES).await?)
}

/// Saves `data` as `name`, with `extension` in place of any that a model gave it, and returns the file's name.
pub async fn save(context: &ToolContext, name: &str, extension: &str, data: Bytes) -> Result<String, ToolError> {
    let stem = [".png", ".jpg", ".jpeg", ".mp4"].iter().find_map(|given| name.strip_suffix(given)).unwrap_or(name);
    Ok(context.save_file(&format!("{stem}.{extension}"), data).await?.name)
}

/// What became of one picture or video.
pub enum Outcome {
    /// It has been paid for, so its URL is worth having even if it could not be saved.
    Made {
        url: Option<String>,
        file: Result<String, ToolError>,
    },
    Pending {
        task_id: String,
        message: String,
    },
    Failed(ToolError),
}

/// The result of a batch. It is an error if nothing came of it.
pub fn report(outcomes: Vec<(String, Outcome)>) -> Result<Value, ToolError> {
    let (mut made, mut pending, mut failed) = (Vec::new(), Vec::new(), Vec::new());
    for (name, outcome) in outcomes {
        match outcome {
            Outcome::Made { url, file: Ok(file) } => made.push(json!({"name": name, "file": file, "url": url})),
            Outcome::Made { url: Some(url), file: Err(error) } => {
                made.push(json!({"name": name, "url": url, "warning": format!("not saved as a file: {error}")}));
            }
            Outcome::Pending { task_id, message } => {
                pending.push(json!({"name": name, "task_id": task_id, "message": message}));
            }
            Outcome::Made { url: None, file: Err(error) } | Outcome::Failed(error) => failed.push((name, error)),
        }
    }
    let status = match (made.is_empty(), pending.is_empty()) {
        (true, true) => {
            let reasons: Vec<String> = failed.iter().map(|(name, error)| format!("{name}: {error}")).collect();
            return Err(ToolError::new(reasons.join("; ")));
        }
        (true, false) => "pending",
        (false, true) if failed.is_empty() => "success",
        (false, _) => "partial_success",
    };
    let failed = failed.iter().map(|(name, error)| json!({"name": name, "error": error.to_string()})).collect();
    let lists = [("success_list", made), ("pending_list", pending), ("error_list", failed)];
    let lists = lists.into_iter().filter(|(_, list)| !list.is_empty()).map(|(name, list)| (name, Value::Array(list)));
    Ok([("status", status.into())].into_iter().chain(lists).collect())
}
