//! Paths inside a skill.

/// A relative path with `/` between its parts and no `.` or `..`. `None` if it is absolute or leaves the folder.
pub fn normalize(path: &str) -> Option<String> {
    let has_drive = |part: &str| matches!(part.as_bytes(), [letter, b':', ..] if letter.is_ascii_alphabetic());
    if path.starts_with(['/', '\\']) || path.contains('\0') {
        return None;
    }
    let mut parts = Vec::new();
    for part in path.split(['/', '\\']) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            _ if parts.is_empty() && has_drive(part) => return None,
            _ => parts.push(part),
        }
    }
    Some(parts.join("/"))
}

/// Whether a file or folder is one that macOS or Windows adds by itself.
pub fn is_litter(name: &str) -> bool {
    name.starts_with("._") || matches!(name, "__MACOSX" | ".DS_Store" | "Thumbs.db" | "desktop.ini")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_inside() {
        for path in ["a/b.md", "./a//b.md", "a\\b.md", "c/../a/b.md"] {
            assert_eq!(normalize(path).as_deref(), Some("a/b.md"));
        }
        for path in ["/a", "\\a", "..", "a/../../b", "a\\..\\..\\b", "C:\\a", "./c:a", "a\0"] {
            assert_eq!(normalize(path), None, "{path}");
        }
    }
}
