//! Answers of remote services, shared by all who ask at once and kept for a short time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use moka::{policy::EvictionPolicy, sync::Cache};
use tokio::time::{Instant, timeout, timeout_at};

use crate::resources::source::too_slow;

/// How long a load may go on for later callers after its first has given up.
const LONGEST_LOAD: Duration = Duration::from_secs(60);

pub struct Recent<T> {
    loads: Cache<String, Load<T>>,
}

#[derive(Clone)]
struct Load<T> {
    answer: Shared<BoxFuture<'static, Result<T, String>>>,
    failed: Arc<AtomicBool>,
}

impl<T: Clone + Send + Sync + 'static> Recent<T> {
    pub fn new(lifetime: Duration, capacity: u64) -> Self {
        let builder = Cache::builder().eviction_policy(EvictionPolicy::lru());
        Self { loads: builder.max_capacity(capacity).time_to_live(lifetime).build() }
    }

    /// The kept answer, or else that of `load`, which outlives a missed deadline. A failure is not kept.
    pub async fn get(
        &self,
        key: &str,
        deadline: Instant,
        load: impl Future<Output = Result<T, String>> + Send + 'static,
    ) -> Result<T, String> {
        let start = || {
            let failed = Arc::new(AtomicBool::new(false));
            let flag = failed.clone();
            let answer = async move {
                let answer = timeout(LONGEST_LOAD, load).await.unwrap_or_else(|_| Err("no answer in time".to_owned()));
                flag.store(answer.is_err(), Ordering::Release);
                answer
            };
            let answer = answer.boxed().shared();
            tokio::spawn(answer.clone());
            Load { answer, failed }
        };
        let load = self.loads.entry_by_ref(key).or_insert_with_if(start, |load| load.failed.load(Ordering::Acquire));
        timeout_at(deadline, load.into_value().answer).await.unwrap_or_else(|_| Err(too_slow()))
    }
}
