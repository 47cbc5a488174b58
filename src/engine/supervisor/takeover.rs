//! Becoming the holder of a run that was suspended or has lost its server.

use std::sync::Arc;

use super::{LiveRun, Supervisor, driver};
use crate::{
    base::{FailureCode, Refusal},
    engine::{
        format::{EXECUTOR_VERSION, Request, RunCommand},
        journal::Recovered,
    },
    store::{self, AfterCommit, Claim, Claimed, Fence, RunHead, Store},
};

const MAX_ADOPTIONS: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Takeover {
    Resume,
    Adopt,
    Cancel,
}

/// Abandons a claimed run if the takeover fails or is dropped. This process's lease would otherwise keep everyone from a
/// run that nothing works on.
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
    /// Makes this process the run's holder, and gives the run the commands. `None` if another process was quicker.
    ///
    /// A run that a newer release has written to is left as it was, even by a cancel: its end could not be recorded
    /// truthfully.
    pub(super) async fn take_over(
        self: &Arc<Self>,
        head: &RunHead,
        reason: Takeover,
        commands: Vec<RunCommand>,
    ) -> Result<Option<Arc<LiveRun>>, Refusal> {
        check_executor(head.executor)?;
        let _exclusive = self.locks.lock(&head.tenant, &head.session_id).await;
        if let Some(live) = self.live(head.key) {
            live.tell_all(commands);
            return Ok(Some(live));
        }
        let mut permit = (reason != Takeover::Cancel).then(|| self.admit_run(&head.tenant, 0)).transpose()?;
        let is_adoption = reason == Takeover::Adopt;
        let claim = Claim { run: head.key, epoch: head.epoch, executor: EXECUTOR_VERSION, is_adoption };
        let Some(claimed) = self.store().claim(claim).await? else { return Ok(None) };

        if let Some(permit) = &mut permit {
            permit.keep_request(2 * claimed.request.len());
        }
        let fence = Fence { run: head.key, epoch: claimed.head.epoch };
        let mut unlaunched = Unlaunched { store: self.store(), fence: Some(fence) };
        let (recovered, request) = match recover(self.store(), &claimed, fence).await {
            Ok(read) => read,
            Err(newer @ store::Error::Newer(_)) => {
                self.postponed.note(head.key);
                self.store().commit(fence, None, AfterCommit::GiveBack(claimed.state_before)).await?;
                unlaunched.fence = None;
                return Err(newer.into());
            }
            Err(error) => return Err(error.into()),
        };
        unlaunched.fence = None;
        let work = match reason {
            Takeover::Cancel => Err(driver::cancelled()),
            _ if claimed.head.expired => Err(FailureCode::ResourceUnavailable.because("the run's journal has expired")),
            Takeover::Adopt if claimed.adoptions > MAX_ADOPTIONS => Err(FailureCode::Internal
                .because(format!("the run lost its server {MAX_ADOPTIONS} more times without finishing a step"))),
            _ => request,
        };
        let live = LiveRun::new(claimed.head, recovered, self.settings.patience);
        live.tell_all(commands);
        Ok(Some(self.launch(live, work, permit)))
    }
}

/// Reads all that is stored of a run. Damage is there for good, so it becomes the run's failure.
async fn recover(store: &Store, claimed: &Claimed, fence: Fence) -> store::Result<(Recovered, driver::Work)> {
    for message in &claimed.inbox {
        if let Err(newer @ store::Error::Newer(_)) = store::decode::<RunCommand>(message) {
            return Err(newer);
        }
    }
    let mut work = match store::decode::<Request>(&claimed.request) {
        Err(store::Error::Unusable(damage)) => Err(FailureCode::Internal.because(damage)),
        Err(error) => return Err(error),
        Ok(request) => {
            check_executor(request.executor)?;
            Ok(request)
        }
    };
    let fork = work.as_mut().ok().and_then(|request| request.fork.take());
    let work = work.map(|request| driver::Job { request: Box::new(request), prepared: Default::default() });
    match Recovered::load(store, fence, fork).await {
        Err(store::Error::Unusable(damage)) => Ok((Recovered::default(), Err(FailureCode::Internal.because(damage)))),
        recovered => Ok((recovered?, work)),
    }
}

fn check_executor(needed: u32) -> store::Result<()> {
    if needed > EXECUTOR_VERSION {
        return Err(store::Error::Newer(format!("the run needs executor {needed}, and this is {EXECUTOR_VERSION}")));
    }
    Ok(())
}
