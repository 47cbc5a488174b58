//! Small PDFs, whose pages can trip the parser.

use pdf_extract::{Document, Object, Stream, dictionary};

/// A page that uses a font that is not there, on which the parser panics.
pub const PANICS: &str = "BT /Missing 12 Tf (x) Tj ET";
/// A page that draws itself, on which the parser overflows its stack.
pub const RECURSES: &str = "/Itself Do";

pub fn saying(text: &str) -> String {
    format!("BT /Font 12 Tf 72 700 Td ({text}) Tj ET")
}

pub fn pdf(contents: &[&str]) -> Vec<u8> {
    let mut pdf = Document::with_version("1.5");
    let root = pdf.new_object_id();
    let font = pdf.add_object(dictionary! {"Type" => "Font", "Subtype" => "Type1", "BaseFont" => "Helvetica"});
    let mut pages: Vec<Object> = Vec::new();
    for content in contents {
        let content = pdf.add_object(Stream::new(dictionary! {}, content.as_bytes().to_vec()));
        let resources =
            dictionary! {"Font" => dictionary! {"Font" => font}, "XObject" => dictionary! {"Itself" => content}};
        let size: Vec<Object> = [0, 0, 595, 842].map(Object::from).into();
        let page = dictionary! {"Type" => "Page", "Parent" => root, "Contents" => content, "Resources" => resources, "MediaBox" => size};
        pages.push(pdf.add_object(page).into());
    }
    pdf.set_object(root, dictionary! {"Type" => "Pages", "Count" => pages.len() as i64, "Kids" => pages});
    let catalog = pdf.add_object(dictionary! {"Type" => "Catalog", "Pages" => root});
    pdf.trailer.set("Root", catalog);
    let mut file = Vec::new();
    pdf.save_to(&mut file).unwrap();
    file
}
