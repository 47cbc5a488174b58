//! One pass over the skill folders, which reads again only the files that have changed.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::json;

use super::{
    Limits, Stamp, is_left_out, manifest_rank, read_archive, read_manifest, safe_name,
    source::{NAME, PREFIX},
};
use crate::resources::source::{Listing, Resource, ResourceKind};

const MAX_DEPTH: usize = 16;
const MAX_FOLDERS: usize = 1_000_000;

pub struct Scanner {
    roots: Vec<PathBuf>,
    limits: Limits,
    /// By the path of each `SKILL.md` and zip that the last pass found.
    known: HashMap<PathBuf, (Stamp, Result<Entry, String>)>,
}

/// What the catalog needs of a skill. Its instructions are not kept.
#[derive(Clone)]
struct Entry {
    resource: Arc<Resource>,
    warnings: Vec<String>,
    named_as_folder: bool,
}

/// A `SKILL.md` or a zip.
struct Found {
    file: PathBuf,
    root: usize,
    /// The skill's folder or zip, from the root.
    place: String,
}

#[derive(Default)]
struct Walk {
    found: Vec<Found>,
    problems: Vec<(String, String)>,
    linked: HashSet<PathBuf>,
    folders: usize,
}

impl Scanner {
    pub fn new(roots: Vec<PathBuf>, limits: Limits) -> Self {
        Self { roots, limits, known: HashMap::new() }
    }

    pub fn scan(&mut self) -> Listing {
        let mut walk = Walk::default();
        for (index, root) in self.roots.iter().enumerate() {
            walk.visit(root, index, "", false);
        }
        let mut listing = Listing::new(NAME);
        for (place, problem) in &walk.problems {
            listing.note(place, problem);
        }

        let mut previous = std::mem::take(&mut self.known);
        let mut skills = Vec::with_capacity(walk.found.len());
        for found in &walk.found {
            match self.entry(&found.file, &mut previous) {
                Ok(entry) => skills.push((found, entry)),
                Err(reason) => listing.note(&found.place, &format!("skipped: {reason}")),
            }
        }
        // Of those with one name, the one in the earliest root, and then in a folder of that name, gets the plain ref.
        skills.sort_by_key(|(found, entry)| (found.root, !entry.named_as_folder));
        let mut taken = HashSet::with_capacity(skills.len());
        for (found, Entry { mut resource, mut warnings, .. }) in skills {
            if !taken.insert(resource.reference.clone()) {
                let (plain, place) = (&resource.reference, &found.place);
                let name = format!("{}@{place}", &plain[PREFIX.len()..]);
                let reference = format!("{PREFIX}{name}");
                if !taken.insert(reference.clone()) {
                    listing.note(place, &format!("skipped: skills in earlier folders are {plain} and {reference}"));
                    continue;
                }
                warnings.insert(0, format!("another skill is {plain}"));
                let renamed = Resource::new(ResourceKind::Skill, reference, &name, &resource.description);
                resource =
                    shared(renamed.with_version(resource.version.clone()).with_locator(resource.locator.clone()));
            }
            if !warnings.is_empty() {
                listing.note(&found.place, &format!("loaded as {}, but {}", resource.reference, warnings.join("; ")));
            }
            listing.resources.push(resource);
        }
        listing
    }

    fn entry(
        &mut self,
        file: &Path,
        previous: &mut HashMap<PathBuf, (Stamp, Result<Entry, String>)>,
    ) -> Result<Entry, String> {
        let stamp = Stamp::of(file).map_err(|error| format!("cannot read it: {error}"))?;
        let entry = match previous.remove(file) {
            Some((old, entry)) if old == stamp => entry,
            _ => read(file, self.limits),
        };
        self.known.insert(file.to_owned(), (stamp, entry.clone()));
        entry
    }
}

