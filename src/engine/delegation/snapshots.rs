//! Collections: what a main agent was shown. The store says which one is current, and a cache saves reading it.

use std::{sync::Arc, time::Duration};

use moka::{policy::EvictionPolicy, sync::Cache};

use crate::{
    base::{Refusal, RefusalKind, new_id, shorten, telemetry::METRICS},
    engine::context::SessionScope,
    engine::format::Snapshot,
    store::{self, SessionKey, Spent, Store},
};

pub enum Collection {
    Open(Arc<Snapshot>),
    Spent(Spent),
}

pub struct Snapshots {
    store: Store,
    lifetime: Duration,
    cache: Cache<String, Arc<Snapshot>>,
}

impl Snapshots {
    pub fn new(store: Store, lifetime: Duration, capacity: usize) -> Self {
        // The default policy may refuse a new entry, and the newest are the ones about to be used.
        let cache = Cache::builder().eviction_policy(EvictionPolicy::lru());
        // Large collections count as several, so that the capacity bounds memory too.
        let cache = cache.weigher(|_, snapshot: &Arc<Snapshot>| 1 + snapshot.resources.len() as u32 / 200);
        Self { store, lifetime, cache: cache.max_capacity(capacity as u64).time_to_live(lifetime).build() }
    }

    /// Makes this the session's collection, and gives its id.
    pub async fn put(&self, scope: &SessionScope, snapshot: Snapshot) -> store::Result<String> {
        let id = new_id("resources")[.."resources_".len() + 12].to_owned();
        self.store.put_collection(scope.session, &id, store::encode(&snapshot)?, self.lifetime, scope.durable).await?;
        self.cache.insert(cache_key(scope.session, &id), Arc::new(snapshot));
        METRICS.collections_cached.set(self.cache.entry_count() as i64);
        Ok(id)
    }

    /// A cached collection may have been replaced or spent. Spending it tells, and so does `spent`.
    pub async fn get(&self, session: SessionKey, id: &str) -> Result<Collection, Refusal> {
        let cached = self.cache.get(&cache_key(session, id));
        METRICS.collection_lookups.get_or_create(&[("result", if cached.is_some() { "hit" } else { "miss" })]).inc();
        if let Some(snapshot) = cached {
            return Ok(Collection::Open(snapshot));
        }
        if let Some(spent) = self.spent(session, id).await? {
            return Ok(Collection::Spent(spent));
        }
        let payload = self.store.collection_payload(session, id).await?.ok_or_else(|| unknown(id))?;
        Ok(Collection::Open(store::decode(&payload)?))
    }

    /// What the collection was spent on, if anything. It is refused unless it is the session's current one.
    pub async fn spent(&self, session: SessionKey, id: &str) -> Result<Option<Spent>, Refusal> {
        Ok(self.store.collection(session).await?.filter(|head| head.id == id).ok_or_else(|| unknown(id))?.spent)
    }

    pub fn forget(&self, session: SessionKey, id: &str) {
        self.cache.invalidate(&cache_key(session, id));
    }
}

fn cache_key(session: SessionKey, id: &str) -> String {
    format!("{session:?}{id}")
}

pub fn unknown(id: &str) -> Refusal {
    RefusalKind::NotFound.because(format!(
        "collection_id {:?} is not this session's current collection: it is unknown, replaced or expired; collect \
         resources again, or pass an empty id to work offline",
        shorten(id, 80)
    ))
}
