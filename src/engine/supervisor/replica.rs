//! What a process does because it shares its store: it passes commands through the inbox, and checks its fences.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::{sync::broadcast, time::Instant};

use super::{Course, Delivery, LiveRun, Origin, Supervisor};
use crate::{
    base::{Refusal, RunState},
    engine::format::RunCommand,
    store::{self, AfterCommit, Change, Fence, Holder, Letter, RunKey},
};

const INBOX_INTERVAL: Duration = Duration::from_millis(250);

impl Supervisor {
    pub(super) async fn post(&self, run: RunKey, command: &RunCommand) -> Result<(), Refusal> {
        Ok(self.store().post(run, store::encode(command)?).await?)
    }

    /// Waits for a hint that a run's journal has grown, but no longer than `interval`, since hints can be lost.
    pub(super) async fn await_change(
        &self,
        run: RunKey,
        changes: &mut broadcast::Receiver<Change>,
        interval: Duration,
    ) {
        let _ = tokio::time::timeout(interval, hint(changes, Change::Journal(run))).await;
    }

    /// Waits until a run that was suspended at this epoch has been taken up again, or has ended.
    pub async fn await_waking(&self, run: RunKey, epoch: u32) -> Result<(), Refusal> {
        const POLL_INTERVAL: Duration = Duration::from_secs(2);
        let mut changes = self.store().changes();
        loop {
            let head = self.store().run(run).await?.ok_or_else(super::gone)?;
            if head.epoch != epoch || head.shown_state() != RunState::Suspended {
                return Ok(());
            }
            let changed = self.draining.run_until_cancelled(self.await_change(run, &mut changes, POLL_INTERVAL));
            changed.await.ok_or_else(super::shutting_down)?;
        }
    }

    pub(super) async fn read_inbox(self: Arc<Self>) {
        let mut changes = self.store().changes();
        loop {
            let _ = tokio::time::timeout(INBOX_INTERVAL, hint(&mut changes, Change::Inbox)).await;
            if let Err(error) = self.deliver_inbox().await {
                tracing::debug!(%error, "the inbox will be read again");
            }
        }
    }

    /// A command is discarded only after its delivery, so it may come twice. Every command is safe to repeat.
    async fn deliver_inbox(&self) -> store::Result<()> {
        let mut delivered = Vec::new();
        // What follows an undelivered command waits with it, to keep their order.
        let mut held_up = HashSet::new();
        for letter in self.store().inbox().await? {
            if held_up.contains(&letter.run) {
                continue;
            }
            match self.deliver(&letter).await {
                Ok(Delivery::Taken) => delivered.push(letter),
                Ok(Delivery::TooLate) | Err(_) => {
                    held_up.insert(letter.run);
                }
            }
        }
        self.store().discard(delivered).await
    }

    async fn deliver(&self, letter: &Letter) -> store::Result<Delivery> {
        let Some(live) = self.live_or_release(letter.run).await? else { return Ok(Delivery::TooLate) };
        match store::decode(&letter.message) {
            Ok(command) => Ok(live.tell(command, Origin::Remote)),
            Err(newer @ store::Error::Newer(_)) => {
                let deadline = Instant::now() + self.settings.patience.grace;
                live.set_course(Course::Release { deadline, reason: newer.into() });
                Ok(Delivery::TooLate)
            }
            Err(error) => {
                tracing::warn!(%error, run_id = live.head.run_id, "a message from another replica is dropped");
                Ok(Delivery::Taken)
            }
        }
    }

    /// For a run that the store lists as this process's. If no task has it or is about to, it is released.
    async fn live_or_release(&self, run: RunKey) -> store::Result<Option<Arc<LiveRun>>> {
        if let Some(live) = self.live(run) {
            return Ok(Some(live));
        }
        let Some(head) = self.store().run(run).await?.filter(|head| head.holder == Holder::ThisProcess) else {
            return Ok(None);
        };
        let _exclusive = self.locks.lock(&head.tenant, &head.session_id).await;
        let live = self.live(run);
        if live.is_none() {
            self.store().commit(Fence { run, epoch: head.epoch }, None, AfterCommit::Release).await?;
        }
        Ok(live)
    }

    /// A run that is only waiting writes nothing, so it would never learn that it was taken over while this process
    /// had no lease.
    pub(super) async fn check_fences(self: Arc<Self>) {
        let mut lease_gaps = self.store().lease_gaps();
        while lease_gaps.changed().await.is_ok() {
            self.live.lock().values().for_each(|live| live.journal.check_fence());
        }
    }
}

async fn hint(changes: &mut broadcast::Receiver<Change>, wanted: Change) {
    loop {
        match changes.recv().await {
            Ok(change) if change != wanted => {}
            Err(broadcast::error::RecvError::Closed) => std::future::pending().await,
            _ => return,
        }
    }
}
