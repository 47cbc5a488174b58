//! Writes text as DrawingML runs.

use pulldown_cmark::{Event, Parser, Tag, TagEnd};

#[derive(Clone, Copy, Default)]
pub struct Style {
    /// In points. Zero leaves it to the slide master.
    pub size: u32,
    pub bold: bool,
    pub italic: bool,
    pub code: bool,
    pub accent: bool,
}

/// Text as XML content, without the characters that XML forbids.
pub fn escape(text: &str) -> String {
    let allowed = text.replace(|c: char| (c.is_control() && c != '\t') || matches!(c, '\u{fffe}' | '\u{ffff}'), "");
    quick_xml::escape::escape(allowed).into_owned()
}

pub fn literal(text: &str, style: Style) -> String {
    let size = if style.size > 0 { format!(r#" sz="{}""#, style.size * 100) } else { String::new() };
    let when = |condition: bool, xml: &'static str| if condition { xml } else { "" };
    format!(
        "<a:r><a:rPr{size}{}{}>{}{}</a:rPr><a:t>{}</a:t></a:r>",
        when(style.bold, r#" b="1""#),
        when(style.italic, r#" i="1""#),
        when(style.accent, r#"<a:solidFill><a:schemeClr val="accent1"/></a:solidFill>"#),
        when(style.code, r#"<a:latin typeface="Courier New"/>"#),
        escape(text)
    )
}

/// One line of Markdown, with its bold, italics and code. A link is followed by its address.
pub fn styled(line: &str, base: Style) -> String {
    // The prefix keeps a line such as `1. a` or `> b` from being read as a block.
    const PREFIX: &str = "x ";
    let line = format!("{PREFIX}{line}");
    let mut runs = String::new();
    let mut style = base;
    let mut address = None;
    for (event, range) in Parser::new(&line).into_offset_iter() {
        match event {
            Event::Text(text) if range.start == 0 => {
                runs += &literal(text.get(PREFIX.len()..).unwrap_or_default(), style)
            }
            Event::Text(text) | Event::InlineHtml(text) => {
                address.take_if(|address| *address == text);
                runs += &literal(&text, style);
            }
            Event::Code(text) => runs += &literal(&text, Style { code: true, ..style }),
            Event::Start(Tag::Strong) => style.bold = true,
            Event::End(TagEnd::Strong) => style.bold = base.bold,
            // Between two numbers or letters an asterisk is a product.
            Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis)
                if line[..range.start].ends_with(|c: char| c.is_ascii_alphanumeric()) =>
            {
                runs += &literal("*", style);
            }
            Event::Start(Tag::Emphasis) => style.italic = true,
            Event::End(TagEnd::Emphasis) => style.italic = base.italic,
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => address = Some(dest_url),
            Event::End(TagEnd::Link | TagEnd::Image) => {
                runs.extend(address.take().map(|address| literal(&format!(" ({address})"), style)));
            }
            _ => {}
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_markup_is_removed() {
        let shown = |line: &str| -> String {
            let runs = styled(line, Style::default());
            runs.split("<a:t>").skip(1).filter_map(|run| run.split("</a:t>").next()).collect()
        };
        assert_eq!(
            shown("**Up** *5%* in `a_b`: [more](http://a.test) <http://b.test>"),
            "Up 5% in a_b: more (http://a.test) http://b.test"
        );
        assert_eq!(shown("1. 2*3*4 > Vec<T> & \u{1}co"), "1. 2*3*4 &gt; Vec&lt;T&gt; &amp; co");
        assert_eq!(shown(""), "");
    }
}
