//! A session's files, and the blobs that sessions share.

use std::collections::HashSet;

use bytes::Bytes;

use super::{
    Error, Limits, NewFile, Result, RunKey, SessionKey, Store,
    sessions::{Locked, ROW_BYTES},
    sql::{Sql, args},
};
use crate::base::Artifact;

const CHUNK_BYTES: usize = 1 << 20;

/// Saves files in a locked session. Returns them, with the bytes to charge.
pub async fn save(
    sql: &Sql,
    session: &Locked,
    files: Vec<NewFile>,
    attached_to: Option<RunKey>,
    limits: &Limits,
) -> Result<(Vec<Artifact>, i64)> {
    let (mut saved, mut bytes) = (Vec::new(), 0);
    if files.is_empty() {
        return Ok((saved, bytes));
    }
    let mut names = sql.all("SELECT name FROM files WHERE session = $1", args![session.key]).await?;
    if names.len() + files.len() > limits.session_files {
        return Err(Error::Full(format!(
            "a session holds at most {} files (HANDOFF_MAX_SESSION_FILES)",
            limits.session_files
        )));
    }
    let mut taken: HashSet<String> = names.iter_mut().map(|row| row.text().to_lowercase()).collect();
    for (number, NewFile { name, media_type, data }) in (names.len()..).zip(files) {
        let name = take_name(&name, &mut taken);
        sql.execute(
            "INSERT INTO files (session, number, name, media_type, size, attached_to) VALUES ($1, $2, $3, $4, $5, $6)",
            args![session.key, number, &name, &media_type, data.len(), attached_to.map(|run| run.0)],
        )
        .await?;
        for (part, chunk) in data.chunks(CHUNK_BYTES).enumerate() {
            let insert = "INSERT INTO chunks (session, file, part, data) VALUES ($1, $2, $3, $4)";
            sql.execute(insert, args![session.key, number, part, chunk]).await?;
        }
        bytes += ROW_BYTES + (media_type.len() + data.len()) as i64;
        saved.push(Artifact { name, media_type, size: data.len() as u64 });
    }
    Ok((saved, bytes))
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

/// Oldest first, each with the run that it was attached to.
pub async fn list(sql: &Sql, session: SessionKey) -> Result<Vec<(Artifact, Option<RunKey>)>> {
    let select = "SELECT name, media_type, size, attached_to FROM files WHERE session = $1 ORDER BY number";
    let rows = sql.all(select, args![session]).await?.into_iter().map(|mut row| {
        let artifact = Artifact { name: row.text(), media_type: row.text(), size: row.size() as u64 };
        (artifact, row.optional_int().map(RunKey))
    });
    Ok(rows.collect())
}

/// The lock keeps retention from removing the blob before its new use is committed.
async fn lock_blob(sql: &Sql, digest: &str) -> Result<bool> {
    Ok(sql.first("SELECT 1 FROM blobs WHERE digest = $1 FOR UPDATE", args![digest]).await?.is_some())
}

async fn use_blob(sql: &Sql, session: SessionKey, digest: &str) -> Result<()> {
    let insert = "INSERT INTO blob_uses (session, digest) VALUES ($1, $2) ON CONFLICT DO NOTHING";
    sql.execute(insert, args![session, digest]).await.map(drop)
}

impl Store {
    /// Saves a file. A name that is taken, in any case, gets a suffix: `chart.png`, then `chart-2.png`.
    pub async fn put_file(&self, session: SessionKey, file: NewFile) -> Result<Artifact> {
        let limits = self.shared.limits;
        self.write(move |sql| async move {
            let session = Locked::for_use(&sql, session, &limits).await?;
            let (mut saved, bytes) = save(&sql, &session, vec![file], None, &limits).await?;
            session.charge(&sql, bytes, &limits).await?;
            Ok(saved.remove(0))
        })
        .await
    }

    /// Oldest first.
    pub async fn files(&self, session: SessionKey) -> Result<Vec<Artifact>> {
        let files = self.read(move |sql| async move { list(&sql, session).await }).await?;
        Ok(files.into_iter().map(|(artifact, _)| artifact).collect())
    }

    /// One chunk of at most 1 MiB, counting from 0: empty past the end, and `None` if there is no such file.
    pub async fn file_chunk(&self, session: SessionKey, name: &str, index: u32) -> Result<Option<Bytes>> {
        let name = name.to_owned();
        self.read(move |sql| async move {
            // The join keeps a file that is being removed from looking like a shorter one.
            let select = "SELECT c.data FROM files f JOIN sessions s ON s.key = f.session
                LEFT JOIN chunks c ON c.session = f.session AND c.file = f.number AND c.part = $3
                WHERE f.session = $1 AND f.name = $2";
            Ok(sql.first(select, args![session, &name, index]).await?.map(|mut row| row.bytes()))
        })
        .await
    }

    /// Keeps the blob with this digest for as long as the session lasts. False if the store does not have it.
    pub async fn keep_blob(&self, session: SessionKey, digest: &str) -> Result<bool> {
        let (digest, limits) = (digest.to_owned(), self.shared.limits);
        self.write(move |sql| async move {
            Locked::for_use(&sql, session, &limits).await?;
            let found = lock_blob(&sql, &digest).await?;
            if found {
                use_blob(&sql, session, &digest).await?;
            }
            Ok(found)
        })
        .await
    }

    /// Saves a blob, and keeps it for the session. Only the session that brings it first is charged for it.
    pub async fn put_blob(&self, session: SessionKey, digest: &str, data: Bytes) -> Result<()> {
        let (digest, limits) = (digest.to_owned(), self.shared.limits);
        self.write(move |sql| async move {
            let locked = Locked::for_use(&sql, session, &limits).await?;
            let insert = "INSERT INTO blobs (digest, data) VALUES ($1, $2) ON CONFLICT DO NOTHING";
            let added = !lock_blob(&sql, &digest).await? && sql.execute(insert, args![&digest, &data]).await? > 0;
            use_blob(&sql, session, &digest).await?;
            locked.charge(&sql, if added { data.len() as i64 } else { 0 }, &limits).await
        })
        .await
    }

    pub async fn blob(&self, digest: &str) -> Result<Option<Bytes>> {
        let digest = digest.to_owned();
        self.read(move |sql| async move {
            Ok(sql.first("SELECT data FROM blobs WHERE digest = $1", args![&digest]).await?.map(|mut row| row.bytes()))
        })
        .await
    }
}
