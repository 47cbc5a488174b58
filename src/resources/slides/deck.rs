//! Reads a deck from the line-based Markdown that models are asked for.

use crate::base::one_line;

const MAX_TOPICS: usize = 100;
const MAX_MARKDOWN_BYTES: usize = 256 << 10;
const MAX_TITLE_CHARS: usize = 160;
const MAX_SUBTITLE_CHARS: usize = 240;
const MAX_LINE_CHARS: usize = 500;

pub struct Deck {
    pub title: String,
    pub subtitle: String,
    pub topics: Vec<Topic>,
}

/// What one `##` heading holds. It takes one slide, or more if it is long.
#[derive(Debug, Default, PartialEq)]
pub struct Topic {
    pub title: String,
    pub summary: String,
    pub points: Vec<Point>,
    pub sources: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct Point {
    pub text: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Bullet,
    SubBullet,
    /// It starts with its own number.
    Numbered,
    Subheading,
    Code,
}

impl Deck {
    pub fn parse(title: &str, subtitle: &str, markdown: &str) -> Result<Self, String> {
        let title = checked("title", title, MAX_TITLE_CHARS)?;
        if title.is_empty() {
            return Err("title is empty".to_owned());
        }
        if markdown.len() > MAX_MARKDOWN_BYTES {
            return Err(format!("deck_markdown is over {} KiB; make several decks", MAX_MARKDOWN_BYTES >> 10));
        }
        let topics = topics(markdown)?;
        match topics.len() {
            0 => Err("deck_markdown has no slide; start each with a line such as `## Title`".to_owned()),
            1..=MAX_TOPICS => Ok(Self { title, subtitle: checked("subtitle", subtitle, MAX_SUBTITLE_CHARS)?, topics }),
            count => Err(format!("deck_markdown has {count} slides, and the limit is {MAX_TOPICS}")),
        }
    }
}

fn checked(what: &str, text: &str, max_chars: usize) -> Result<String, String> {
    let text = one_line(text);
    if text.chars().count() > max_chars {
        return Err(format!("{what} is over {max_chars} characters; shorten it"));
    }
    Ok(text)
}

fn topics(markdown: &str) -> Result<Vec<Topic>, String> {
    let mut topics: Vec<Topic> = Vec::new();
    let mut in_code = false;
    let mut bullet_indent = None;
    for (index, whole) in markdown.lines().enumerate() {
        let place = format!("line {} of deck_markdown", index + 1);
        let line = whole.trim();
        if let Some(title) = line.strip_prefix("## ").filter(|_| !in_code) {
            topics.push(Topic { title: checked(&place, title, MAX_TITLE_CHARS)?, ..Topic::default() });
            bullet_indent = None;
            continue;
        }
        let Some(topic) = topics.last_mut() else { continue };
        if line.starts_with("```") {
            in_code = !in_code;
            continue;
        }
        // Blank lines, rules, and the line under a table's header.
        if !in_code && line.chars().all(|c| "-*_|: ".contains(c)) {
            continue;
        }
        if let Some(sources) = sources(line).filter(|_| !in_code) {
            topic
                .sources
                .extend(sources.split('|').map(str::trim).filter(|source| !source.is_empty()).map(str::to_owned));
            continue;
        }
        let line = checked(&place, line, MAX_LINE_CHARS)?;
        let indent = whole.len() - whole.trim_start().len();
        let (text, kind) = match line.split_once(' ') {
            _ if in_code => (whole.trim_end(), Kind::Code),
            Some(("-" | "*" | "+" | "•", text)) if indent > *bullet_indent.get_or_insert(indent) => {
                (text, Kind::SubBullet)
            }
            Some(("-" | "*" | "+" | "•", text)) => (text, Kind::Bullet),
            Some(("#" | "###" | "####", text)) => (text, Kind::Subheading),
            Some((mark, _)) if mark.strip_suffix(['.', ')']).is_some_and(|number| number.parse::<u8>().is_ok()) => {
                bullet_indent.get_or_insert(indent);
                (line.as_str(), Kind::Numbered)
            }
            Some(("|", cells)) => (cells.trim_end_matches([' ', '|']), Kind::Bullet),
            _ if topic.summary.is_empty() && topic.points.is_empty() => {
                topic.summary = line;
                continue;
            }
            _ => (line.as_str(), Kind::Bullet),
        };
        topic.points.push(Point { text: text.to_owned(), kind });
    }
    Ok(topics)
}

fn sources(line: &str) -> Option<&str> {
    let (label, sources) = line.split_once([':', '：'])?;
    let is_label = matches!(label.trim_matches(['*', ' ']).to_lowercase().as_str(), "sources" | "source" | "来源");
    is_label.then(|| sources.trim_start_matches('*'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn points(topic: &Topic) -> Vec<(&str, Kind)> {
        topic.points.iter().map(|point| (point.text.as_str(), point.kind)).collect()
    }

    #[test]
    fn reads_what_veadk_reads() {
        let markdown = "ignored\n## First\nSummary   line\n- a\n* b\nplain extra\n\
            Sources: https://example.test/1 | https://example.test/2\n## Second\n- only\n";
        let [first, second] = &topics(markdown).unwrap()[..] else { panic!() };
        assert_eq!((first.title.as_str(), first.summary.as_str()), ("First", "Summary line"));
        assert_eq!(points(first), ["a", "b", "plain extra"].map(|text| (text, Kind::Bullet)));
        assert_eq!(first.sources, ["https://example.test/1", "https://example.test/2"]);
        assert_eq!((second.summary.as_str(), points(second)), ("", vec![("only", Kind::Bullet)]));
    }

    #[test]
    fn reads_what_models_add() {
        let topics =
            topics("## T\r\n### Steps\r\n1. one\r\n   - detail\r\n---\r\n```\r\n  ## x\r\n```\r\n来源：年报").unwrap();
        let expected = [
            ("Steps", Kind::Subheading),
            ("1. one", Kind::Numbered),
            ("detail", Kind::SubBullet),
            ("  ## x", Kind::Code),
        ];
        assert_eq!(points(&topics[0]), expected);
        assert_eq!(topics[0].sources, ["年报"]);
    }
}
