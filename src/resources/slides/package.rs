//! Writes slides as an Office Open XML package.

use std::io::{Cursor, Write};

use zip::{ZipWriter, result::ZipResult, write::SimpleFileOptions};

use super::{layout::Slide, text::escape};

const DECLARATION: &str = r#"<?xml version="1.0" encoding="UTF-8" standalone="yes"?>"#;
const SCHEMAS: &str = "http://schemas.openxmlformats.org";
const OFFICE: &str = "application/vnd.openxmlformats-officedocument";
const SHAPE_TREE: &str = r#"<p:nvGrpSpPr><p:cNvPr id="1" name=""/><p:cNvGrpSpPr/><p:nvPr/></p:nvGrpSpPr><p:grpSpPr/>"#;
const MASTER: &str = "ppt/slideMasters/slideMaster1.xml";
const NOTES_MASTER: &str = "ppt/notesMasters/notesMaster1.xml";
const COVER_LAYOUT: &str = "ppt/slideLayouts/slideLayout1.xml";
const CONTENT_LAYOUT: &str = "ppt/slideLayouts/slideLayout2.xml";
const SLIDE_THEME: &str = "ppt/theme/theme1.xml";
const NOTES_THEME: &str = "ppt/theme/theme2.xml";

#[derive(Clone, Copy)]
pub struct Theme {
    pub name: &'static str,
    background: &'static str,
    text: &'static str,
    heading: &'static str,
    accent: &'static str,
}

/// The first is the default.
pub const THEMES: [Theme; 4] = [
    Theme { name: "blue", background: "FFFFFF", text: "1F2937", heading: "12306B", accent: "2563EB" },
    Theme { name: "dark", background: "111827", text: "E5E7EB", heading: "FFFFFF", accent: "38BDF8" },
    Theme { name: "warm", background: "FFFAF3", text: "3B2F2A", heading: "7C2D12", accent: "C2410C" },
    Theme { name: "green", background: "F7FCF9", text: "1F2D27", heading: "14532D", accent: "15803D" },
];

/// A relationship's type, and the part that it leads to. The nth has the id `rIdN`.
type Link<'a> = (&'a str, &'a str);

struct Package {
    zip: ZipWriter<Cursor<Vec<u8>>>,
    content_types: String,
}

/// The first slide is the title slide.
pub fn write(title: &str, slides: &[Slide], theme: Theme) -> ZipResult<Vec<u8>> {
    let mut package = Package { zip: ZipWriter::new(Cursor::default()), content_types: String::new() };
    let paths: Vec<String> = (1..=slides.len()).map(|number| format!("ppt/slides/slide{number}.xml")).collect();
    package.presentation(&paths)?;
    package.masters(theme)?;
    for (index, (slide, path)) in slides.iter().zip(&paths).enumerate() {
        package.slide(index + 1, path, slide)?;
    }
    package.finish(title)
}

