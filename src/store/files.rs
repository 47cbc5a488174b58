//! A session's files: a folder, and every version that each of its paths has had.

use std::collections::HashSet;

use bytes::{Bytes, BytesMut};

use super::{
    Error, Limits, NewFile, Result, RunKey, SessionKey, Store,
    long::{Owner, PART_BYTES, Staging, Stored},
    runs::latest_run,
    sessions::{Locked, ROW_BYTES},
    sql::{Access, FromRow, Row, Sql, args},
};
use crate::base::Artifact;

/// Results have a limit of their own, so that a long run leaves room for the user's files.
const MAX_RESULTS: usize = 10_000;

// The values of the column `kind`.
const FILE: i64 = 0;
const RESULT: i64 = 1;
const SUBFOLDER: i64 = 2;

/// The run that a change to the session `$1` is put down to.
macro_rules! this_run {
    () => {
        concat!("COALESCE((", latest_run!("$1"), "), 0)")
    };
}

/// Where a new file goes in the session's folder.
#[derive(Clone)]
pub enum Placement {
    /// At the top, under the unique name that it gets. It replaces nothing.
    Beside,
    /// At this path, as its latest version.
    At(String),
    /// As `Beside`, for a result that was too long for a prompt.
    Result,
}

/// What a run needs to know of the files before a node asks for them.
pub struct FilesAtStart {
    pub attachments: Vec<Artifact>,
    /// Of the files in the folder, oldest first.
    pub paths: Vec<String>,
    /// Whether the session has ever had a file.
    pub any: bool,
}

/// Each list is oldest first.
#[derive(Default)]
pub struct SessionFolder {
    /// The latest version of each path, but for results.
    pub files: Vec<Artifact>,
    pub results: Vec<Artifact>,
    /// What has been replaced or removed.
    pub past: Vec<Artifact>,
    /// Those that were empty at some time. The others follow from the files' paths.
    pub subfolders: Vec<String>,
}

/// A new file whose data, if it is long, has been written.
pub struct StagedFile {
    name: String,
    media_type: String,
    size: usize,
    data: Stored,
}

impl StagedFile {
    pub async fn new(NewFile { name, media_type, data }: NewFile, staging: &mut Staging<'_>) -> Result<Self> {
        Ok(Self { name, media_type, size: data.len(), data: staging.add(data).await? })
    }
}

/// Adds rows to a locked session.
struct Writer<'a> {
    sql: &'a Sql,
    session: SessionKey,
    limits: &'a Limits,
    /// The tool call that makes the changes, if one does.
    call_id: &'a str,
    /// In lower case.
    names: HashSet<String>,
    rows: usize,
    results: usize,
    /// The name, path and kind of what is in the folder now.
    current: Vec<(String, String, i64)>,
    /// What to charge.
    bytes: i64,
}

impl<'a> Writer<'a> {
    async fn new(sql: &'a Sql, session: SessionKey, call_id: &'a str, limits: &'a Limits) -> Result<Self> {
        let rows: Vec<(String, String, i64, bool)> =
            sql.all("SELECT name, path, kind, is_current FROM files WHERE session = $1", args![session]).await?;
        let (names, current) = Default::default();
        let mut writer = Self { sql, session, limits, call_id, names, rows: rows.len(), results: 0, current, bytes: 0 };
        for (name, path, kind, is_current) in rows {
            writer.names.insert(name.to_lowercase());
            writer.results += usize::from(kind == RESULT);
            if is_current {
                writer.current.push((name, path, kind));
            }
        }
        Ok(writer)
    }

