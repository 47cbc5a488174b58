//! Live runs: starting, taking over, cancelling and draining them, and the listeners that follow them.

mod adoption;
mod driver;
mod inputs;
mod joining;
mod listener;
mod live;
mod policy;
mod quota;
mod replica;
mod session_locks;
mod takeover;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{runtime::Handle, time::Instant};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

use crate::{
    base::{Cores, Memory, Refusal, RefusalKind, RunState, Tenant, Variables, telemetry::METRICS},
    engine::{
        agent::PreparedNodes,
        executor::Executor,
        format::{Digest, Request, RunCommand},
        journal::Recovered,
    },
    store::{self, Begun, Holder, NewFile, NewRun, RunHead, RunKey, SessionKey, SessionRef, Store},
};
use adoption::Postponed;
pub use joining::IfBusy;
pub use listener::{Batch, EventReceiver, EventSender, Following, Input, Listener, channel};
use live::Delivery;
pub use live::LiveRun;
use policy::{Course, Origin, Patience};
pub use quota::Permit;
use quota::{Quota, RunPermit};
use session_locks::SessionLocks;
use takeover::Takeover;

pub const MAX_RUN_BYTES_SETTING: &str = "HANDOFF_MAX_RUN_BYTES";

pub struct Settings {
    max_runs: usize,
    max_tenant_runs: Option<usize>,
    max_run_bytes: u64,
    patience: Patience,
}

impl Settings {
    pub fn read(variables: &Variables) -> Self {
        Self {
            max_runs: variables.count("HANDOFF_MAX_RUNS", 10_000),
            max_tenant_runs: Some(variables.count("HANDOFF_MAX_TENANT_RUNS", 0)).filter(|limit| *limit > 0),
            max_run_bytes: variables.bytes(MAX_RUN_BYTES_SETTING, 256 << 20),
            patience: Patience {
                grace: variables.duration("HANDOFF_LISTENER_GRACE", Duration::from_secs(30)),
                answer_wait: variables.duration("HANDOFF_ANSWER_WAIT", Duration::from_secs(3600)),
            },
        }
    }
}

/// Owns the runs that this process holds. Each has one task, which `launch` starts and `drain` waits for. The store
/// says who holds a run, and `live` follows it: a run enters under its session's lock, and leaves when its task ends.
pub struct Supervisor {
    executor: Executor,
    store: Store,
    settings: Settings,
    live: Mutex<HashMap<RunKey, Arc<LiveRun>>>,
    /// One is held from a run becoming this process's in the store until it is in `live`.
    locks: SessionLocks,
    cores: Cores,
    postponed: Postponed,
    memory: Memory,
    runs: Quota,
    streams: Quota,
    calls: Quota,
    tasks: TaskTracker,
    draining: CancellationToken,
    closed: CancellationToken,
}

/// A new run.
pub struct Start {
    pub tenant: Tenant,
    pub session_id: String,
    /// Known if a team was bound in the session. The run must then not start in a later one of the same id.
    pub session: Option<SessionKey>,
    pub run_id: String,
    pub digest: Digest,
    pub labels: store::Labels,
    pub detach: bool,
    pub if_busy: IfBusy,
    pub request: Request,
    /// The nodes of its team that binding has prepared.
    pub prepared: PreparedNodes,
    pub attachments: Vec<NewFile>,
    /// Set for a fork.
    pub inheritance: Option<store::Inheritance>,
}

impl Supervisor {
    pub fn new(settings: Settings, executor: Executor, store: Store, memory: Memory, cores: Cores) -> Arc<Self> {
        let supervisor = Arc::new(Self {
            executor,
            postponed: Postponed::new(adoption::interval(&store)),
            store,
            memory,
            runs: Quota::new("live runs", &settings, 1, Some(&METRICS.live_runs)),
            streams: Quota::new("open streams", &settings, 4, Some(&METRICS.open_streams)),
            calls: Quota::new("calls under way", &settings, 4, None),
            settings,
            live: Mutex::default(),
            locks: SessionLocks::default(),
            cores,
            tasks: TaskTracker::new(),
            draining: CancellationToken::new(),
            closed: CancellationToken::new(),
        });
        tokio::spawn(supervisor.closed.clone().run_until_cancelled_owned(supervisor.clone().read_inbox()));
        tokio::spawn(supervisor.closed.clone().run_until_cancelled_owned(supervisor.clone().check_fences()));
        supervisor
    }

    fn store(&self) -> &Store {
        &self.store
    }

    pub fn max_run_bytes(&self) -> u64 {
        self.settings.max_run_bytes
    }

    /// The permit is for as long as a handler runs. Calls have a quota of their own, so that a tenant at its limit of
    /// runs can still cancel.
    pub fn admit_call(&self, tenant: &Tenant) -> Result<Permit, Refusal> {
        self.calls.take(tenant)
    }

