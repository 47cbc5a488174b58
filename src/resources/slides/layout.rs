//! Fits a deck's text onto slides. Viewers do not shrink text on opening a file, so sizes are estimated here.

use super::{
    deck::{Deck, Kind, Point, Topic},
    text::{Style, literal, styled},
};

/// The room inside each placeholder of `parts/`, as width and height in points.
const COVER_TITLE: (f32, f32) = (780.0, 180.0);
const COVER_SUBTITLE: (f32, f32) = (780.0, 110.0);
const TITLE: (f32, f32) = (825.0, 72.0);
const BODY: (f32, f32) = (795.0, 355.0);
const BODY_SIZES: [u32; 4] = [24, 22, 20, 18];
const PARAGRAPH_GAP: f32 = 10.0;
const NO_BULLET: &str = r#"<a:pPr marL="0" indent="0"><a:buNone/></a:pPr>"#;

/// The fields are DrawingML paragraphs.
pub struct Slide {
    pub title: String,
    pub body: String,
    pub notes: String,
}

/// The title slide, then the others.
pub fn slides(deck: &Deck) -> Vec<Slide> {
    let cover = Slide {
        title: fitted(&deck.title, &[44, 36, 30, 24], COVER_TITLE),
        body: if deck.subtitle.is_empty() {
            String::new()
        } else {
            fitted(&deck.subtitle, &[22, 18, 14], COVER_SUBTITLE)
        },
        notes: String::new(),
    };
    std::iter::once(cover).chain(deck.topics.iter().flat_map(topic_slides)).collect()
}

fn topic_slides(topic: &Topic) -> Vec<Slide> {
    let lines: Vec<Line> = (!topic.summary.is_empty())
        .then_some(Line::Summary(&topic.summary))
        .into_iter()
        .chain(topic.points.iter().map(Line::Point))
        .collect();
    // The largest text that needs no more slides than the smallest.
    let fewest = BODY_SIZES.iter().map(|size| (*size, pages(&lines, *size))).min_by_key(|(_, pages)| pages.len());
    let (size, pages) = fewest.unwrap_or_default();
    let notes: String = topic.sources.iter().map(|source| paragraph("", &literal(source, Style::default()))).collect();
    let slide = |(index, page): (usize, &&[Line])| {
        let title = match pages.len() {
            1 => topic.title.clone(),
            count => format!("{} ({}/{count})", topic.title, index + 1),
        };
        let body = page.iter().map(|line| line.xml(size)).collect();
        Slide { title: fitted(&title, &[32, 28, 24, 18, 14], TITLE), body, notes: notes.clone() }
    };
    pages.iter().enumerate().map(slide).collect()
}

enum Line<'a> {
    Summary(&'a str),
    Point(&'a Point),
}

impl Line<'_> {
    fn height(&self, size: u32) -> f32 {
        match self {
            Self::Point(Point { text, kind: Kind::Code }) => height(text, size - 4, BODY.0 * 0.9),
            Self::Point(Point { text, kind: Kind::SubBullet }) => height(text, size - 2, BODY.0 - 30.0) + PARAGRAPH_GAP,
            Self::Point(Point { text, .. }) => height(text, size, BODY.0) + PARAGRAPH_GAP,
            Self::Summary(text) => height(text, size, BODY.0) + PARAGRAPH_GAP,
        }
    }

    fn xml(&self, size: u32) -> String {
        let style = Style { size, ..Style::default() };
        match self {
            Self::Summary(text) => paragraph(NO_BULLET, &styled(text, Style { accent: true, ..style })),
            Self::Point(Point { text, kind }) => match kind {
                Kind::Bullet => paragraph("", &styled(text, style)),
                Kind::SubBullet => paragraph(r#"<a:pPr lvl="1"/>"#, &styled(text, Style { size: size - 2, ..style })),
                Kind::Numbered => paragraph("<a:pPr><a:buNone/></a:pPr>", &styled(text, style)),
                Kind::Subheading => paragraph(NO_BULLET, &styled(text, Style { bold: true, ..style })),
                Kind::Code => paragraph(
                    r#"<a:pPr marL="0" indent="0"><a:spcBef><a:spcPts val="0"/></a:spcBef><a:buNone/></a:pPr>"#,
                    &literal(if text.is_empty() { " " } else { text }, Style { size: size - 4, code: true, ..style }),
                ),
            },
        }
    }
}

/// At least one page, even for no lines.
fn pages<'a>(lines: &'a [Line<'a>], size: u32) -> Vec<&'a [Line<'a>]> {
    let mut pages = Vec::new();
    let (mut start, mut used) = (0, 0.0);
    for (index, line) in lines.iter().enumerate() {
        let needed = line.height(size);
        if used + needed > BODY.1 && index > start {
            pages.push(&lines[start..index]);
            (start, used) = (index, 0.0);
        }
        used += needed;
    }
    pages.push(&lines[start..]);
    pages
}

/// A paragraph in the first of `sizes` that fits, or else the last.
fn fitted(text: &str, sizes: &[u32], (width, room): (f32, f32)) -> String {
    let size = sizes.iter().find(|size| height(text, **size, width) <= room).or(sizes.last());
    paragraph("", &styled(text, Style { size: size.copied().unwrap_or_default(), ..Style::default() }))
}

fn height(text: &str, size: u32, width: f32) -> f32 {
    let ems = |c: char| match c {
        '\u{2e80}'.. => 1.05,
        _ if c.is_uppercase() => 0.72,
        _ => 0.53,
    };
    let line_count = (text.chars().map(ems).sum::<f32>() * size as f32 / width).ceil().max(1.0);
    line_count * size as f32 * 1.2
}

fn paragraph(properties: &str, runs: &str) -> String {
    format!("<a:p>{properties}{runs}</a:p>")
}
