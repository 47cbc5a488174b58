//! A lock for each session, which exists only while someone holds it or waits for it.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use crate::base::Tenant;

type Key = (Tenant, String);

#[derive(Default)]
pub struct SessionLocks(Mutex<HashMap<Key, Arc<tokio::sync::Mutex<()>>>>);

pub struct SessionGuard<'a> {
    locks: &'a SessionLocks,
    key: Key,
    held: Option<OwnedMutexGuard<()>>,
}

impl SessionLocks {
    pub async fn lock(&self, tenant: &Tenant, session_id: &str) -> SessionGuard<'_> {
        // Made first, so that it also tidies up after a wait that is dropped.
        let mut guard = SessionGuard { locks: self, key: (tenant.clone(), session_id.to_owned()), held: None };
        let lock = self.0.lock().entry(guard.key.clone()).or_default().clone();
        guard.held = Some(lock.lock_owned().await);
        guard
    }
}

impl Drop for SessionGuard<'_> {
    fn drop(&mut self) {
        self.held = None;
        let mut locks = self.locks.0.lock();
        if locks.get(&self.key).is_some_and(|lock| Arc::strong_count(lock) == 1) {
            locks.remove(&self.key);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, poll};

    use super::*;

    #[tokio::test]
    async fn a_session_waits_only_for_itself_and_leaves_nothing() {
        let (locks, tenant) = (SessionLocks::default(), Tenant::default());
        let first = locks.lock(&tenant, "a").await;
        assert!(locks.lock(&Tenant::new("other"), "a").now_or_never().is_some());
        assert!(locks.lock(&tenant, "a").now_or_never().is_none());
        let mut second = Box::pin(locks.lock(&tenant, "a"));
        assert!(poll!(&mut second).is_pending());
        drop(first);
        assert!(locks.lock(&tenant, "a").now_or_never().is_none(), "it is the second's turn");
        drop(second);
        assert!(locks.0.lock().is_empty());
    }
}
