//! The background work of a process that shares its store: reading the inbox, and adopting orphaned runs.

use std::{sync::Arc, time::Duration};

use tokio::sync::broadcast;

use super::{Supervisor, Takeover};
use crate::{
    base::{Refusal, RefusalKind},
    engine::format::RunCommand,
    store::{self, Change, Holder, RunKey},
};

const INBOX_INTERVAL: Duration = Duration::from_millis(250);
const ADOPTIONS_AT_ONCE: usize = 100;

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

    pub(super) async fn read_inbox(self: Arc<Self>) {
        let mut changes = self.store().changes();
        loop {
            let _ = tokio::time::timeout(INBOX_INTERVAL, hint(&mut changes, Change::Inbox)).await;
            for (run, message) in self.store().take_inbox().await.unwrap_or_default() {
                let Ok(command) = store::decode::<RunCommand>(&message) else { continue };
                if let Err(refusal) = self.deliver(run, command).await {
                    tracing::warn!(%refusal, "could not deliver a message from another replica");
                }
            }
        }
    }

    async fn deliver(self: &Arc<Self>, run: RunKey, command: RunCommand) -> Result<(), Refusal> {
        if let Some(live) = self.live(run) {
            live.tell(command, true);
            return Ok(());
        }
        // The store says that this process holds the run. Either its task is about to start, or it has none.
        if let Some(head) = self.store().run(run).await?.filter(|head| head.holder == Holder::ThisProcess) {
            let _exclusive = self.lock(&head.tenant, &head.session_id).await;
            match self.live(run) {
                Some(live) => drop(live.tell(command, true)),
                None => {
                    self.store()
                        .commit(store::Fence { run, epoch: head.epoch }, None, store::AfterCommit::Release)
                        .await?
                }
            }
        }
        Ok(())
    }

    /// A run that is only waiting writes nothing, so it would never learn that it was taken over during a lapse.
    pub(super) async fn check_fences(self: Arc<Self>) {
        let mut lease_gaps = self.store().lease_gaps();
        while lease_gaps.changed().await.is_ok() {
            self.live.lock().values().for_each(|live| live.journal.check_fence());
        }
    }

    /// Goes on with detached runs whose holder has died or drained.
    pub fn adopt_orphans(self: &Arc<Self>) {
        let supervisor = self.clone();
        tokio::spawn(self.draining.clone().run_until_cancelled_owned(async move {
            loop {
                let mut adopted = 0;
                for head in supervisor.store().orphans(ADOPTIONS_AT_ONCE).await.unwrap_or_default() {
                    match supervisor.take_over(&head, Takeover::Adopt, Vec::new()).await {
                        Ok(live) => adopted += usize::from(live.is_some()),
                        Err(refusal) if refusal.kind == RefusalKind::ResourceExhausted => {}
                        Err(refusal) => tracing::warn!(%refusal, run_id = head.run_id, "could not adopt a run"),
                    }
                }
                if adopted < ADOPTIONS_AT_ONCE {
                    tokio::time::sleep(supervisor.store().lease_time() / 5).await;
                }
            }
        }));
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
