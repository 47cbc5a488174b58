//! The YAML at the top of `SKILL.md`, which is often not valid.

use std::collections::HashMap;

use serde_json::{Map, Value};

const KEYS: [&str; 6] = ["name", "description", "license", "compatibility", "allowed-tools", "metadata"];

pub struct FrontMatter {
    /// The specification's keys, in lower case.
    pub fields: Map<String, Value>,
    /// It could not be read as YAML, so it was read one key at a time.
    pub mended: bool,
}

pub fn read(text: &str) -> FrontMatter {
    let whole = yaml(text).filter(|fields| fields.iter().all(|(key, value)| is_sound(key, value)));
    match whole {
        Some(mut fields) => {
            fields.retain(|key, _| KEYS.contains(&key.as_str()));
            FrontMatter { fields, mended: false }
        }
        None => FrontMatter { fields: by_key(text), mended: !text.trim().is_empty() },
    }
}

/// Reads each key with the lines that continue it, so that one bad value costs no other. A bad one is taken as text.
pub fn by_key(text: &str) -> Map<String, Value> {
    let mut entries: Vec<(String, String)> = Vec::new();
    let margin = text.lines().find(|line| !line.trim().is_empty()).map_or("", indentation);
    for line in text.lines() {
        let line = line.strip_prefix(margin).unwrap_or(line);
        match (split_key(line), entries.last_mut()) {
            (Some((key, value)), _) => entries.push((key.to_ascii_lowercase(), value.to_owned())),
            (None, Some((_, value))) if !line.starts_with('#') => value.extend(["\n", line]),
            (None, _) => {}
        }
    }
    let read_entry = |(key, text): (String, String)| {
        let parsed = yaml(&format!("value: {text}")).filter(|fields| fields.len() == 1);
        let value = parsed.and_then(|mut fields| fields.remove("value")).filter(|value| is_sound(&key, value));
        (key, value.unwrap_or_else(|| plain_text(&text).into()))
    };
    let mut entries: HashMap<String, String> = entries.into_iter().collect();
    KEYS.iter().filter_map(|key| entries.remove_entry(*key)).map(read_entry).collect()
}

fn yaml(text: &str) -> Option<Map<String, Value>> {
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let fields: Map<String, Value> = serde_saphyr::from_str_with_options(text, options).ok()?;
    Some(fields.into_iter().map(|(key, value)| (key.to_ascii_lowercase(), value)).collect())
}

/// `description: [Beta] …` and the like may parse, but as something that their author did not mean.
fn is_sound(key: &str, value: &Value) -> bool {
    !matches!(key, "name" | "description") || value.is_string() || value.is_null()
}

fn indentation(line: &str) -> &str {
    &line[..line.len() - line.trim_start().len()]
}

fn split_key(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.split_once([':', '：'])?;
    let key = key.trim_end();
    let is_key = key.starts_with(|first: char| first.is_ascii_alphabetic())
        && key.chars().all(|character| character.is_ascii_alphanumeric() || "-_".contains(character));
    (is_key && !value.starts_with("//")).then_some((key, value.trim_start()))
}

fn plain_text(text: &str) -> String {
    let mut words = text.split_whitespace().peekable();
    words.next_if(|word| matches!(*word, ">" | ">-" | "|" | "|-"));
    let text = words.collect::<Vec<_>>().join(" ");
    let unquoted = ['"', '\''].iter().find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote));
    unquoted.unwrap_or(&text).to_owned()
}
