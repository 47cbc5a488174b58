//! Cuts text to the room that it has in a JSON result.

use std::ops::Range;

/// The longest start of `text` that takes at most `room` bytes inside a JSON string.
pub fn start_within(text: &str, room: usize) -> &str {
    &text[..bytes_within(text.chars(), room)]
}

/// As [`start_within`], for the end.
pub fn end_within(text: &str, room: usize) -> &str {
    &text[text.len() - bytes_within(text.chars().rev(), room)..]
}

fn bytes_within(characters: impl Iterator<Item = char>, room: usize) -> usize {
    let (mut bytes, mut written) = (0, 0);
    for character in characters {
        written += match character {
            '"' | '\\' | '\n' | '\r' | '\t' => 2,
            '\0'..' ' => 6,
            _ => character.len_utf8(),
        };
        if written > room {
            break;
        }
        bytes += character.len_utf8();
    }
    bytes
}

/// JSON with the escapes in its strings undone, so that a result that quotes it does not escape them twice. A lone
/// string loses its quotes too.
pub fn unescaped(json: &str) -> String {
    if let Ok(text) = serde_json::from_str(json) {
        return text;
    }
    let (mut text, mut copied) = (String::with_capacity(json.len()), 0);
    for literal in string_literals(json).filter(|literal| json[literal.clone()].contains('\\')) {
        if let Ok(string) = serde_json::from_str::<String>(&json[literal.clone()]) {
            text.push_str(&json[copied..=literal.start]);
            text.push_str(&string);
            copied = literal.end - 1;
        }
    }
    text + &json[copied..]
}

/// Where the strings of a JSON text are, with their quotes. No tree is built, so numbers and depth stay as they are.
pub fn string_literals(json: &str) -> impl Iterator<Item = Range<usize>> {
    let mut bytes = json.bytes().enumerate();
    std::iter::from_fn(move || {
        let (start, _) = bytes.find(|(_, byte)| *byte == b'"')?;
        loop {
            match bytes.next()? {
                (end, b'"') => return Some(start..end + 1),
                (_, b'\\') => {
                    bytes.next();
                }
                _ => {}
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cut_fits_its_room_and_wastes_none() {
        let text = "a\"é\n\u{1}订\\😀".repeat(5);
        for room in 0..80 {
            for part in [start_within(&text, room), end_within(&text, room)] {
                let written = json!(part).to_string().len() - 2;
                assert!(written <= room && written + 6 > room, "{room}: {part:?}");
            }
        }
    }

    #[test]
    fn only_the_escapes_change() {
        assert_eq!(unescaped(r#""a\n\"b\"""#), "a\n\"b\"");
        let json = r#"{"log":["x\\","\u8ba2\ty"],"id":123456789012345678901234567890}"#;
        assert_eq!(unescaped(json), "{\"log\":[\"x\\\",\"订\ty\"],\"id\":123456789012345678901234567890}");
        assert_eq!(unescaped(r#"["\ud800", "open"#), r#"["\ud800", "open"#);
    }
}
