//! Skills on disk: reading one for the catalog, and packing a folder into a zip.

use std::{
    fs,
    io::{self, Cursor, Read},
    path::{Path, PathBuf},
    time::SystemTime,
};

use bytes::Bytes;
use walkdir::WalkDir;
use zip::{DateTime, ZipWriter, write::SimpleFileOptions};

use super::{Limits, Manifest, Skill, manifest::MAX_MANIFEST_BYTES, manifest_rank, path::is_litter};
use crate::base::sha256_hex;

/// What changes when a file does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    size: u64,
    modified: Option<SystemTime>,
    /// Copying tools can restore the time above, but not this one.
    changed: (i64, i64),
    executable: bool,
}

impl Stamp {
    pub fn of(path: &Path) -> io::Result<Self> {
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        #[cfg(unix)]
        let (changed, executable) = {
            use std::os::unix::fs::MetadataExt;
            ((metadata.ctime(), metadata.ctime_nsec()), metadata.mode() & 0o100 != 0)
        };
        #[cfg(not(unix))]
        let (changed, executable) = ((0, 0), false);
        Ok(Self { size: metadata.len(), modified: metadata.modified().ok(), changed, executable })
    }
}

/// Whether a file or folder is no part of a skill: tools' own folders, files of secrets, and the hidden folders behind
/// a Kubernetes volume.
pub fn is_left_out(name: &str) -> bool {
    is_litter(name)
        || name.starts_with("..")
        || matches!(name, ".git" | ".venv" | "node_modules" | "__pycache__" | ".env" | ".env.local")
}

/// Reads the `SKILL.md` at `path`.
pub fn read_manifest(path: &Path) -> Result<Manifest, String> {
    let folder = path.parent().unwrap_or(path);
    if path.is_symlink() && !fs::canonicalize(folder).is_ok_and(|folder| is_inside(path, &folder)) {
        return Err("SKILL.md is a link to a file outside its folder; link the whole folder instead".to_owned());
    }
    let bytes = read_up_to(path, MAX_MANIFEST_BYTES).map_err(|error| format!("cannot read SKILL.md: {error}"))?;
    Manifest::parse(&bytes, &folder.file_name().unwrap_or_default().to_string_lossy())
}

/// Reads and checks the zipped skill at `path`.
pub fn read_archive(path: &Path, limits: Limits) -> Result<Skill, String> {
    let bytes = read_up_to(path, limits.archive_bytes).map_err(|error| format!("cannot read the archive: {error}"))?;
    Skill::admit(bytes.into(), &path.file_stem().unwrap_or_default().to_string_lossy(), limits)
}

/// At most one byte more than `limit`, which shows that the file is larger.
fn read_up_to(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn is_inside(link: &Path, folder: &Path) -> bool {
    fs::canonicalize(link).is_ok_and(|target| {
        let is_secret = target.file_name().is_some_and(|name| is_left_out(&name.to_string_lossy()));
        target.starts_with(folder) && !is_secret
    })
}

/// The files of a skill's folder as they are now.
pub(super) struct Snapshot {
    folder: PathBuf,
    files: Vec<(PathBuf, Stamp)>,
}

impl Snapshot {
    pub fn take(folder: &Path, limits: Limits) -> Result<Self, String> {
        let folder = fs::canonicalize(folder).map_err(|error| format!("cannot open the skill's folder: {error}"))?;
        let walk = WalkDir::new(&folder).follow_links(true).min_depth(1).sort_by_file_name().into_iter();
        let walk = walk.filter_entry(|entry| {
            !is_left_out(&entry.file_name().to_string_lossy())
                && (!entry.path_is_symlink() || is_inside(entry.path(), &folder))
        });
        let (mut files, mut total) = (Vec::new(), 0_u64);
        for (visited, entry) in walk.enumerate() {
            // Links can lead through the same folders in very many ways.
            if visited > limits.files.saturating_mul(16) {
                return Err(limits.too_many_files());
            }
            let path = match entry {
                Ok(entry) if entry.file_type().is_file() => entry.into_path(),
                Ok(_) => continue,
                Err(error) if error.path().is_some_and(Path::is_symlink) => continue,
                Err(error) => return Err(format!("cannot list the skill's files: {error}")),
            };
            let relative = path.strip_prefix(&folder).unwrap_or(&path).to_owned();
            let stamp = Stamp::of(&path).map_err(|error| format!("cannot read {}: {error}", relative.display()))?;
            total = total.saturating_add(stamp.size);
            files.push((relative, stamp));
            limits.admit(files.len(), total)?;
        }
        if !files.iter().any(|(path, _)| manifest_rank(&path.to_string_lossy()).is_some()) {
            return Err("the folder has no SKILL.md".to_owned());
        }
        Ok(Self { folder, files })
    }

    /// Equal for two snapshots if no file has changed.
    pub fn fingerprint(&self) -> String {
        sha256_hex(format!("{:?}", (&self.folder, &self.files)).as_bytes())
    }

    /// Equal files give an equal zip, so replicas and sessions share one stored copy.
    pub fn pack(&self) -> Result<Bytes, String> {
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        for (path, stamp) in &self.files {
            let options = SimpleFileOptions::default()
                .last_modified_time(DateTime::default())
                .compression_level(Some(1))
                .unix_permissions(if stamp.executable { 0o755 } else { 0o644 });
            let mut add = || -> io::Result<u64> {
                zip.start_file(path.to_string_lossy(), options)?;
                io::copy(&mut fs::File::open(self.folder.join(path))?.take(stamp.size), &mut zip)
            };
            add().map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        }
        Ok(zip.finish().map_err(|error| format!("cannot pack the skill: {error}"))?.into_inner().into())
    }
}
