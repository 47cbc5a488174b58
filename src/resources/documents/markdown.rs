//! Cuts Markdown at its headings.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::{Section, outline::Outline};

pub fn sections(markdown: &str) -> Vec<Section> {
    let mut outline = Outline::default();
    let mut taken = 0;
    // Without this option the last line of front matter would be a heading.
    let mut events = Parser::new_ext(markdown, Options::ENABLE_YAML_STYLE_METADATA_BLOCKS).into_offset_iter();
    while let Some((event, range)) = events.next() {
        let Event::Start(Tag::Heading { level, .. }) = event else { continue };
        let mut title = String::new();
        for (event, _) in events.by_ref() {
            match event {
                Event::Text(text) | Event::Code(text) => title.push_str(&text),
                Event::SoftBreak | Event::HardBreak => title.push(' '),
                Event::End(TagEnd::Heading(_)) => break,
                _ => {}
            }
        }
        outline.lines(markdown.get(taken..range.start).unwrap_or_default());
        outline.heading(level as usize, &title);
        taken = range.end;
    }
    outline.lines(&markdown[taken..]);
    outline.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_cited_under_the_headings_that_enclose_it() {
        let markdown = "---\nowner: hr\n---\nGuide\n=====\n## *Leave*\n\n```\n# code\n```\n### Sick\nTen.\n## Empty\n## Pay\nMonthly.";
        let found: Vec<_> = sections(markdown).into_iter().map(|section| (section.heading, section.text)).collect();
        let expected = [
            ("", "---\nowner: hr\n---"),
            ("Guide > Leave", "Guide\nLeave\n```\n# code\n```"),
            ("Guide > Leave > Sick", "Sick\nTen."),
            ("Guide > Empty", "Empty"),
            ("Guide > Pay", "Pay\nMonthly."),
        ];
        assert_eq!(found, expected.map(|(heading, text)| (heading.to_owned(), text.to_owned())));
    }
}