    pub fn admit_stream(&self, tenant: &Tenant) -> Result<Permit, Refusal> {
        self.streams.take(tenant)
    }

    /// The run that `start` joins, if there is one.
    pub async fn known(&self, start: &Start) -> Result<Option<RunHead>, Refusal> {
        let Some(session) = self.store().find_session(&start.tenant, &start.session_id).await? else { return Ok(None) };
        self.store().find_run(session, Some(&start.run_id)).await?.map(|head| join(head, &start.digest)).transpose()
    }

    /// Starts a run with `listener` listening, or joins an equal one. `if_busy` says what becomes of another run.
    pub async fn start(
        self: &Arc<Self>,
        mut start: Start,
        listener: &Listener,
        permit: RunPermit,
    ) -> Result<(RunHead, Option<Arc<LiveRun>>), Refusal> {
        let request = store::encode(&start.request)?;
        let mut fork = start.request.fork.take();
        let named = || SessionRef::Named(start.tenant.clone(), start.session_id.clone());
        let mut has_made_way = false;
        loop {
            let exclusive = self.locks.lock(&start.tenant, &start.session_id).await;
            let run = NewRun {
                session: start.session.map_or_else(named, SessionRef::Key),
                run_id: start.run_id.clone(),
                request_digest: start.digest.current.clone(),
                message: start.request.message.clone(),
                labels: start.labels.clone(),
                team: start.request.team.as_ref().map(|team| team.versioned_name()).unwrap_or_default(),
                detach: start.detach,
                executor: start.request.executor,
                request: request.clone(),
                attachments: start.attachments.clone(),
                inheritance: start.inheritance.clone(),
            };
            let other = match self.store().begin_run(run).await? {
                Begun::Started(head) => {
                    let live = LiveRun::new(head.clone(), Recovered::new(fork.take()), self.settings.patience);
                    live.tell(listener.presence(), Origin::Local);
                    let job = driver::Job { request: Box::new(start.request), prepared: start.prepared };
                    return Ok((head, Some(self.launch(live, Ok(job), Some(permit)))));
                }
                Begun::Known(head) => return Ok((join(head, &start.digest)?, None)),
                Begun::Busy(_) if fork.is_some() => {
                    let message = format!("the session {:?} has runs, and a fork begins a new one", start.session_id);
                    return Err(RefusalKind::FailedPrecondition.because(message));
                }
                Begun::Busy(other) => other,
            };
            let is_dropped = other.holder == Holder::ThisProcess && !other.detach && self.live(other.key).is_none();
            drop(exclusive);
            let is_suspended = is_dropped || state_of(&other) == RunState::Suspended;
            match start.if_busy {
                IfBusy::CancelSuspended if is_suspended && !has_made_way => {
                    self.cancel(other.key).await?;
                }
                IfBusy::Join if !has_made_way => {
                    if let Some(head) = Box::pin(self.join_latest(&start, false)).await? {
                        return Ok((head, None));
                    }
                }
                _ => {
                    let message =
                        format!("the session is busy with the run {:?}; resume it or cancel it", other.run_id);
                    return Err(RefusalKind::FailedPrecondition.because(message));
                }
            }
            has_made_way = true;
        }
    }

    /// The run that a listener can go on with from `after`.
    pub async fn resumable(&self, session: SessionKey, run_id: Option<&str>, after: u64) -> Result<RunHead, Refusal> {
        let head = self.find_run(session, run_id).await?;
        check_position(&head, after)?;
        Ok(head)
    }

    /// The run with this id, or the latest.
    pub async fn find_run(&self, session: SessionKey, run_id: Option<&str>) -> Result<RunHead, Refusal> {
        self.store().find_run(session, run_id).await?.ok_or_else(|| {
            RefusalKind::NotFound.because(match run_id {
                Some(run_id) => format!("the session has no run {run_id:?}"),
                None => "the session has no run".to_owned(),
            })
        })
    }

    /// Lets the store catch up with a run that this process holds. A store that is slow is read as it is.
    pub async fn commit_waiting(&self, run: RunKey) {
        if let Some(live) = self.live(run) {
            let _ = tokio::time::timeout(Duration::from_secs(2), live.journal.commit_waiting()).await;
        }
    }

