//! `image_generate` and `image_edit`, on Ark's image models.

use std::time::Duration;

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures::future::{join_all, try_join_all};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    Offer,
    ark::Ark,
    check_count, in_range,
    media::{self, Inputs, Item, MAX_ITEMS, Outcome},
};
use crate::{
    base::{ToolSpec, Variables, shorten},
    resources::{
        tool::{Tool, ToolContext, ToolError, parse_arguments},
        volcengine::cloud::{Cloud, text_at},
    },
};

const DEFAULT_SECONDS: u64 = 600;
const MAX_INPUTS: usize = 10;
const MAX_IMAGES: usize = 15;

pub fn offers(variables: &Variables, cloud: &Cloud) -> [Offer; 2] {
    let provider = cloud.settings().provider;
    let painter = |prefix: &str, default_model: &str| {
        let model = variables.text(&format!("{prefix}_NAME")).unwrap_or(default_model.to_owned());
        Ark::read(variables, cloud, prefix, None).map(|ark| (ark.needs(), Painter { ark, model }))
    };
    let generate = painter("MODEL_IMAGE", provider.pick("doubao-seedream-5-0-260128", "dola-seedream-5-0-pro-260628"));
    let edit = painter("MODEL_EDIT", provider.pick("doubao-seededit-3-0-i2i-250628", "seededit-3-0-i2i-250628"));
    [
        Offer::new(
            "image_generate",
            generate.map(|(needs, painter)| (Generate { spec: generate_spec(), painter }, needs)),
        ),
        Offer::new("image_edit", edit.map(|(needs, painter)| (Edit { spec: edit_spec(), painter }, needs))),
    ]
}

struct Painter {
    ark: Ark,
    model: String,
}

impl Painter {
    /// Sends one request, and saves each of its images under the name that `name_of` gives its index.
    async fn paint(
        &self,
        body: &Value,
        seconds: u64,
        name_of: impl Fn(usize) -> String,
        context: &ToolContext,
    ) -> Result<Vec<(String, Outcome)>, ToolError> {
        let request = self.ark.post("/images/generations", body).await?;
        let answer = self.ark.cloud.json(request.timeout(Duration::from_secs(seconds)).max_bytes(256 << 20)).await?;
        let images = answer["data"].as_array().filter(|images| !images.is_empty());
        let mut outcomes = Vec::new();
        for image in images.ok_or_else(|| ToolError::new("the service made no image"))?.iter().take(MAX_IMAGES) {
            let name = name_of(outcomes.len());
            let outcome = self.keep(image, &name, context).await;
            outcomes.push((name, outcome));
        }
        Ok(outcomes)
    }

    async fn keep(&self, image: &Value, name: &str, context: &ToolContext) -> Outcome {
        let url = text_at(image, &["url"]);
        let data = match (text_at(image, &["b64_json"]), url) {
            (Some(encoded), _) => {
                BASE64_STANDARD.decode(encoded).map(Bytes::from).map_err(|_| ToolError::new("the image is malformed"))
            }
            (None, Some(url)) => media::download(&self.ark.cloud, url).await,
            (None, None) => return Outcome::Failed(ToolError::new(shorten(&image["error"].to_string(), 500))),
        };
        let save = async {
            let data = data?;
            media::save(context, name, if data.starts_with(b"\x89PNG") { "png" } else { "jpeg" }, data).await
        };
        Outcome::Made { url: url.map(str::to_owned), file: save.await }
    }
}

fn generate_spec() -> ToolSpec {
    let kinds: Vec<String> = ["text", "single_image", "multi_image"]
        .iter()
        .flat_map(|input| ["single", "group"].map(|output| format!("{input}_to_{output}")))
        .collect();
    let task = json!({
        "type": "object",
        "properties": {
            "prompt": {"type": "string", "description": "What to draw. For a set, say how many images."},
            "task_type": {"type": "string", "enum": kinds, "description": "Optional; the other fields decide."},
            "image": {"type": "array", "items": media::image_schema("An image to start from"), "maxItems": MAX_INPUTS},
            "size": {"type": "string", "description": "1K, 2K, 4K, or pixels such as 2048x2048."},
            "sequential_image_generation": {
                "type": "string",
                "enum": ["auto", "disabled"],
                "description": "auto makes a set of related images.",
            },
            "max_images": {"type": "integer", "minimum": 1, "maximum": MAX_IMAGES, "description": "Of a set."},
            "output_format": {"type": "string", "enum": ["png", "jpeg"]},
            "response_format": {"type": "string", "enum": ["url", "b64_json"]},
            "watermark": {"type": "boolean", "default": true},
            "tools": media::web_search_schema(),
        },
        "required": ["prompt"],
    });
    let parameters = json!({
        "type": "object",
        "properties": {
            "tasks": {"type": "array", "items": task, "maxItems": MAX_ITEMS},
            "timeout": {"type": "integer", "default": DEFAULT_SECONDS, "description": "Seconds."},
            "model_name": {"type": "string", "description": "Only if the user names a model."},
        },
        "required": ["tasks"],
    });
    let description = "Draws images from text, or from text and other images, and saves them as files of the session.";
    ToolSpec::new("image_generate", description, parameters)
}