impl Package {
    fn presentation(&mut self, slides: &[String]) -> ZipResult<()> {
        let mut links = vec![
            ("slideMaster", MASTER),
            ("notesMaster", NOTES_MASTER),
            ("theme", SLIDE_THEME),
            ("presProps", "ppt/presProps.xml"),
        ];
        let mut ids = String::new();
        for path in slides {
            links.push(("slide", path));
            ids += &format!(r#"<p:sldId id="{}" r:id="rId{}"/>"#, 256 + links.len(), links.len());
        }
        let content = include_str!("parts/presentation.xml").replace("{slides}", &ids);
        self.part("ppt/presentation.xml", "presentation.main", "presentation", &content, &links)?;
        self.part("ppt/presProps.xml", "presProps", "presentationPr", "", &[])
    }

    fn masters(&mut self, theme: Theme) -> ZipResult<()> {
        let links = [("slideLayout", COVER_LAYOUT), ("slideLayout", CONTENT_LAYOUT), ("theme", SLIDE_THEME)];
        self.part(MASTER, "slideMaster", "sldMaster", include_str!("parts/master.xml"), &links)?;
        let links = [("slideMaster", MASTER)];
        let cover = r#"sldLayout type="title" showMasterSp="0""#;
        self.part(COVER_LAYOUT, "slideLayout", cover, include_str!("parts/cover.xml"), &links)?;
        let content = format!(r#"<p:cSld name="Title and Content">{}</p:cSld>"#, content_shapes("<a:p/>", "<a:p/>", 0));
        self.part(CONTENT_LAYOUT, "slideLayout", r#"sldLayout type="obj""#, &content, &links)?;
        self.part(
            NOTES_MASTER,
            "notesMaster",
            "notesMaster",
            include_str!("parts/notes.xml"),
            &[("theme", NOTES_THEME)],
        )?;
        for (path, theme) in [(SLIDE_THEME, theme), (NOTES_THEME, THEMES[0])] {
            let xml = include_str!("parts/theme.xml")
                .replace("{background}", theme.background)
                .replace("{text}", theme.text)
                .replace("{heading}", theme.heading)
                .replace("{accent}", theme.accent);
            self.typed_file(path, &format!("{OFFICE}.theme+xml"), &xml)?;
        }
        Ok(())
    }

    fn slide(&mut self, number: usize, path: &str, slide: &Slide) -> ZipResult<()> {
        let (layout, shapes) = match number {
            1 => (COVER_LAYOUT, cover_shapes(&slide.title, &slide.body)),
            _ => (CONTENT_LAYOUT, content_shapes(&slide.title, &slide.body, number)),
        };
        let mut links = vec![("slideLayout", layout)];
        let notes_path = format!("ppt/notesSlides/notesSlide{number}.xml");
        if !slide.notes.is_empty() {
            links.push(("notesSlide", &notes_path));
            let picture = r#"<p:sp><p:nvSpPr><p:cNvPr id="2" name="Slide"/><p:cNvSpPr/><p:nvPr><p:ph type="sldImg"/></p:nvPr></p:nvSpPr><p:spPr/></p:sp>"#;
            let notes = placeholder(3, "Notes", r#"type="body" idx="1""#, &slide.notes);
            let content = format!("<p:cSld><p:spTree>{SHAPE_TREE}{picture}{notes}</p:spTree></p:cSld>");
            self.part(&notes_path, "notesSlide", "notes", &content, &[("notesMaster", NOTES_MASTER), ("slide", path)])?;
        }
        self.part(path, "slide", "sld", &format!("<p:cSld>{shapes}</p:cSld>"), &links)
    }

    fn finish(mut self, title: &str) -> ZipResult<Vec<u8>> {
        let properties = format!(
            r#"<cp:coreProperties xmlns:cp="{SCHEMAS}/package/2006/metadata/core-properties" xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:title>{}</dc:title></cp:coreProperties>"#,
            escape(title)
        );
        self.typed_file(
            "docProps/core.xml",
            "application/vnd.openxmlformats-package.core-properties+xml",
            &properties,
        )?;
        self.links(
            "",
            &[("officeDocument", "ppt/presentation.xml"), ("metadata/core-properties", "docProps/core.xml")],
        )?;
        let types = format!(
            r#"<Types xmlns="{SCHEMAS}/package/2006/content-types"><Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/><Default Extension="xml" ContentType="application/xml"/>{}</Types>"#,
            self.content_types
        );
        self.file("[Content_Types].xml", &types)?;
        Ok(self.zip.finish()?.into_inner())
    }

    /// `root` is the name of the part's root element, and any attributes.
    fn part(&mut self, path: &str, kind: &str, root: &str, content: &str, links: &[Link]) -> ZipResult<()> {
        let name = root.split(' ').next().unwrap_or(root);
        let xml = format!(
            r#"<p:{root} xmlns:a="{SCHEMAS}/drawingml/2006/main" xmlns:p="{SCHEMAS}/presentationml/2006/main" xmlns:r="{SCHEMAS}/officeDocument/2006/relationships">{content}</p:{name}>"#
        );
        self.typed_file(path, &format!("{OFFICE}.presentationml.{kind}+xml"), &xml)?;
        if links.is_empty() { Ok(()) } else { self.links(path, links) }
    }

    /// The package's own links have the empty `source`.
    fn links(&mut self, source: &str, links: &[Link]) -> ZipResult<()> {
        let (folder, name) = source.split_at(source.rfind('/').map_or(0, |slash| slash + 1));
        let mut xml = format!(r#"<Relationships xmlns="{SCHEMAS}/package/2006/relationships">"#);
        for (id, (kind, target)) in (1..).zip(links) {
            let family = if kind.starts_with("metadata") { "package" } else { "officeDocument" };
            // Not every reader follows absolute targets.
            let target = target.strip_prefix(folder).map_or_else(|| target.replacen("ppt", "..", 1), str::to_owned);
            xml += &format!(
                r#"<Relationship Id="rId{id}" Type="{SCHEMAS}/{family}/2006/relationships/{kind}" Target="{target}"/>"#
            );
        }
        self.file(&format!("{folder}_rels/{name}.rels"), &(xml + "</Relationships>"))
    }

    fn typed_file(&mut self, path: &str, content_type: &str, xml: &str) -> ZipResult<()> {
        self.content_types += &format!(r#"<Override PartName="/{path}" ContentType="{content_type}"/>"#);
        self.file(path, xml)
    }

    fn file(&mut self, path: &str, xml: &str) -> ZipResult<()> {
        self.zip.start_file(path, SimpleFileOptions::default())?;
        Ok(write!(self.zip, "{DECLARATION}\n{xml}")?)
    }
}

fn cover_shapes(title: &str, subtitle: &str) -> String {
    let title = placeholder(2, "Title", r#"type="ctrTitle""#, title);
    let subtitle = placeholder(3, "Subtitle", r#"type="subTitle" idx="1""#, subtitle);
    format!("<p:spTree>{SHAPE_TREE}{title}{subtitle}</p:spTree>")
}

fn content_shapes(title: &str, body: &str, number: usize) -> String {
    let title = placeholder(2, "Title", r#"type="title""#, title);
    let body = placeholder(3, "Content", r#"idx="1""#, body);
    let field = format!(
        r#"<a:p><a:fld id="{{7D1C3A52-4E0B-4F6A-9B1E-2C8F5A6D9E01}}" type="slidenum"><a:rPr/><a:t>{number}</a:t></a:fld></a:p>"#
    );
    let number = placeholder(4, "Slide number", r#"type="sldNum" idx="10""#, &field);
    format!("<p:spTree>{SHAPE_TREE}{title}{body}{number}</p:spTree>")
}

/// A shape whose place and look come from the layout. One with no text is left out, or editors would show a prompt.
fn placeholder(id: u32, name: &str, kind: &str, paragraphs: &str) -> String {
    if paragraphs.is_empty() {
        return String::new();
    }
    format!(
        r#"<p:sp><p:nvSpPr><p:cNvPr id="{id}" name="{name}"/><p:cNvSpPr><a:spLocks noGrp="1"/></p:cNvSpPr><p:nvPr><p:ph {kind}/></p:nvPr></p:nvSpPr><p:spPr/><p:txBody><a:bodyPr/><a:lstStyle/>{paragraphs}</p:txBody></p:sp>"#
    )
}
