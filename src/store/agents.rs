//! A session's collection, and the agents made from it.

use std::time::Duration;

use bytes::Bytes;

use super::{
    CollectionHead, Durable, Error, NewAgent, Registered, Result, SessionKey, Spent, Store,
    sessions::{Locked, ROW_BYTES},
    sql::{Sql, args},
};

async fn current_collection(sql: &Sql, session: SessionKey) -> Result<Option<CollectionHead>> {
    let select = "SELECT id, spent, spent_digest, spent_result FROM collections
        WHERE session = $1 AND expires > (SELECT now FROM clock)";
    let row: Option<(String, bool, String, Bytes)> = sql.first(select, args![session]).await?;
    let Some((id, is_spent, request_digest, result)) = row else { return Ok(None) };
    Ok(Some(CollectionHead { id, spent: is_spent.then_some(Spent { request_digest, result }) }))
}

impl Store {
    /// Replaces the session's collection.
    pub async fn put_collection(
        &self,
        session: SessionKey,
        id: &str,
        payload: Bytes,
        lifetime: Duration,
        durable: Durable,
    ) -> Result<()> {
        let (id, limits) = (id.to_owned(), self.shared.limits);
        self.write_as(durable, move |sql| async move {
            let locked = Locked::for_use(&sql, session, &limits).await?;
            let freed =
                sql.number("DELETE FROM collections WHERE session = $1 RETURNING bytes", args![session]).await?;
            sql.execute(
                "INSERT INTO collections (session, id, expires, bytes, spent, spent_digest, spent_result, payload)
                 VALUES ($1, $2, (SELECT now FROM clock) + $3, $4, 0, '', $5, $6)",
                args![session, &id, lifetime, payload.len(), &Bytes::new(), &payload],
            )
            .await?;
            locked.charge(&sql, payload.len() as i64 - freed, &limits).await
        })
        .await
    }

    /// The session's current collection, unless it has expired.
    pub async fn collection(&self, session: SessionKey) -> Result<Option<CollectionHead>> {
        self.read(move |sql| async move { current_collection(&sql, session).await }).await
    }

    pub async fn collection_payload(&self, session: SessionKey, id: &str) -> Result<Option<Bytes>> {
        let id = id.to_owned();
        self.read(move |sql| async move {
            let select =
                "SELECT payload FROM collections WHERE session = $1 AND id = $2 AND expires > (SELECT now FROM clock)";
            sql.first(select, args![session, &id]).await
        })
        .await
    }

    /// Adds or replaces agents and, in the same transaction, spends the collection with this id.
    pub async fn register(
        &self,
        session: SessionKey,
        spend: Option<(String, Spent)>,
        agents: Vec<NewAgent>,
        durable: Durable,
    ) -> Result<Registered> {
        let limits = self.shared.limits;
        self.write_as(durable, move |sql| async move {
            let locked = Locked::for_use(&sql, session, &limits).await?;
            let mut growth = 0;
            if let Some((id, Spent { request_digest, result })) = spend {
                match current_collection(&sql, session).await?.filter(|collection| collection.id == id) {
                    None => return Ok(Registered::CollectionGone),
                    Some(CollectionHead { spent: Some(spent), .. }) => return Ok(Registered::AlreadySpent(spent)),
                    Some(_) => growth += result.len() as i64,
                }
                sql.execute(
                    "UPDATE collections SET spent = 1, spent_digest = $2, spent_result = $3, bytes = bytes + $4
                     WHERE session = $1",
                    args![session, &request_digest, &result, growth],
                )
                .await?;
            }
            let mut added = false;
            for NewAgent { name, description, payload } in agents {
                let bytes = ROW_BYTES + (description.len() + payload.len()) as i64;
                let delete = "DELETE FROM agents WHERE session = $1 AND name = $2 RETURNING bytes";
                let freed = sql.number(delete, args![session, &name]).await?;
                sql.execute(
                    "INSERT INTO agents (session, name, bytes, description, payload) VALUES ($1, $2, $3, $4, $5)",
                    args![session, &name, bytes, &description, &payload],
                )
                .await?;
                added |= freed == 0;
                growth += bytes - freed;
            }
            let count = "SELECT COUNT(*) FROM agents WHERE session = $1";
            if added && sql.number(count, args![session]).await? > limits.session_agents as i64 {
                return Err(Error::Full(format!(
                    "a session holds at most {} agents (HANDOFF_MAX_SESSION_AGENTS); reuse a name or start a new session",
                    limits.session_agents
                )));
            }
            locked.charge(&sql, growth, &limits).await?;
            Ok(Registered::Done)
        })
        .await
    }

    pub async fn agent(&self, session: SessionKey, name: &str) -> Result<Option<Bytes>> {
        let name = name.to_owned();
        self.read(move |sql| async move {
            let select = "SELECT payload FROM agents WHERE session = $1 AND name = $2";
            sql.first(select, args![session, &name]).await
        })
        .await
    }

    /// The name and description of each agent, by name.
    pub async fn agents(&self, session: SessionKey) -> Result<Vec<(String, String)>> {
        self.read(move |sql| async move {
            let select = "SELECT name, description FROM agents WHERE session = $1 ORDER BY name";
            sql.all(select, args![session]).await
        })
        .await
    }
}
