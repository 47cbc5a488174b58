//! Small things done to text everywhere.

use std::borrow::Cow;

/// At most `max_chars` characters of `text`, the last being an ellipsis if some were cut.
pub fn shorten(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        None => text.to_owned(),
        Some(_) => text.chars().take(max_chars.saturating_sub(1)).chain(['…']).collect(),
    }
}

/// The words of `text`, with one space between them.
pub fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Text from bytes as editors save them: UTF-8, or UTF-16 with a byte order mark. `None` for anything else.
pub fn decode_text(bytes: &[u8]) -> Option<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed).then(|| text.into_owned())
}

/// The text, or if it has more than `max_bytes`, that much of its two ends around a remark that the middle is left out.
pub fn cut_middle(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes { text.into() } else { cut_middle_of(text, text.len(), max_bytes).into() }
}

/// As [`cut_middle`], for a text of `whole_size` bytes of which `ends` has the start and the end.
pub fn cut_middle_of(ends: &str, whole_size: usize, max_bytes: usize) -> String {
    let half = max_bytes.min(ends.len()) / 2;
    let (start, end) = (&ends[..ends.floor_char_boundary(half)], &ends[ends.ceil_char_boundary(ends.len() - half)..]);
    format!("{start}\n[… {} bytes are left out here …]\n{end}", whole_size.saturating_sub(start.len() + end.len()))
}

/// The choice that `given` is, or is a slip for.
pub fn nearest<'a>(given: &str, choices: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |text: &str| shorten(text, 70).to_lowercase().replace(['_', '-', ' '], "");
    let given = fold(given);
    let distances = choices.map(|choice| (strsim::osa_distance(&given, &fold(choice)), choice));
    let (distance, choice) = distances.min_by_key(|(distance, _)| *distance)?;
    (distance <= given.len() / 4).then_some(choice)
}
