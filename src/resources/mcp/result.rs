//! Turns a server's result into JSON for the model, and its binary parts into the session's files.

use base64::{Engine, engine::general_purpose::STANDARD_PAD_INDIFFERENT};
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::{Map, Value, json};

use crate::resources::tool::{ToolContext, ToolError};

pub async fn for_model(answer: CallToolResult, tool: &str, context: &ToolContext) -> Result<Value, ToolError> {
    let (mut texts, mut links, mut files) = (Vec::new(), Vec::new(), Vec::new());
    for block in answer.content {
        match block {
            ContentBlock::Text(text) => texts.push(text.text),
            ContentBlock::Image(image) => files.push((file_name(tool, &image.mime_type), image.data)),
            ContentBlock::Audio(audio) => files.push((file_name(tool, &audio.mime_type), audio.data)),
            ContentBlock::ResourceLink(link) => links.push(json!({"uri": link.uri, "name": link.name})),
            ContentBlock::Resource(embedded) => match embedded.resource {
                ResourceContents::TextResourceContents { text, .. } => texts.push(text),
                ResourceContents::BlobResourceContents { uri, mime_type, blob, .. } => {
                    files.push((resource_name(&uri, &mime_type.unwrap_or_default()), blob));
                }
                _ => texts.push(UNKNOWN_PART.to_owned()),
            },
            _ => texts.push(UNKNOWN_PART.to_owned()),
        }
    }
    let mut saved = Vec::new();
    for (name, mut encoded) in files {
        encoded.retain(|c| !c.is_ascii_whitespace());
        saved.push(match STANDARD_PAD_INDIFFERENT.decode(encoded) {
            Err(_) => json!({"name": name, "error": "the server sent broken base64"}),
            // The call has had its effect, so a file that cannot be kept must not hide the rest.
            Ok(data) => match context.save_file(&name, data.into()).await {
                Ok(artifact) => json!(artifact),
                Err(error) => json!({"name": name, "error": error.to_string()}),
            },
        });
    }

    let text = texts.join("\n");
    let mut result = Map::new();
    match answer.structured_content {
        Some(data) if data != json!({"result": text}) => {
            // Servers usually repeat the data as text.
            if !text.is_empty() && serde_json::from_str::<Value>(&text).ok().as_ref() != Some(&data) {
                result.insert("content".to_owned(), text.into());
            }
            result.insert("data".to_owned(), data);
        }
        _ => drop(result.insert("content".to_owned(), text.into())),
    }
    let lists = [("files", saved), ("links", links)].into_iter().filter(|(_, items)| !items.is_empty());
    result.extend(lists.map(|(name, items)| (name.to_owned(), items.into())));
    Ok(result.into())
}

const UNKNOWN_PART: &str = "[a part of an unknown kind was left out]";

fn resource_name(uri: &str, media_type: &str) -> String {
    let path = uri.split(['?', '#']).next().unwrap_or(uri);
    let name = percent_encoding::percent_decode_str(path.rsplit(['/', ':']).next().unwrap_or(path)).decode_utf8_lossy();
    match &*name {
        "" => file_name("resource", media_type),
        name if mime_guess::from_path(name).first().is_some() => name.to_owned(),
        name => file_name(name, media_type),
    }
}

/// A file's media type follows from its name, so the extension has to carry it.
fn file_name(stem: &str, media_type: &str) -> String {
    let media_type = media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    let known = mime_guess::get_mime_extensions_str(&media_type).unwrap_or_default();
    let subtype = media_type.rsplit('/').next().unwrap_or_default();
    // The table lists extensions alphabetically, not by how usual they are.
    let usual = [subtype, "mp3", "txt", "bin"].into_iter().find(|extension| known.contains(extension));
    format!("{stem}.{}", usual.or(known.first().copied()).unwrap_or("bin"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_get_their_usual_extension() {
        let names = ["image/png", "image/jpeg", "audio/mpeg", "audio/wav", "x/y"].map(|kind| file_name("a", kind));
        assert_eq!(names, ["a.png", "a.jpeg", "a.mp3", "a.wav", "a.bin"]);
        assert_eq!(resource_name("file:///out/Q3%20report.pdf?v=1", ""), "Q3 report.pdf");
        assert_eq!(resource_name("demo://blob/7", "application/pdf"), "7.pdf");
    }
}
