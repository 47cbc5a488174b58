//! The warm Python process that forks every worker, so that none pays for starting an interpreter or for its imports.
//!
//! It is confined as a script is, and never reads a tenant's code. `handoff_worker/parent.py` is its other half.

use std::{
    fs::{self, File},
    io::{self, IoSlice, Read},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{net::UnixStream, process::ExitStatusExt},
    },
    process::ExitStatus,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use rustix::{
    net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags},
    process::{Pid, Signal},
};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{
    Error, blocking,
    host::{Host, PROBE_TIME},
    output::{Output, tail},
    process::{Process, Profile, Streams, for_async, group_of, restrict},
    usage,
};

/// The order to fork. Any other number is the id of a worker to reap.
const FORK: i32 = 0;
const MAX_ORDER_DESCRIPTORS: usize = 6;
/// A parent that takes longer than this over an order is taken for stuck.
const ORDER_TIME: Duration = Duration::from_secs(20);

/// Dropping it kills the parent, but not its workers.
pub struct Parent {
    pub host: Arc<Host>,
    child: Mutex<tokio::process::Child>,
    group: Pid,
    /// An order is a single write, so threads need no lock to give one.
    orders: UnixStream,
}

/// A worker's process, the socket that it reads requests from, and the claim on its exit status.
pub struct Forked {
    pub process: Process,
    pub channel: tokio::net::UnixStream,
    pub exit: Exit,
}

impl Parent {
    /// Returns once it has imported `preload`.
    pub async fn start(host: &Arc<Host>, preload: &[String]) -> Result<Arc<Self>, Error> {
        let starting = host.clone();
        let (parent, mut stdout, mut stderr) = blocking(move || Self::launch(starting)).await?;
        let rules = host.policy.as_ref().map(|policy| policy.rules_for_workers());
        let settings = format!("{}\n", json!({"preload": preload, "rules": rules}));
        let ready = async {
            let mut socket = for_async(parent.orders.try_clone()?)?;
            socket.write_all(settings.as_bytes()).await?;
            socket.read_u8().await
        };
        let drain = async {
            while stdout.size() + stderr.size() <= host.limits.output {
                tokio::select! {
                    () = stdout.read_more() => {}
                    () = stderr.read_more() => {}
                }
            }
        };
        let failure = tokio::select! {
            ready = tokio::time::timeout(PROBE_TIME, ready) => match ready {
                Ok(Ok(_)) => None,
                Ok(Err(_)) => Some("Python ended as it started"),
                Err(_) => Some("Python did not start in time"),
            },
            () = drain => Some("Python printed too much as it started"),
        };
        if let Some(failure) = failure {
            return Err(Error::new(failure).with("stderr", &tail(&stderr.take(), 500)));
        }
        parent.orders.set_nonblocking(false)?;
        parent.orders.set_write_timeout(Some(ORDER_TIME))?;
        parent.until_one_thread().await?;
        Ok(Arc::new(parent))
    }

    fn launch(host: Arc<Host>) -> io::Result<(Self, Output, Output)> {
        let root = host.janitor.root();
        let home = root.join("home");
        fs::create_dir_all(&home)?;
        // A worker can only narrow what its parent may do, so the parent may write wherever a worker's folder can be.
        let confinement = host.confinement(Profile::Parent, None, &[root.to_owned()])?;
        let mut command = host.parent_command(&home);
        let Streams { channel: orders, outputs: [stdout, stderr] } = Streams::of(command.current_dir("/"))?;
        restrict(&mut command, host.limits, confinement);
        let child = command.spawn()?;
        let parent = Self { group: group_of(&child)?, child: Mutex::new(child), host, orders };
        parent.host.janitor.watch(parent.group)?;
        Ok((parent, stdout, stderr))
    }

    /// A fork copies one thread only, so a lock that another held would stay locked in the worker for good.
    async fn until_one_thread(&self) -> Result<(), Error> {
        for _ in 0..20 {
            if usage::measure(self.group, Profile::Parent, 1).tasks <= 1 {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Err(Error::new("an import left a thread running, which a fork cannot copy"))
    }

    pub fn is_running(&self) -> bool {
        matches!(self.child.lock().try_wait(), Ok(None))
    }

    /// Blocks. The worker confines itself before it reads its channel.
    pub fn fork(self: &Arc<Self>) -> io::Result<Forked> {
        let folder = self.host.new_folder()?;
        let confinement = self.host.confinement(Profile::Function, None, &[folder.work(), folder.temporary()])?;
        let (Streams { mut channel, outputs }, [stdin, stdout, stderr]) = Streams::new()?;
        // The folders go as descriptors, so that their names never stay in memory that later workers inherit.
        let given: [OwnedFd; 5] =
            [stdin, stdout, stderr, File::open(folder.temporary())?.into(), File::open(folder.work())?.into()];
        let ruleset = confinement.as_ref().map(|confinement| confinement.ruleset());
        channel.set_read_timeout(Some(ORDER_TIME))?;
        let ordered = self.order(FORK, &given.iter().map(AsFd::as_fd).chain(ruleset).collect::<Vec<_>>());
        drop(given);
        let mut reply = [0; 4];
        if let Err(error) = ordered.and_then(|()| channel.read_exact(&mut reply)) {
            self.kill();
            return Err(io::Error::other(format!("Python did not start a worker ({error}); try again")));
        }
        let number = i32::from_ne_bytes(reply);
        let worker = Pid::from_raw(number.max(0)).ok_or_else(|| io::Error::from_raw_os_error(number.abs()))?;
        let exit = Exit { parent: self.clone(), unreaped: Some(worker) };
        let process = Process::adopt(&self.host, Profile::Function, worker, folder, outputs)?;
        Ok(Forked { process, channel: for_async(channel)?, exit })
    }

    fn order(&self, number: i32, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_ORDER_DESCRIPTORS))];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            attached.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        let order = number.to_ne_bytes();
        let mut send =
            || rustix::net::sendmsg(&self.orders, &[IoSlice::new(&order)], &mut attached, SendFlags::empty());
        rustix::io::retry_on_intr(&mut send)?;
        Ok(())
    }

    fn kill(&self) {
        // Once it has been reaped, its id may be another's.
        if self.is_running() {
            let _ = rustix::process::kill_process_group(self.group, Signal::KILL);
        }
    }
}

impl Drop for Parent {
    fn drop(&mut self) {
        self.kill();
        self.host.janitor.forget(self.group);
    }
}

/// The claim on a worker's exit status. Dropping it has the parent reap the worker once that has ended.
pub struct Exit {
    parent: Arc<Parent>,
    unreaped: Option<Pid>,
}

impl Exit {
    /// `None` if the parent has gone, or if this has been asked before.
    pub async fn status(&mut self) -> Option<ExitStatus> {
        let (ours, theirs) = UnixStream::pair().ok()?;
        let (parent, worker) = (self.parent.clone(), self.unreaped.take()?);
        blocking(move || parent.order(worker.as_raw_nonzero().get(), &[theirs.as_fd()])).await.ok()?;
        let mut status = [0; 4];
        for_async(ours).ok()?.read_exact(&mut status).await.ok()?;
        Some(ExitStatus::from_raw(i32::from_ne_bytes(status)))
    }
}

impl Drop for Exit {
    fn drop(&mut self) {
        if let (Some(worker), Ok(runtime)) = (self.unreaped, tokio::runtime::Handle::try_current()) {
            let parent = self.parent.clone();
            // It fails only if the parent has gone, and then the worker is no longer its to reap.
            runtime.spawn_blocking(move || parent.order(worker.as_raw_nonzero().get(), &[]));
        }
    }
}
