//! The blobs that sessions share.

use bytes::Bytes;

use super::{
    Result, SessionKey, Store,
    sessions::Locked,
    sql::{Sql, args},
};

/// The lock keeps retention from removing the blob before its new use is committed.
async fn lock_blob(sql: &Sql, digest: &str) -> Result<bool> {
    sql.any("SELECT 1 FROM blobs WHERE digest = $1 FOR UPDATE", args![digest]).await
}

async fn use_blob(sql: &Sql, session: SessionKey, digest: &str) -> Result<()> {
    let insert = "INSERT INTO blob_uses (session, digest) VALUES ($1, $2) ON CONFLICT DO NOTHING";
    sql.execute(insert, args![session, digest]).await.map(drop)
}

impl Store {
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
        self.read(move |sql| async move { sql.first("SELECT data FROM blobs WHERE digest = $1", args![&digest]).await })
            .await
    }
}