struct Generate {
    spec: ToolSpec,
    painter: Painter,
}

impl Generate {
    async fn body(&self, task: Map<String, Value>, model: &str, inputs: &Inputs<'_>) -> Result<Value, ToolError> {
        let mut task = Item::new(task, &self.spec.parameters["properties"]["tasks"]["items"])?;
        task.take("task_type");
        let (images, max_images) = (task.take_texts("image", MAX_INPUTS)?, task.take("max_images"));
        let mut body = task.into_body(model);
        match try_join_all(images.into_iter().map(|image| inputs.url(image))).await?.as_mut_slice() {
            [] => {}
            [only] => body["image"] = std::mem::take(only).into(),
            several => body["image"] = several.iter_mut().map(std::mem::take).collect(),
        }
        if let (Some(max_images), true) = (max_images, body["sequential_image_generation"] == "auto") {
            body["sequential_image_generation_options"] = json!({"max_images": max_images});
        }
        Ok(body)
    }
}

#[async_trait]
impl Tool for Generate {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(&self, arguments: Value, context: &ToolContext) -> Result<Value, ToolError> {
        #[derive(Deserialize)]
        struct Arguments {
            tasks: Vec<Map<String, Value>>,
            timeout: Option<u64>,
            model_name: Option<String>,
        }
        let Arguments { tasks, timeout, model_name } = parse_arguments(arguments)?;
        check_count("tasks", &tasks, MAX_ITEMS)?;
        let seconds = in_range("timeout", timeout.unwrap_or(DEFAULT_SECONDS), 1..=3600)?;
        let model = model_name.as_deref().filter(|name| !name.is_empty()).unwrap_or(&self.painter.model);
        let inputs = &Inputs::new(context);
        let tasks = tasks.into_iter().enumerate().map(|(index, task)| async move {
            let name_of = |image| format!("task_{index}_image_{image}");
            let run =
                async { self.painter.paint(&self.body(task, model, inputs).await?, seconds, name_of, context).await };
            run.await.unwrap_or_else(|error| vec![(format!("task_{index}"), Outcome::Failed(error))])
        });
        media::report(join_all(tasks).await.into_iter().flatten().collect())
    }
}

fn edit_spec() -> ToolSpec {
    let item = json!({
        "type": "object",
        "properties": {
            "origin_image": media::image_schema("The image to change"),
            "prompt": {"type": "string", "description": "The change to make."},
            "image_name": {"type": "string", "description": "A name for the new file."},
            "guidance_scale": {
                "type": "number",
                "default": 2.5,
                "description": "1 to 10; higher follows the prompt more, and the image less.",
            },
            "seed": {"type": "integer", "default": -1},
            "response_format": {"type": "string", "enum": ["url", "b64_json"], "default": "url"},
            "watermark": {"type": "boolean", "default": true},
        },
        "required": ["origin_image", "prompt"],
    });
    let parameters = json!({
        "type": "object",
        "properties": {"params": {"type": "array", "items": item, "maxItems": MAX_ITEMS}},
        "required": ["params"],
    });
    ToolSpec::new(
        "image_edit",
        "Changes images as a prompt says, and saves the results as files of the session.",
        parameters,
    )
}

struct Edit {
    spec: ToolSpec,
    painter: Painter,
}

impl Edit {
    async fn body(&self, item: Map<String, Value>, inputs: &Inputs<'_>) -> Result<Value, ToolError> {
        let schema = &self.spec.parameters["properties"]["params"]["items"];
        let mut item = Item::new(item, schema)?;
        item.take("image_name");
        let origin = item.take_texts("origin_image", 1)?.concat();
        let mut body = item.into_body(&self.painter.model);
        body["image"] = inputs.url(origin).await?.into();
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            if let (Some(default), None) = (field.get("default"), body.get(name)) {
                body[name] = default.clone();
            }
        }
        Ok(body)
    }
}

#[async_trait]
impl Tool for Edit {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(&self, arguments: Value, context: &ToolContext) -> Result<Value, ToolError> {
        #[derive(Deserialize)]
        struct Arguments {
            params: Vec<Map<String, Value>>,
        }
        let Arguments { params } = parse_arguments(arguments)?;
        check_count("params", &params, MAX_ITEMS)?;
        let inputs = &Inputs::new(context);
        let items = params.into_iter().enumerate().map(|(index, item)| async move {
            let name = media::name_of(&item, "image_name", format!("generated_image_{index}"));
            let run = async {
                self.painter.paint(&self.body(item, inputs).await?, DEFAULT_SECONDS, |_| name.clone(), context).await
            };
            run.await.unwrap_or_else(|error| vec![(name, Outcome::Failed(error))])
        });
        media::report(join_all(items).await.into_iter().flatten().collect())
    }
}
