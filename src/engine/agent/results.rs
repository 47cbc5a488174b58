//! Moves into files what a tool's result cannot hold as text: its images, and the middle of a long one.

use base64::{Engine, engine::general_purpose::STANDARD_PAD_INDIFFERENT};
use serde_json::{Value, json};

use crate::{
    model::Image,
    resources::{
        files::page::{self, end_within, start_within},
        tool::ToolContext,
    },
    store::Placement,
};

const MAX_IMAGES: usize = 16;
/// For the note and the field names of a shortened result.
const NOTE_BYTES: usize = 768;

/// Any tool returns an image as a string that is a `data:` URL. Each becomes a file that the model is shown.
pub async fn take_out_images(context: &ToolContext, tool: &str, json: String) -> String {
    if !json.contains("\"data:image") {
        return json;
    }
    let (mut rewritten, mut copied, mut count) = (String::new(), 0, 0);
    for literal in page::string_literals(&json) {
        let Some((content, media_type)) = image_in(&json[literal.clone()]) else { continue };
        let name = format!("{tool}.{}", media_type.trim_start_matches("image/"));
        let note = match context.save_file(&name, content.into()).await {
            Ok(image) => {
                context.show_image(&image);
                format!("(an image, saved as {})", image.name)
            }
            Err(error) => format!("(an image, which could not be saved: {error})"),
        };
        rewritten.push_str(&json[copied..literal.start]);
        rewritten.push_str(&Value::from(note).to_string());
        copied = literal.end;
        count += 1;
        if count == MAX_IMAGES {
            break;
        }
    }
    rewritten + &json[copied..]
}

fn image_in(literal: &str) -> Option<(Vec<u8>, &'static str)> {
    if !literal.starts_with("\"data:image") {
        return None;
    }
    let url: String = serde_json::from_str(literal).ok()?;
    let content = STANDARD_PAD_INDIFFERENT.decode(url.split_once(";base64,")?.1).ok()?;
    let media_type = Image::media_type(&content)?;
    Some((content, media_type))
}

/// A result of more than `limit` bytes becomes a file, and the model is shown its start and end.
pub async fn fit(context: &ToolContext, tool: &str, json: String, limit: usize, reader: Option<&str>) -> String {
    if json.len() <= limit {
        return json;
    }
    // This is the text that the reader pages through, so that the offset is right.
    let text = page::unescaped(&json);
    let room = limit.saturating_sub(NOTE_BYTES);
    let start = start_within(&text, room / 2);
    let end = end_within(&text[start.len()..], room / 8);
    let whole = match (context.save(&format!("{tool}-result.json"), json.into(), Placement::Result).await, reader) {
        (Ok(file), Some(reader)) => format!(
            "To read on, call {reader} with the name {} and the offset {}. Code finds the whole JSON in that file.",
            file.name,
            start.len()
        ),
        (Ok(file), None) => format!("All of it is in the file {}.", file.name),
        (Err(error), _) => format!("It could not be saved: {error}"),
    };
    let left_out = text.len() - start.len() - end.len();
    let note = format!("The result is too long to show: {left_out} bytes between start and end are left out. {whole}");
    json!({"truncated": note, "start": start, "end": end}).to_string()
}
