//! `ppt_generate`: makes a PowerPoint file from Markdown.

mod deck;
mod layout;
mod package;
mod text;

use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    base::ToolSpec,
    resources::tool::{Tool, ToolContext, ToolError, parameters_of, parse_arguments},
};
use deck::Deck;
use package::THEMES;

const DEFAULT_FILE_NAME: &str = "presentation.pptx";

pub fn tool() -> Arc<dyn Tool> {
    let parameters = parameters_of::<Arguments>();
    let description = "Makes an editable PowerPoint presentation and gives it to the user as a file.";
    Arc::new(PptGenerate { spec: ToolSpec::new("ppt_generate", description, parameters) })
}

struct PptGenerate {
    spec: ToolSpec,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// For the title slide, which is added.
    title: String,
    /// Each slide starts with `## Its title`. Its first plain line is a one-sentence summary, lines that start with `- `
    /// are bullets (indent one for a sub-bullet), and `Sources: A | B` goes into the speaker notes. Bullets that do not
    /// fit go on to another slide. There are no images or tables.
    deck_markdown: String,
    #[schemars(extend("default" = ""))]
    subtitle: Option<String>,
    #[schemars(extend("enum" = THEMES.map(|theme| theme.name), "default" = THEMES[0].name))]
    theme: Option<String>,
    #[schemars(extend("default" = DEFAULT_FILE_NAME))]
    filename: Option<String>,
}

#[async_trait]
impl Tool for PptGenerate {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn repeatable(&self) -> bool {
        true
    }

    async fn call(&self, arguments: Value, context: &ToolContext) -> Result<Value, ToolError> {
        let Arguments { title, deck_markdown, subtitle, theme, filename } = parse_arguments(arguments)?;
        let theme = theme.unwrap_or_default();
        let theme = THEMES.into_iter().find(|known| known.name.eq_ignore_ascii_case(theme.trim())).unwrap_or(THEMES[0]);
        let build = move || {
            let deck = Deck::parse(&title, &subtitle.unwrap_or_default(), &deck_markdown)?;
            let slides = layout::slides(&deck);
            let file = package::write(&deck.title, &slides, theme).map_err(|error| error.to_string())?;
            Ok::<_, String>((slides.len(), file))
        };
        let built = tokio::task::spawn_blocking(build).await.map_err(|error| ToolError::new(error.to_string()))?;
        let (slide_count, file) = built.map_err(ToolError::new)?;
        let artifact = context.save_file(&file_name(filename.unwrap_or_default().trim()), file.into()).await?;
        Ok(json!({"status": "created", "filename": artifact.name, "slide_count": slide_count}))
    }
}

fn file_name(wanted: &str) -> String {
    let stem = match wanted.rsplit_once('.') {
        Some((stem, extension)) if matches!(extension.to_ascii_lowercase().as_str(), "pptx" | "ppt") => stem,
        _ => wanted,
    };
    if stem.is_empty() { DEFAULT_FILE_NAME.to_owned() } else { format!("{stem}.pptx") }
}
