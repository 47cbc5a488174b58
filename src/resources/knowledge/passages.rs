//! Cuts a section's text into passages that are short enough to rank and to quote.

/// About 300 English words or 650 Chinese characters.
const MAX_BYTES: usize = 2000;
/// Where to cut, best first.
const BREAKS: [&[&str]; 4] = [&["\n\n"], &[". ", ".\n", "? ", "! ", "。", "？", "！"], &["\n"], &[" ", "，", "；"]];

pub fn split(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_start();
        let (passage, rest) = text.split_at(first_cut(text));
        text = rest;
        (!passage.is_empty()).then(|| passage.trim_end())
    })
}

fn first_cut(text: &str) -> usize {
    if text.len() <= MAX_BYTES {
        return text.len();
    }
    let window = &text[..text.floor_char_boundary(MAX_BYTES)];
    let last_of = |marks: &&[&str]| marks.iter().filter_map(|mark| Some(window.rfind(mark)? + mark.len())).max();
    BREAKS.iter().filter_map(last_of).find(|end| *end > MAX_BYTES / 3).unwrap_or(window.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passages_are_short_and_lose_nothing() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["word", "报销", "😀", " ", "\n", "\n\n", ". ", "。"];
        for _ in 0..200 {
            let variety = random.usize(1..=pieces.len());
            let text: String = (0..random.usize(..3000)).map(|_| pieces[random.usize(..variety)]).collect();
            assert!(split(&text).all(|passage| (1..=MAX_BYTES).contains(&passage.len())));
            let visible = |text: &str| text.split_whitespace().collect::<String>();
            assert_eq!(visible(&split(&text).collect::<String>()), visible(&text));
        }
    }

    #[test]
    fn sentences_stay_whole() {
        assert!(split(&"The tide comes in. ".repeat(500)).all(|passage| passage.ends_with("in.")));
    }
}
