//! Reads a Word document's paragraphs, tables and notes, with tracked changes accepted.

use std::{collections::HashMap, error::Error};

use quick_xml::{
    Reader,
    escape::unescape,
    events::{BytesStart, Event},
};

use super::{
    Section,
    office::{Archive, attribute, part},
    outline::Outline,
};

/// The second is Word for the web's name.
pub const BODIES: [&str; 2] = ["word/document.xml", "word/document2.xml"];
/// The outline level that marks body text.
const BODY_LEVEL: usize = 9;
/// The widest table that Word makes.
const MAX_COLUMNS: usize = 63;

pub fn sections(archive: &mut Archive) -> Result<Vec<Section>, Box<dyn Error>> {
    let levels = heading_levels(&part(archive, "word/styles.xml")?.unwrap_or_default())?;
    let body = match part(archive, BODIES[0])? {
        Some(body) => body,
        None => part(archive, BODIES[1])?.unwrap_or_default(),
    };
    let mut sections = paragraphs(&body, &levels)?;
    for (name, heading) in [("word/footnotes.xml", "Footnotes"), ("word/endnotes.xml", "Endnotes")] {
        let notes = paragraphs(&part(archive, name)?.unwrap_or_default(), &levels)?;
        sections.extend(notes.into_iter().map(|section| Section { heading: heading.to_owned(), ..section }));
    }
    Ok(sections)
}

/// The level that an `outlineLvl` element gives, counted from 1.
fn outline_level(element: &BytesStart) -> Option<usize> {
    attribute(element, "val").parse::<usize>().ok().filter(|level| *level < BODY_LEVEL).map(|level| level + 1)
}

/// The level of each heading style. Ids follow Word's language, but the names of built-in styles are always English.
fn heading_levels(styles: &str) -> Result<HashMap<String, usize>, quick_xml::Error> {
    let mut reader = Reader::from_str(styles);
    let mut levels = HashMap::new();
    let mut id = String::new();
    loop {
        let element = match reader.read_event()? {
            Event::Start(element) | Event::Empty(element) => element,
            Event::Eof => return Ok(levels),
            _ => continue,
        };
        let level = match element.local_name().as_ref() {
            "style" => {
                id = attribute(&element, "styleId");
                continue;
            }
            "name" => match attribute(&element, "val").to_lowercase().as_str() {
                "title" => Some(0),
                name => name.strip_prefix("heading ").and_then(|level| level.parse().ok()),
            },
            "outlineLvl" => outline_level(&element),
            _ => None,
        };
        levels.extend(level.map(|level| (id.clone(), level)));
    }
}

pub fn paragraphs(xml: &str, levels: &HashMap<String, usize>) -> Result<Vec<Section>, quick_xml::Error> {
    let mut reader = Reader::from_str(xml);
    reader.config_mut().expand_empty_elements = true;
    let mut outline = Outline::default();
    let mut line = String::new();
    let mut level = None;
    let mut in_text = false;
    let mut open_rows = 0_usize;
    let mut cell_columns = 1;
    let columns = |element: &BytesStart| attribute(element, "val").parse().unwrap_or(1).min(MAX_COLUMNS);
    loop {
        match reader.read_event()? {
            Event::Start(element) => match element.local_name().as_ref() {
                "t" => in_text = true,
                "tab" | "ptab" => line.push('\t'),
                "br" | "cr" => line.push('\n'),
                "noBreakHyphen" => line.push('-'),
                "tr" => open_rows += 1,
                // A merged cell, or a row that starts late, must not shift the values after it.
                "gridSpan" => cell_columns = columns(&element),
                "gridBefore" => line.push_str(&"| ".repeat(columns(&element))),
                "fld" if attribute(&element, "type") == "slidenum" => {
                    reader.read_to_end(element.name())?;
                }
                "pStyle" => level = levels.get(&attribute(&element, "val")).copied(),
                "outlineLvl" => level = outline_level(&element),
                // Tab stops, earlier versions, and the second copy of a text box.
                "tabs" | "tabLst" | "del" | "moveFrom" | "pPrChange" | "Fallback" => {
                    reader.read_to_end(element.name())?;
                }
                _ => {}
            },
            Event::Text(text) if in_text => line.push_str(&text),
            Event::GeneralRef(name) if in_text => line.push_str(&unescape(&format!("&{};", &*name))?),
            Event::End(element) => match element.local_name().as_ref() {
                "t" => in_text = false,
                "p" if open_rows > 0 => line.push(' '),
                "p" => match (level.take(), std::mem::take(&mut line)) {
                    (Some(level), title) => outline.heading(level, &title),
                    (None, text) => outline.lines(&text),
                },
                "tc" => {
                    line.push_str(&"| ".repeat(cell_columns));
                    cell_columns = 1;
                }
                "tr" => {
                    (open_rows, level) = (open_rows.saturating_sub(1), None);
                    outline.lines(&format!("| {}", std::mem::take(&mut line)));
                }
                _ => {}
            },
            Event::Eof => return Ok(outline.finish()),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_chinese_word_s_headings_and_accepts_changes() {
        let styles = r#"<w:styles><w:style w:styleId="1"><w:name w:val="heading 1"/></w:style></w:styles>"#;
        let body = r#"<w:body>
            <w:p><w:pPr><w:pStyle w:val="1"/></w:pPr><w:r><w:t>报</w:t></w:r><w:r><w:t>销</w:t></w:r></w:p>
            <w:p><w:pPr><w:tabs><w:tab w:pos="1"/></w:tabs></w:pPr><w:r><w:t>R&amp;D: </w:t></w:r>
                <w:del><w:r><w:delText>30</w:delText></w:r></w:del><w:ins><w:r><w:t>&#52;5</w:t></w:r></w:ins></w:p>
            <w:tbl><w:tr><w:tc><w:p><w:r><w:t>a</w:t></w:r></w:p></w:tc><w:tc><w:p/></w:tc></w:tr></w:tbl>
        </w:body>"#;
        let sections = paragraphs(body, &heading_levels(styles).unwrap()).unwrap();
        let text = "报销\nR&D: 45\n| a |  |".to_owned();
        assert_eq!(sections, [Section { heading: "报销".to_owned(), text, ..Section::default() }]);
    }
}