    /// Gives the run's final state, once it has one.
    pub async fn cancel(self: &Arc<Self>, run: RunKey) -> Result<RunState, Refusal> {
        let cancelling = async {
            let mut changes = self.store().changes();
            let mut posted_at = None;
            loop {
                if let Some(live) = self.live(run) {
                    live.tell(RunCommand::Cancel, Origin::Local);
                    live.stopped.wait().await;
                }
                let head = self.store().run(run).await?.ok_or_else(gone)?;
                if head.state.is_final() {
                    return Ok(head.state);
                }
                if head.holder != Holder::Another {
                    if let Some(live) = self.take_over(&head, Takeover::Cancel, vec![RunCommand::Cancel]).await? {
                        live.stopped.wait().await.clone()?;
                        continue;
                    }
                } else if posted_at != Some(head.epoch) {
                    posted_at = Some(head.epoch);
                    self.post(run, &RunCommand::Cancel).await?;
                }
                self.await_change(run, &mut changes, Duration::from_millis(100)).await;
            }
        };
        let too_slow = |_| RefusalKind::Unavailable.because("the run has not stopped yet; cancel it again");
        tokio::time::timeout(self.patience_with_holder(), cancelling).await.map_err(too_slow)?
    }

    /// How long a command may take to have its effect. A holder that does not answer loses the run with its lease.
    fn patience_with_holder(&self) -> Duration {
        self.store().lease_time() * 2 + Duration::from_secs(10)
    }

    pub async fn delete(self: &Arc<Self>, session: SessionKey) -> Result<(), Refusal> {
        if let Some(head) = self.store().find_run(session, None).await?.filter(|head| head.state == RunState::Running) {
            // If this fails, the run still stops at its next commit.
            let _ = self.cancel(head.key).await;
        }
        match self.store().delete_session(session).await {
            Err(store::Error::SessionGone) => Ok(()),
            result => Ok(result?),
        }
    }

    /// Refuses new runs, lets model calls and tools finish until the deadline, and releases the runs.
    pub async fn drain(&self, deadline: Instant) {
        self.draining.cancel();
        self.live.lock().values().for_each(|live| live.set_course(Course::Release { deadline, reason: drained() }));
        self.tasks.close();
        // The last commits come after the deadline.
        let _ = tokio::time::timeout_at(deadline + Duration::from_secs(3), self.tasks.wait()).await;
        self.closed.cancel();
    }

    /// `request_bytes` is what the run will keep of a request that there was room to receive. A run with none that count
    /// may still grow, so it needs some room to be left.
    pub fn admit_run(&self, tenant: &Tenant, request_bytes: usize) -> Result<RunPermit, Refusal> {
        if self.draining.is_cancelled() {
            return Err(shutting_down());
        }
        if request_bytes == 0 {
            self.memory.requests.check_room(tenant).map_err(Memory::refusal)?;
        }
        let mut permit = RunPermit::new(self.runs.take(tenant)?, self.memory.requests.hold(tenant));
        permit.keep_request(request_bytes);
        Ok(permit)
    }

    fn launch(self: &Arc<Self>, live: LiveRun, work: driver::Work, permit: Option<RunPermit>) -> Arc<LiveRun> {
        let live = Arc::new(live);
        self.live.lock().insert(live.head.key, live.clone());
        if self.draining.is_cancelled() {
            live.set_course(Course::Release { deadline: Instant::now(), reason: drained() });
        }
        let head = &live.head;
        let span = tracing::info_span!(
            "run",
            gen_ai.conversation.id = head.session_id,
            handoff.run_id = head.run_id,
            handoff.tenant = head.tenant.as_str()
        );
        let task = self.clone().drive(live.clone(), work, permit).instrument(span);
        self.cores.spawn(&Handle::current(), head.tenant.clone(), self.tasks.track_future(task));
        live
    }

    fn live(&self, run: RunKey) -> Option<Arc<LiveRun>> {
        self.live.lock().get(&run).cloned()
    }

    fn forget(&self, live: &LiveRun) {
        self.live.lock().remove(&live.head.key);
    }
}

fn join(head: RunHead, digest: &Digest) -> Result<RunHead, Refusal> {
    if !digest.matches(&head.request_digest) {
        let message =
            format!("the run {:?} was started with another request; resume it, or choose a new run_id", head.run_id);
        return Err(RefusalKind::AlreadyExists.because(message));
    }
    check_position(&head, 0)?;
    Ok(head)
}

/// Whether a listener can go on from `after`.
fn check_position(head: &RunHead, after: u64) -> Result<(), Refusal> {
    if head.expired {
        return Err(RefusalKind::OutOfRange.because("the run's events have expired; GetSession still has its outcome"));
    }
    if after >> 32 > u64::from(head.epoch) {
        return Err(RefusalKind::OutOfRange.because(format!("the run has no event with the sequence {after}")));
    }
    Ok(())
}

pub fn state_of(head: &RunHead) -> RunState {
    head.shown_state()
}

fn gone() -> Refusal {
    RefusalKind::NotFound.because("the run was deleted or has expired")
}

fn shutting_down() -> Refusal {
    RefusalKind::Unavailable.because("the server is shutting down; try again")
}

fn drained() -> Refusal {
    RefusalKind::Unavailable.because("the server is shutting down; resume the run")
}
