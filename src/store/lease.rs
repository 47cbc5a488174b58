//! This process's lease, which covers all the runs that it holds. Renewing it is also the health check.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    Change, Fence, Result, Shared, Store,
    sql::{Access, args},
};

/// The least time between renewals, and so how often a failing store is tried.
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const RELEASES_PER_RENEWAL: usize = 500;

pub fn random_id() -> i64 {
    (uuid::Uuid::new_v4().as_u64_pair().1 >> 1).cast_signed()
}

/// A run to let go of as soon as the store answers. Our lease would otherwise keep everyone else from it.
#[derive(Clone, Copy)]
pub struct Abandoned {
    fence: Fence,
    /// Set if the transaction that took the run may not have committed, so that its epoch may be taken again.
    attempt: Option<i64>,
}

/// Travels with the transaction that takes a run, and comes back with its result. If the caller has gone by then, or
/// the commit's outcome is unknown, dropping it abandons the run, which nothing here would otherwise work on.
pub struct Hold {
    pub attempt: i64,
    fence: Option<Fence>,
    abandoned: Arc<Mutex<Vec<Abandoned>>>,
}

impl Hold {
    pub fn take(&mut self, fence: Fence) {
        self.fence = Some(fence);
    }

    pub fn delivered(mut self) {
        self.fence = None;
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if let Some(fence) = self.fence {
            self.abandoned.lock().push(Abandoned { fence, attempt: Some(self.attempt) });
        }
    }
}

impl Store {
    /// Lets go of a run without a last commit, as soon as the store answers. It does nothing if the fence is stale.
    pub fn abandon(&self, fence: Fence) {
        self.shared.abandoned.lock().push(Abandoned { fence, attempt: None });
        self.shared.renew_now.notify_one();
    }

    /// Changes when the lease is back after it may have expired. Any run may have been taken over meanwhile.
    pub fn lease_gaps(&self) -> watch::Receiver<()> {
        self.shared.lease_gaps.subscribe()
    }
}

impl Shared {
    pub(super) fn new_hold(&self) -> Hold {
        Hold { attempt: fastrand::i64(..), fence: None, abandoned: self.abandoned.clone() }
    }

    pub(super) async fn keep_lease(&self) {
        let period = self.limits.lease / 3;
        let pause = period.min(RETRY_PAUSE);
        // The wall clock, because the monotonic one stops while a machine sleeps.
        let mut renewed_at = SystemTime::now();
        loop {
            sleep(pause).await;
            if *self.health.borrow() && self.abandoned.lock().is_empty() {
                let _ = timeout(period - pause, self.renew_now.notified()).await;
            }
            let asked_at = SystemTime::now();
            let renewed = self.renew_lease(Access::PriorityWrite).await;
            if renewed.is_ok() {
                let gap = renewed_at.elapsed().unwrap_or(Duration::MAX);
                renewed_at = asked_at;
                if gap > self.limits.lease.mul_f32(0.9) {
                    self.lease_gaps.send_replace(());
                }
            }
            let was_healthy = *self.health.borrow();
            if was_healthy != renewed.is_ok() {
                self.health.send_replace(renewed.is_ok());
                match renewed {
                    Ok(()) => tracing::info!("the store works again"),
                    Err(error) => tracing::error!(%error, "the store has failed"),
                }
            }
        }
    }

    /// Renews this process's lease, ends the leases of processes known to be dead, and releases abandoned runs.
    pub(super) async fn renew_lease(&self, access: Access) -> Result<()> {
        let (process, lease, presence) = (self.process, self.limits.lease, self.database.presence());
        let abandoned: Vec<Abandoned> = self.abandoned.lock().iter().take(RELEASES_PER_RENEWAL).copied().collect();
        let count = abandoned.len();
        self.run(access, move |sql| async move {
            sql.execute(
                "INSERT INTO processes (id, expires) VALUES ($1, (SELECT now FROM clock) + $2)
                 ON CONFLICT (id) DO UPDATE SET expires = excluded.expires",
                args![process, lease],
            )
            .await?;
            if let Some(presence) = presence {
                for other in sql.all::<i64>("SELECT id FROM processes WHERE id <> $1", args![process]).await? {
                    if presence.has_ended(other) {
                        sql.execute("DELETE FROM processes WHERE id = $1", args![other]).await?;
                    }
                }
            }
            for Abandoned { fence, attempt } in abandoned {
                sql.execute(
                    "UPDATE runs SET holder = NULL
                     WHERE key = $1 AND epoch = $2 AND holder = $3 AND attempt = COALESCE($4, attempt)",
                    args![fence.run, fence.epoch, process, attempt],
                )
                .await?;
            }
            Ok(())
        })
        .await?;
        // Only this function removes entries, and it never runs twice at once.
        for released in self.abandoned.lock().drain(..count) {
            self.database.announce(Change::Journal(released.fence.run));
        }
        Ok(())
    }

    pub(super) async fn give_up_lease(&self) -> Result<()> {
        let process = self.process;
        self.run(Access::Single, move |sql| async move {
            sql.execute("DELETE FROM processes WHERE id = $1", args![process]).await.map(drop)
        })
        .await
    }
}
