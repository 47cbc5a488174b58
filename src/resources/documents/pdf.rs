//! Reads a PDF's text page by page, under the headings that its bookmarks name.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pdf_extract::{Document as Pdf, PlainTextOutput, decode_text_string, output_doc_page};

use super::{Document, outline::Outline};

pub fn read(content: &[u8]) -> Result<Document, String> {
    let mut pdf = Pdf::load_mem(content).map_err(|error| format!("it is not a readable PDF: {error}"))?;
    if pdf.is_encrypted() {
        pdf.decrypt("").map_err(|_| "the PDF needs a password")?;
    }
    let bookmarks = contained(|| pdf.get_toc().ok()).map(|toc| toc.toc).unwrap_or_default();
    let pages = pdf.get_pages();
    let mut outline = Outline::default();
    let mut unread = Vec::new();
    for &number in pages.keys() {
        let Some(text) = contained(|| page_text(&pdf, number)) else {
            unread.push(number);
            continue;
        };
        outline.page(number);
        let on_page = bookmarks.iter().filter(|bookmark| bookmark.page == number as usize);
        let on_page: Vec<_> = on_page.map(|bookmark| (bookmark.level, wording(&bookmark.title))).collect();
        for line in text.lines() {
            let wording = wording(line);
            match on_page.iter().find(|(_, title)| !title.is_empty() && *title == wording) {
                Some((level, _)) => outline.heading(*level, line),
                None => outline.lines(line.trim()),
            }
        }
    }
    let sections = outline.finish();
    let warning = unread.first().map(|first| {
        let cause = "they are malformed or use an unsupported font encoding";
        format!("{} of {} pages could not be read, from page {first}: {cause}", unread.len(), pages.len())
    });
    if sections.is_empty() {
        return Err(warning.unwrap_or_else(|| "the PDF has no text; a scan needs OCR first".to_owned()));
    }
    Ok(Document { title: title(&pdf), sections, warning, redirect: None })
}

/// The parser panics on what it does not support.
fn contained<T>(step: impl FnOnce() -> Option<T>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(step)).ok().flatten()
}

fn page_text(pdf: &Pdf, number: u32) -> Option<String> {
    let mut text = String::new();
    output_doc_page(pdf, &mut PlainTextOutput::new(&mut text), number).ok()?;
    Some(text)
}

/// What a bookmark shares with its heading, which may be numbered and spaced differently.
fn wording(line: &str) -> String {
    line.chars().skip_while(|c| !c.is_alphabetic()).filter(|c| c.is_alphanumeric()).collect::<String>().to_lowercase()
}

fn title(pdf: &Pdf) -> Option<String> {
    let info = pdf.trailer.get_deref(b"Info", pdf).ok()?.as_dict().ok()?;
    decode_text_string(info.get_deref(b"Title", pdf).ok()?).ok().filter(|title| !title.trim().is_empty())
}
