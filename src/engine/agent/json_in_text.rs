//! Finds the JSON in a typed answer that has words around it.

use serde::de::IgnoredAny;

const FENCE: &str = "```";

/// The one JSON value that a reply sets apart from its words: in a code fence, or else on lines of its own. With two
/// there is no telling which is meant, so that gives `None`.
pub fn find(reply: &str) -> Option<&str> {
    if is_json(reply) {
        return None;
    }
    let mut fenced = blocks(reply).filter(|block| is_json(block));
    match (fenced.next(), fenced.next()) {
        (Some(only), None) => Some(only.trim()),
        (Some(_), Some(_)) => None,
        (None, _) => on_own_lines(reply),
    }
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// The content of each code fence. A closing fence starts its line, so one inside a JSON string does not count.
fn blocks(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (_, opened) = rest.split_once(FENCE)?;
        let content = opened.trim_start_matches(|letter: char| letter.is_ascii_alphabetic());
        let (block, after) = content.split_once("\n```").or_else(|| content.split_once(FENCE))?;
        rest = after;
        Some(block)
    })
}

/// From the first line that opens an object or a list to the last that closes one.
fn on_own_lines(reply: &str) -> Option<&str> {
    let lines = reply.split_inclusive('\n').scan(0, |offset, line| {
        *offset += line.len();
        Some((*offset - line.len()..*offset, line.trim()))
    });
    let start = lines.clone().find(|(_, line)| line.starts_with(['{', '[']))?.0.start;
    let end = lines.filter(|(_, line)| line.ends_with(['}', ']'])).last()?.0.end;
    reply.get(start..end).map(str::trim).filter(|json| is_json(json))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_value_is_found_among_words() {
        let json = r#"{"a": "```x```"}"#;
        for (before, after) in [
            ("Here it is:\n```json\n", "\n```"),
            ("```JSON\r\n", "\r\n```\r\nDone."),
            ("Sure: ```\n", "\n```"),
            ("Here:\n\n", "\n\nAnything else?"),
        ] {
            assert_eq!(find(&format!("{before}{json}{after}")), Some(json), "{before}");
        }
        assert_eq!(find("Run\n```sh\nls\n```\nfor\n```json\n[1]\n```"), Some("[1]"));
    }

    #[test]
    fn nothing_is_guessed() {
        for reply in [
            "Either\n```json\n1\n```\nor\n```json\n2\n```",
            "Either\n{}\nor\n{}",
            "I cannot give {\"a\": 1} here.",
            "```",
            "]\n[",
            "\"```1```\"",
        ] {
            assert_eq!(find(reply), None, "{reply}");
        }
    }
}
