//! The text of a session's file, kept for a while so that reading it page by page parses it once.

use std::{fmt::Write, sync::Arc, time::Duration};

use bytes::Bytes;
use moka::sync::Cache;
use tokio::sync::Semaphore;

use super::page;
use crate::{
    base::Artifact,
    model::Image,
    resources::{
        documents::{self, Document, Format, Reader},
        tool::{ToolContext, ToolError},
    },
    store::SessionKey,
};

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_KEPT_BYTES: u64 = 128 << 20;
const KEEP_FOR: Duration = Duration::from_secs(120);
const MAX_AT_ONCE: usize = 4;

/// A cheap handle, which all runs share.
#[derive(Clone)]
pub struct FileTexts {
    settings: documents::Settings,
    /// By artifact name, whose content never changes.
    kept: Cache<(SessionKey, String), Arc<str>>,
    /// Bounds the files in memory, and the parsers.
    readers: Arc<Semaphore>,
}

pub enum Content {
    Text(Arc<str>),
    Image,
}

impl FileTexts {
    pub fn new(settings: documents::Settings) -> Self {
        let weight = |_: &_, text: &Arc<str>| u32::try_from(text.len() + 512).unwrap_or(u32::MAX);
        let kept = Cache::builder().weigher(weight).max_capacity(MAX_KEPT_BYTES).time_to_idle(KEEP_FOR).build();
        Self { settings, kept, readers: Arc::new(Semaphore::new(MAX_AT_ONCE)) }
    }

    pub(super) async fn read(&self, file: &Artifact, context: &ToolContext) -> Result<Content, ToolError> {
        let key = (context.session, file.name.clone());
        if let Some(text) = self.kept.get(&key) {
            return Ok(Content::Text(text));
        }
        let unreadable = |reason: String| ToolError::new(format!("{:?} cannot be read: {reason}", file.path));
        if file.size > MAX_FILE_BYTES {
            return Err(unreadable(format!("it is larger than {} MiB, so only code can", MAX_FILE_BYTES >> 20)));
        }
        let _permit = self.readers.acquire().await;
        let content = context.read_file(&file.name).await?;
        if Image::media_type(&content).is_some() {
            return Image::check(&content).map(|_| Content::Image).map_err(unreadable);
        }
        let text: Arc<str> = self.text(file, content).await.map_err(unreadable)?.into();
        self.kept.insert(key, text.clone());
        Ok(Content::Text(text))
    }

    async fn text(&self, file: &Artifact, content: Bytes) -> Result<String, String> {
        if let Some(format) = Format::of_content(&content) {
            let document = Reader::new(self.settings).read(&format, &content).await;
            return document.map(flatten).map_err(|error| error.to_string());
        }
        let (is_result, is_json) = (file.is_result, file.name.ends_with(".json"));
        let text = tokio::task::spawn_blocking(move || match str::from_utf8(&content) {
            Ok(json) if is_result && is_json => Some(page::unescaped(json)),
            Ok(text) if is_result => Some(text.to_owned()),
            _ => documents::decode(&content),
        });
        text.await.ok().flatten().ok_or_else(|| {
            "it is not text, a PDF, Word, Excel or PowerPoint file, or a PNG, JPEG, GIF or WebP image".to_owned()
        })
    }
}

/// One text, which says where each page, sheet and row begins.
fn flatten(document: Document) -> String {
    let mut text = document.warning.map(|warning| format!("[Warning: {warning}]\n")).unwrap_or_default();
    let (mut page, mut table) = (None, None);
    for section in &document.sections {
        if let Some(number) = section.page.filter(|_| section.page != page) {
            let _ = writeln!(text, "\n[Page {number}]");
            page = section.page;
        }
        let Some(row) = section.row else {
            let _ = writeln!(text, "{}\n", section.text);
            continue;
        };
        if table != Some(&section.heading) {
            let _ = writeln!(text, "\n[Sheet: {}]", section.heading);
            table = Some(&section.heading);
        }
        let _ = writeln!(text, "[Row {row}] {}", section.text.replace('\n', " | "));
    }
    if text.is_empty() { "[The document has no text.]".to_owned() } else { text.trim().to_owned() }
}