    async fn add_file(
        &mut self,
        file: StagedFile,
        placement: Placement,
        attached_to: Option<RunKey>,
    ) -> Result<Artifact> {
        let StagedFile { name, media_type, size, data } = file;
        let name = take_name(&name, &mut self.names);
        let (path, kind) = match placement {
            Placement::Beside => (name.clone(), FILE),
            Placement::At(path) => (path, FILE),
            Placement::Result => (name.clone(), RESULT),
        };
        let number = self.make_room(&name, &path, kind).await?;
        let insert = concat!(
            "INSERT INTO files (session, number, name, media_type, size, attached_to, path, kind, added_by, long_data,
                added_in)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, ",
            this_run!(),
            ")"
        );
        let run = attached_to.map(|run| run.0);
        let values = args![self.session, number, &name, &media_type, size, run, &path, kind, self.call_id, data.long];
        self.sql.execute(insert, values).await?;
        data.keep(self.sql, Owner::Session(self.session)).await?;
        if !data.short.is_empty() {
            let insert = "INSERT INTO chunks (session, file, part, data) VALUES ($1, $2, 0, $3)";
            self.sql.execute(insert, args![self.session, number, &data.short]).await?;
        }
        self.bytes += (media_type.len() + size) as i64;
        Ok(Artifact { name, media_type, size: size as u64, path, is_result: kind == RESULT })
    }

    async fn add_subfolder(&mut self, path: &str) -> Result<()> {
        let name = subfolder_name(path);
        let number = self.make_room(&name, path, SUBFOLDER).await?;
        let upsert = concat!(
            "INSERT INTO files (session, number, name, media_type, size, path, kind, added_by, added_in)
            VALUES ($1, $2, $3, '', 0, $4, $5, $6, ",
            this_run!(),
            ") ON CONFLICT (session, name) DO UPDATE SET is_current = 1"
        );
        self.sql.execute(upsert, args![self.session, number, &name, path, SUBFOLDER, self.call_id]).await.map(drop)
    }

    /// Counts a new row, and retires what could not be in one folder with it. Returns its number.
    async fn make_room(&mut self, name: &str, path: &str, kind: i64) -> Result<usize> {
        if kind == RESULT && self.results >= MAX_RESULTS {
            return Err(Error::Full(format!("a session holds at most {MAX_RESULTS} long results")));
        }
        let most = self.limits.session_files;
        if kind != RESULT && self.rows - self.results >= most {
            return Err(Error::Full(format!("a session holds at most {most} files (HANDOFF_MAX_SESSION_FILES)")));
        }
        let is_inside = |inner: &str, outer: &str| inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with('/'));
        let in_the_way = self.current.extract_if(.., |(_, other, other_kind)| {
            other == path
                || (kind != SUBFOLDER && is_inside(other, path))
                || (*other_kind != SUBFOLDER && is_inside(path, other))
        });
        for (name, ..) in in_the_way.collect::<Vec<_>>() {
            retire(self.sql, self.session, &name, self.call_id).await?;
        }
        self.current.push((name.to_owned(), path.to_owned(), kind));
        self.results += usize::from(kind == RESULT);
        self.bytes += ROW_BYTES;
        self.rows += 1;
        Ok(self.rows - 1)
    }
}

/// No file's name has a slash.
fn subfolder_name(path: &str) -> String {
    format!("{path}/")
}

async fn retire(sql: &Sql, session: SessionKey, name: &str, call_id: &str) -> Result<()> {
    let update = concat!(
        "UPDATE files SET is_current = 0, retired_by = $3, retired_in = ",
        this_run!(),
        " WHERE session = $1 AND name = $2 AND is_current = 1"
    );
    sql.execute(update, args![session, name, call_id]).await.map(drop)
}

/// Names are compared without case, because a session's files may land in one folder on any system.
fn take_name(wanted: &str, taken: &mut HashSet<String>) -> String {
    let (stem, extension) = wanted.split_at(wanted.rfind('.').filter(|dot| *dot > 0).unwrap_or(wanted.len()));
    let (mut name, mut suffix) = (wanted.to_owned(), 1);
    while !taken.insert(name.to_lowercase()) {
        suffix += 1;
        name = format!("{stem}-{suffix}{extension}");
    }
    name
}

/// Saves a run's attachments in a locked session. Returns the bytes to charge.
pub async fn attach(sql: &Sql, session: &Locked, files: Vec<StagedFile>, run: RunKey, limits: &Limits) -> Result<i64> {
    if files.is_empty() {
        return Ok(0);
    }
    let mut writer = Writer::new(sql, session.key, "", limits).await?;
    let mut paths = HashSet::new();
    for file in files {
        // Two attachments of one message are two files, even if they have one name.
        let placement = if paths.contains(&file.name) { Placement::Beside } else { Placement::At(file.name.clone()) };
        paths.insert(writer.add_file(file, placement, Some(run)).await?.path);
    }
    Ok(writer.bytes)
}

pub async fn at_start(sql: &Sql, session: SessionKey, run: RunKey) -> Result<FilesAtStart> {
    let select = "SELECT name, media_type, size, path, kind, is_current, attached_to FROM files
        WHERE session = $1 AND (kind = $2 OR number = 0) ORDER BY number";
    let rows: Vec<(Artifact, bool, Option<RunKey>)> = sql.all(select, args![session, FILE]).await?;
    let mut files = FilesAtStart { attachments: Vec::new(), paths: Vec::new(), any: !rows.is_empty() };
    for (artifact, is_current, attached_to) in rows {
        if is_current && !artifact.is_result {
            files.paths.push(artifact.path.clone());
        }
        if attached_to == Some(run) {
            files.attachments.push(artifact);
        }
    }
    Ok(files)
}

/// From the columns `name, media_type, size, path, kind`.
impl FromRow for Artifact {
    fn read(row: &mut Row) -> Option<Self> {
        let (name, media_type, size, path, kind): (_, _, _, _, i64) = row.take()?;
        Some(Self { name, media_type, size, path, is_result: kind == RESULT })
    }
}

