//! Becoming the holder of a run that was suspended or has lost its server.

use std::sync::Arc;

use super::{LiveRun, Supervisor, driver};
use crate::{
    base::{FailureCode, Refusal},
    engine::{format::RunCommand, journal::Recovered},
    store::{self, Fence, RunHead, Store},
};

const MAX_ADOPTIONS: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Takeover {
    Resume,
    Adopt,
    Cancel,
}

/// Lets a claimed run go if its journal cannot be read or its caller leaves, since nobody else could take it.
struct Unlaunched<'a> {
    store: &'a Store,
    fence: Option<Fence>,
}

impl Drop for Unlaunched<'_> {
    fn drop(&mut self) {
        if let Some(fence) = self.fence {
            self.store.abandon(fence);
        }
    }
}

impl Supervisor {
    /// Makes this process the run's holder, and gives it the notices. `None` if another was quicker.
    pub(super) async fn take_over(
        self: &Arc<Self>,
        head: &RunHead,
        reason: Takeover,
        commands: Vec<RunCommand>,
    ) -> Result<Option<Arc<LiveRun>>, Refusal> {
        let _exclusive = self.lock(&head.tenant, &head.session_id).await;
        let tell_all = |live: &LiveRun| commands.into_iter().for_each(|command| _ = live.tell(command, false));
        if let Some(live) = self.live(head.key) {
            tell_all(&live);
            return Ok(Some(live));
        }
        let permit = (reason != Takeover::Cancel).then(|| self.admit_run(&head.tenant)).transpose()?;
        let Some(claimed) = self.store().claim(head.key, head.epoch, reason == Takeover::Adopt).await? else {
            return Ok(None);
        };
        let fence = Fence { run: head.key, epoch: claimed.head.epoch };
        let mut unlaunched = Unlaunched { store: self.store(), fence: Some(fence) };
        let (recovered, work) = match Recovered::load(self.store(), fence).await {
            Err(store::Error::Unusable(cause)) => (Recovered::default(), Err(FailureCode::Internal.because(cause))),
            recovered => (recovered?, recover(&claimed, reason)),
        };
        unlaunched.fence = None;
        let live = LiveRun::new(claimed.head, recovered);
        tell_all(&live);
        Ok(Some(self.launch(live, work, permit)))
    }
}

fn recover(claimed: &store::Claimed, reason: Takeover) -> driver::Work {
    match reason {
        Takeover::Cancel => Err(driver::cancelled()),
        _ if claimed.head.expired => Err(FailureCode::ResourceUnavailable.because("the run's journal has expired")),
        Takeover::Adopt if claimed.adoptions > MAX_ADOPTIONS => Err(FailureCode::Internal
            .because(format!("the run lost its server {MAX_ADOPTIONS} more times without finishing a step"))),
        _ => store::decode(&claimed.request).map_err(|error| FailureCode::Internal.because(error.to_string())),
    }
}
