//! Turns a folder, a zip or a download into a checked skill, once however many ask.

use std::{path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use moka::{future::Cache, policy::EvictionPolicy};
use tokio::sync::Semaphore;

use super::{Limits, Skill, Stamp, blocking, disk::Disk, folder::Snapshot, read_archive};
use crate::base::{Variables, sha256_hex};

const MEMORY_BYTES: u64 = 256 << 20;
/// Also how long a download that has no version is trusted.
const MEMORY_TIME: Duration = Duration::from_secs(600);
const MAX_DOWNLOADS: usize = 8;

pub struct Settings {
    pub limits: Limits,
    disk: Option<Disk>,
}

impl Settings {
    pub fn read(variables: &Variables) -> Self {
        let named = variables.first(&["HANDOFF_SKILL_CACHE_DIR", "VEADK_SKILLS_CACHE_DIR"]).map(PathBuf::from);
        let folder = named.or_else(|| Some(dirs::cache_dir()?.join("handoff").join("skills")));
        let max_bytes = variables.bytes("HANDOFF_SKILL_CACHE_BYTES", 1 << 30);
        Self { limits: Limits::read(variables), disk: folder.map(|folder| Disk { folder, max_bytes }) }
    }
}

/// Where a skill's `SKILL.md` and other files are.
pub struct SkillFiles(Origin);

enum Origin {
    Path(PathBuf),
    Archive(Bytes),
    Download { key: String, immutable: bool, fetch: BoxFuture<'static, Result<Bytes, String>> },
}

impl SkillFiles {
    /// In a folder or a zip file on this machine.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(Origin::Path(path.into()))
    }

    /// In the bytes of a zip.
    pub fn zipped(archive: impl Into<Bytes>) -> Self {
        Self(Origin::Archive(archive.into()))
    }

    /// In a zip that `fetch` gets, unless it is cached. `identity` tells it from every other skill of every source.
    pub(crate) fn download(
        identity: &[&str],
        version: Option<&str>,
        fetch: impl Future<Output = Result<Bytes, String>> + Send + 'static,
    ) -> Self {
        let key = serde_json::json!([identity, version]).to_string();
        Self(Origin::Download { key, immutable: version.is_some(), fetch: fetch.boxed() })
    }
}

pub struct Library {
    settings: Settings,
    /// By digest, and by whatever else stands for the same content.
    memory: Cache<String, Arc<Skill>>,
    downloads: Semaphore,
}

impl Library {
    pub fn new(settings: Settings) -> Self {
        let memory = Cache::builder()
            .eviction_policy(EvictionPolicy::lru())
            .weigher(|_, skill: &Arc<Skill>| skill.weight().try_into().unwrap_or(u32::MAX))
            .max_capacity(MEMORY_BYTES)
            .time_to_live(MEMORY_TIME)
            .build();
        Self { settings, memory, downloads: Semaphore::new(MAX_DOWNLOADS) }
    }

    /// `name` stands in for a missing one.
    pub async fn load(&self, files: SkillFiles, name: &str) -> Result<Arc<Skill>, String> {
        let (name, limits) = (name.to_owned(), self.settings.limits);
        let skill = match files.0 {
            Origin::Path(path) => {
                let (key, read) = blocking(move || inspect(path, name, limits)).await?;
                self.once(key, blocking(read)).await?
            }
            Origin::Archive(archive) => blocking(move || Skill::admit(archive, &name, limits)).await?.into(),
            Origin::Download { key, immutable, fetch } => {
                let disk = self.settings.disk.clone().filter(|_| immutable);
                self.once(key.clone(), self.download(key, disk, name, fetch)).await?
            }
        };
        Ok(self.memory.get_with_by_ref(&skill.digest.clone(), async { skill }).await)
    }

    /// A skill that was loaded earlier, perhaps by another process. `stored` is awaited only if it is not in memory.
    pub async fn restore<E: From<String> + Clone + Send + Sync + 'static>(
        &self,
        digest: &str,
        name: &str,
        stored: impl Future<Output = Result<Bytes, E>>,
    ) -> Result<Arc<Skill>, E> {
        let open = async {
            let (archive, name) = (stored.await?, name.to_owned());
            let skill = blocking(move || Skill::open(archive, &name, Limits::NONE)).await?;
            if skill.digest == digest { Ok(skill) } else { Err("its stored copy is damaged".to_owned().into()) }
        };
        self.once(digest.to_owned(), open).await
    }

    async fn once<E: Clone + Send + Sync + 'static>(
        &self,
        key: String,
        load: impl Future<Output = Result<Skill, E>>,
    ) -> Result<Arc<Skill>, E> {
        self.memory.try_get_with(key, async { load.await.map(Arc::new) }).await.map_err(Arc::unwrap_or_clone)
    }

    async fn download(
        &self,
        key: String,
        disk: Option<Disk>,
        name: String,
        fetch: BoxFuture<'static, Result<Bytes, String>>,
    ) -> Result<Skill, String> {
        let limits = self.settings.limits;
        let (cache, cache_key) = (disk.clone(), key.clone());
        if let Some(archive) = blocking(move || Ok::<_, String>(cache.and_then(|disk| disk.get(&cache_key)))).await? {
            return blocking(move || Skill::admit(archive, &name, limits)).await;
        }
        let _permit = self.downloads.acquire().await;
        let archive = fetch.await?;
        blocking(move || {
            let skill = Skill::admit(archive, &name, limits)?;
            if let Some(disk) = disk
                && let Err(error) = disk.put(&key, &skill.digest, &skill.archive)
            {
                tracing::warn!(folder = %disk.folder.display(), %error, "cannot cache a skill (HANDOFF_SKILL_CACHE_DIR)");
            }
            Ok(skill)
        })
        .await
    }
}

type Reader = Box<dyn FnOnce() -> Result<Skill, String> + Send>;

/// A key that changes whenever the files at `path` do, and the way to read them.
fn inspect(path: PathBuf, name: String, limits: Limits) -> Result<(String, Reader), String> {
    if let Ok(stamp) = Stamp::of(&path) {
        let key = sha256_hex(format!("{:?}", (&path, stamp)).as_bytes());
        return Ok((key, Box::new(move || read_archive(&path, limits))));
    }
    let snapshot = Snapshot::take(&path, limits)?;
    Ok((snapshot.fingerprint(), Box::new(move || Skill::open(snapshot.pack()?, &name, limits))))
}
