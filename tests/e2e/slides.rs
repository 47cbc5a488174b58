//! `ppt_generate`.

use std::{
    collections::BTreeMap,
    io::{Cursor, read_to_string},
};

use quick_xml::{Reader, escape::unescape, events::Event};
use serde_json::json;
use url::Url;

use crate::support::{Server, probe::Probe};

const TOOL: &str = "veadk_tool:ppt_generate";

/// The package's parts, having checked that each is well formed and that every part they name exists.
fn unpack(file: Vec<u8>) -> BTreeMap<String, String> {
    let mut archive = zip::ZipArchive::new(Cursor::new(file)).unwrap();
    let mut parts = BTreeMap::new();
    for index in 0..archive.len() {
        let entry = archive.by_index(index).unwrap();
        let name = String::from_utf8(entry.name_raw().to_vec()).unwrap();
        parts.insert(format!("/{name}"), read_to_string(entry).unwrap());
    }
    for (name, xml) in &parts {
        let source = Url::parse(&format!("package://deck{}", name.replace("_rels/", ""))).unwrap();
        let mut reader = Reader::from_str(xml);
        while let event = reader.read_event().unwrap()
            && event != Event::Eof
        {
            let Event::Empty(element) = event else { continue };
            for target in ["Target", "PartName"].iter().filter_map(|key| element.try_get_attribute(key).unwrap()) {
                assert!(parts.contains_key(source.join(&target.value).unwrap().path()), "{name}: {target:?}");
            }
        }
        let has_type = parts["/[Content_Types].xml"].contains(&format!("\"{name}\""));
        assert!(has_type || name.ends_with(".rels") || name == "/[Content_Types].xml", "{name}");
    }
    parts
}

fn paragraphs(xml: &str) -> Vec<String> {
    let text = |paragraph: &str| -> String {
        paragraph.split("<a:t>").skip(1).map(|run| unescape(run.split("</a:t>").next().unwrap()).unwrap()).collect()
    };
    xml.split("<a:p>").skip(1).map(text).collect()
}

#[tokio::test]
async fn makes_a_presentation_that_holds_all_the_text() {
    let probe = Probe::start(Server::setup()).await;
    let many: Vec<String> = (1..=15).map(|number| format!("Point {number}")).collect();
    let markdown = format!("## R&D <2027>\nIn **short**\n- 第一点\nSources: a | b\n## Long\n- {}", many.join("\n- "));
    let arguments = json!({"title": "Plan\u{8}", "subtitle": "Q1", "deck_markdown": markdown, "theme": "dark", "filename": "a/plan"});
    let result = probe.call(TOOL, arguments).await;
    assert_eq!(result, json!({"status": "created", "filename": "a_plan.pptx", "slide_count": 4}));

    let parts = unpack(probe.file("a_plan.pptx").await);
    let slide = |number: usize| paragraphs(&parts[&format!("/ppt/slides/slide{number}.xml")]);
    assert_eq!(slide(1), ["Plan", "Q1"]);
    assert_eq!(slide(2), ["R&D <2027>", "In short", "第一点", "2"]);
    assert_eq!(paragraphs(&parts["/ppt/notesSlides/notesSlide2.xml"]), ["a", "b"]);
    assert_eq!([&slide(3)[0], &slide(4)[0]], ["Long (1/2)", "Long (2/2)"]);
    assert_eq!(
        [slide(3), slide(4)].concat().into_iter().filter(|text| text.starts_with("Point")).collect::<Vec<_>>(),
        many
    );
    assert!(parts["/ppt/theme/theme1.xml"].contains(r#"<a:lt1><a:srgbClr val="111827"/>"#));
}

#[tokio::test]
async fn a_deck_that_cannot_be_made_says_why() {
    let probe = Probe::start(Server::setup()).await;
    for (title, markdown, cause) in [
        (" ", "## A".to_owned(), "title is empty"),
        ("T", "# Only a title".to_owned(), "`## Title`"),
        ("T", "## A\n".repeat(101), "the limit is 100"),
        ("T", format!("## A\n- {}", "x".repeat(600)), "line 2 of deck_markdown is over 500"),
    ] {
        let message = probe.error(TOOL, json!({"title": title, "deck_markdown": markdown})).await;
        assert!(message.contains(cause), "{message}");
    }
}