fn read(file: &Path, limits: Limits) -> Result<Entry, String> {
    let (location, mut manifest) = match file.parent().filter(|_| !is_archive(file)) {
        Some(folder) => (folder, read_manifest(file)?),
        None => (file, read_archive(file, limits)?.manifest),
    };
    let folder = location.file_name().unwrap_or_default().to_string_lossy();
    let named_as_folder = manifest.name == folder;
    if !named_as_folder && location != file {
        manifest.warnings.push("its name differs from its folder's".to_owned());
    }
    let name = [&manifest.name, &*folder].into_iter().map(safe_name).find(|name| !name.is_empty());
    let reference = format!("{PREFIX}{}", name.as_deref().unwrap_or("skill"));
    let resource = Resource::new(ResourceKind::Skill, reference, &manifest.name, &manifest.description)
        .with_version(manifest.version)
        .with_locator(json!(location.to_str().ok_or("its path is not UTF-8")?));
    Ok(Entry { resource: shared(resource), warnings: manifest.warnings, named_as_folder })
}

fn shared(mut resource: Resource) -> Arc<Resource> {
    resource.source = NAME.to_owned();
    // Done here, off the async threads, and not by the first search.
    resource.words();
    Arc::new(resource)
}

fn is_archive(file: &Path) -> bool {
    file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("zip") || ending.eq_ignore_ascii_case("skill"))
}

impl Walk {
    /// Inside a skill, zips are its own files and links are not followed; a nested `SKILL.md` is one more skill.
    fn visit(&mut self, folder: &Path, root: usize, place: &str, in_skill: bool) {
        let shown =
            || if place.is_empty() { folder.file_name().unwrap_or_default().to_string_lossy() } else { place.into() };
        self.folders += 1;
        let entries = match fs::read_dir(folder) {
            _ if self.folders > MAX_FOLDERS + 1 => return,
            _ if self.folders > MAX_FOLDERS => Err(format!("there are more than {MAX_FOLDERS} folders")),
            _ if place.matches('/').count() >= MAX_DEPTH => Err(format!("it is over {MAX_DEPTH} folders deep")),
            entries => entries.map_err(|error| format!("cannot list it: {error}")),
        };
        let entries = match entries {
            Ok(entries) => entries.flatten(),
            Err(reason) => return self.problems.push((shown().into_owned(), format!("skipped: {reason}"))),
        };
        let mut entries: Vec<(String, fs::DirEntry)> =
            entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry)).collect();
        entries.retain(|(name, _)| !is_left_out(name));
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));

        let manifest = entries.iter().filter_map(|(name, entry)| Some((manifest_rank(name)?, entry)));
        let manifest = manifest.min_by_key(|(rank, _)| *rank).map(|(_, entry)| entry.path());
        let in_skill = in_skill || manifest.is_some();
        self.found.extend(manifest.map(|file| Found { file, root, place: shown().into_owned() }));
        for (name, entry) in entries {
            let Ok(kind) = entry.file_type() else { continue };
            if in_skill && !kind.is_dir() {
                continue;
            }
            let (path, place) = (entry.path(), if place.is_empty() { name } else { format!("{place}/{name}") });
            if kind.is_dir() || kind.is_symlink() && self.is_new_linked_folder(&path) {
                self.visit(&path, root, &place, in_skill);
            } else if is_archive(&path) {
                self.found.push(Found { file: path, root, place });
            } else if kind.is_symlink() && !path.exists() {
                self.problems.push((place, "skipped: it is a link that leads nowhere".to_owned()));
            } else if is_misnamed(&path) {
                self.problems.push((place, "skipped: rename it to SKILL.md".to_owned()));
            }
        }
    }

    /// A link to a folder above it, or to one that another link led to, would only repeat skills.
    fn is_new_linked_folder(&mut self, link: &Path) -> bool {
        let (Ok(target), Some(Ok(parent))) = (fs::canonicalize(link), link.parent().map(fs::canonicalize)) else {
            return false;
        };
        target.is_dir() && !parent.starts_with(&target) && self.linked.insert(target)
    }
}

/// What Notepad and hidden file endings make of `SKILL.md`.
fn is_misnamed(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default();
    ["SKILL.md.txt", "SKILL.md.md", "SKILL.txt"].iter().any(|wrong| name.eq_ignore_ascii_case(wrong))
}