impl Store {
    /// Saves a file. A name that is taken, in any case, gets a suffix: `chart.png`, then `chart-2.png`.
    pub async fn put_file(
        &self,
        session: SessionKey,
        call_id: &str,
        file: NewFile,
        placement: Placement,
    ) -> Result<Artifact> {
        let (call_id, limits, mut staging) = (call_id.to_owned(), self.shared.limits, self.staging());
        let file = StagedFile::new(file, &mut staging).await?;
        self.shared
            .run(staging.access(Access::Write), move |sql| async move {
                let locked = Locked::for_use(&sql, session, &limits).await?;
                let mut writer = Writer::new(&sql, session, &call_id, &limits).await?;
                let artifact = writer.add_file(file, placement, None).await?;
                locked.charge(&sql, writer.bytes, &limits).await?;
                Ok(artifact)
            })
            .await
    }

    pub async fn put_subfolder(&self, session: SessionKey, call_id: &str, path: &str) -> Result<()> {
        let (call_id, path, limits) = (call_id.to_owned(), path.to_owned(), self.shared.limits);
        self.write(move |sql| async move {
            let locked = Locked::for_use(&sql, session, &limits).await?;
            let mut writer = Writer::new(&sql, session, &call_id, &limits).await?;
            writer.add_subfolder(&path).await?;
            locked.charge(&sql, writer.bytes, &limits).await
        })
        .await
    }

    /// Takes versions out of the folder, by their names, and subfolders by their paths. A later version of the same
    /// path stays, and so does every artifact.
    pub async fn remove_files(
        &self,
        session: SessionKey,
        call_id: &str,
        names: Vec<String>,
        subfolders: Vec<String>,
    ) -> Result<()> {
        let (call_id, limits) = (call_id.to_owned(), self.shared.limits);
        self.write(move |sql| async move {
            Locked::for_use(&sql, session, &limits).await?;
            for name in names.into_iter().chain(subfolders.iter().map(|path| subfolder_name(path))) {
                retire(&sql, session, &name, &call_id).await?;
            }
            Ok(())
        })
        .await
    }

    /// Every version, oldest first.
    pub async fn files(&self, session: SessionKey) -> Result<Vec<Artifact>> {
        self.read(move |sql| async move {
            let select =
                "SELECT name, media_type, size, path, kind FROM files WHERE session = $1 AND kind <> $2 ORDER BY number";
            sql.all(select, args![session, SUBFOLDER]).await
        })
        .await
    }

    pub async fn folder(&self, session: SessionKey) -> Result<SessionFolder> {
        self.read(move |sql| async move {
            let select = "SELECT kind, is_current, name, media_type, size, path, kind FROM files
                WHERE session = $1 ORDER BY number";
            let mut folder = SessionFolder::default();
            for (kind, is_current, artifact) in sql.all::<(i64, bool, Artifact)>(select, args![session]).await? {
                match (kind, is_current) {
                    (SUBFOLDER, true) => folder.subfolders.push(artifact.path),
                    (SUBFOLDER, false) => {}
                    (RESULT, true) => folder.results.push(artifact),
                    (_, true) => folder.files.push(artifact),
                    (_, false) => folder.past.push(artifact),
                }
            }
            Ok(folder)
        })
        .await
    }

    /// One chunk of at most 1 MiB, counting from 0: empty past the end, and `None` if there is no such file.
    pub async fn file_chunk(&self, session: SessionKey, name: &str, index: u32) -> Result<Option<Bytes>> {
        let name = name.to_owned();
        self.read(move |sql| async move {
            // The join keeps a file that is being removed from looking like a shorter one.
            let select = "SELECT COALESCE(c.data, p.data) FROM files f JOIN sessions s ON s.key = f.session
                LEFT JOIN chunks c ON c.session = f.session AND c.file = f.number AND c.part = $3
                LEFT JOIN long_parts p ON p.value = f.long_data AND p.part = $3
                WHERE f.session = $1 AND f.name = $2";
            Ok(sql.first::<Option<Bytes>>(select, args![session, &name, index]).await?.map(Option::unwrap_or_default))
        })
        .await
    }

    /// The whole of one version. `None` if there is no such file.
    pub async fn file_content(&self, session: SessionKey, name: &str) -> Result<Option<Bytes>> {
        let mut content = BytesMut::new();
        for index in 0.. {
            let Some(chunk) = self.file_chunk(session, name, index).await? else { return Ok(None) };
            content.extend_from_slice(&chunk);
            if chunk.len() < PART_BYTES {
                break;
            }
        }
        Ok(Some(content.freeze()))
    }
}

impl SessionFolder {
    /// The latest version of a path.
    pub fn at(&self, path: &str) -> Option<&Artifact> {
        self.files.iter().chain(&self.results).find(|file| file.path == path)
    }

    /// The version that has this name, whether or not it is still in the folder.
    pub fn named(&self, name: &str) -> Option<&Artifact> {
        self.files.iter().chain(&self.results).chain(&self.past).find(|file| file.name == name)
    }
}
