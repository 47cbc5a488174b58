//! Damaged manifests and archives are read or refused, and never panic or break a limit.

use std::io::{Cursor, Write};

use fastrand::Rng;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use super::*;

const MANIFEST: &str = "---\nname: notes\ndescription: >\n  Writes 周报: weekly.\nmetadata: &m {version: \"1\"}\n\
                        allowed-tools:\n- Read\n---\n# Notes\n\n---\nRead {baseDir}/forms.md.\n";
const PIECES: [&str; 16] =
    ["---\n", "\n", "\r", ": ", "：", "\"", "'", "[", "{", "*m", "&a ", "!!", "\t", "../", "\u{feff}", "\u{3000}"];

fn mutate(original: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..bytes.len());
        let end = (at + rng.usize(1..12)).min(bytes.len() - 1).max(at);
        match rng.u8(..6) {
            0 => drop(bytes.drain(at..end)),
            1 | 2 => drop(bytes.splice(at..at, PIECES[rng.usize(..PIECES.len())].bytes())),
            3 => bytes[at..end].fill(0xff),
            4 => bytes[at] ^= 1 << rng.u8(..8),
            _ => bytes[at] = rng.u8(..),
        }
    }
    bytes
}

#[test]
fn mutated_manifests_load_whole_or_give_a_reason() {
    let mut rng = Rng::with_seed(1);
    let (mut loaded, mut refused) = (0, 0);
    for _ in 0..crate::base::mutations(3000) {
        let bytes = mutate(MANIFEST.as_bytes(), &mut rng);
        match Manifest::parse(&bytes, "folder") {
            Ok(manifest) => {
                loaded += 1;
                for text in [&manifest.name, &manifest.description] {
                    assert!(!text.is_empty() && !text.contains(char::is_control), "{bytes:?}");
                }
            }
            Err(reason) => {
                refused += 1;
                assert!(reason.contains("SKILL.md"), "{reason}");
            }
        }
    }
    assert!(loaded > 500 && refused > 500, "{loaded} loaded, {refused} refused");
}

#[test]
fn mutated_archives_are_readable_within_the_limits_or_refused() {
    let limits = Limits { archive_bytes: 4096, unpacked_bytes: 4096, files: 4 };
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let stored = SimpleFileOptions::default().last_modified_time(zip::DateTime::default());
    let (deflated, stored) = (stored, stored.compression_method(CompressionMethod::Stored));
    for (path, content, options) in
        [("a/SKILL.md", MANIFEST, stored), ("a/forms.md", &"form ".repeat(600), deflated), ("a/b/c.py", "1", stored)]
    {
        zip.start_file(path, options).unwrap();
        zip.write_all(content.as_bytes()).unwrap();
    }
    let original = zip.finish().unwrap().into_inner();

    let mut rng = Rng::with_seed(2);
    let (mut loaded, mut refused) = (0, 0);
    for _ in 0..crate::base::mutations(3000) {
        let Ok(skill) = Skill::admit(mutate(&original, &mut rng).into(), "a", limits) else {
            refused += 1;
            continue;
        };
        loaded += 1;
        assert!(skill.paths().all(|path| !path.starts_with('/') && path.split('/').all(|part| part != "..")));
        assert!(skill.paths().map(|path| skill.read(path).unwrap().len()).sum::<usize>() <= 4096);
    }
    assert!(loaded > 50 && refused > 500, "{loaded} loaded, {refused} refused");
}
