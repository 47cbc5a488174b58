//! Starts a process under its limits, watches it, and ends it with everything that it started.

use std::{
    io,
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::ExitStatusExt},
    },
    path::Path,
    process::ExitStatus,
    sync::Arc,
    time::Duration,
};

use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions};
use tokio::process::{Child, Command};

use super::{
    Error, blocking,
    confine::Prepared,
    folder::Folder,
    host::Host,
    output::{Output, tail},
    settings::Limits,
    usage,
};

const MEASURE_EVERY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq)]
pub enum Profile {
    /// A Python tool, which may have threads but no subprocesses.
    Function,
    /// A script, which may have both.
    Program,
    /// The process that forks the workers of Python tools. It may do as a script may, and confine its children further.
    Parent,
}

/// A process group. Dropping it kills the group and then removes the folder.
pub struct Process {
    host: Arc<Host>,
    profile: Profile,
    /// `None` once it has been killed.
    group: Option<Pid>,
    pub folder: Arc<Folder>,
    pub stdout: Output,
    pub stderr: Output,
}

/// A process, and the socket that is its standard input. It must run nothing untrusted before it has read from that
/// socket, for only then does the janitor know of it.
pub struct Launched {
    pub process: Process,
    /// The first process of the group.
    pub leader: Child,
    pub channel: tokio::net::UnixStream,
}

/// Our ends of a child's standard input, which is a socket, and of its two outputs.
pub struct Streams {
    pub channel: UnixStream,
    pub outputs: [Output; 2],
}

impl Streams {
    /// With the child's three ends, in the order of their descriptors.
    pub fn new() -> io::Result<(Self, [OwnedFd; 3])> {
        let (channel, stdin) = UnixStream::pair()?;
        let ((stdout, stdout_writer), (stderr, stderr_writer)) = (Output::new()?, Output::new()?);
        Ok((Self { channel, outputs: [stdout, stderr] }, [stdin.into(), stdout_writer.into(), stderr_writer.into()]))
    }

    pub fn of(command: &mut Command) -> io::Result<Self> {
        let (streams, [stdin, stdout, stderr]) = Self::new()?;
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        Ok(streams)
    }
}

impl Process {
    /// Starts a script, and blocks. The command's own variables are kept, and nothing of the server's environment.
    pub fn launch(
        host: &Arc<Host>,
        mut command: Command,
        folder: Arc<Folder>,
        readable: Option<&Path>,
    ) -> io::Result<Launched> {
        let confinement = host.confinement(Profile::Program, readable, &[folder.work(), folder.temporary()])?;
        let Streams { channel, outputs } = Streams::of(command.current_dir(folder.work()))?;
        let channel = for_async(channel)?;
        restrict(&mut command, host.limits, confinement);
        let leader = command.spawn()?;
        let process = Self::adopt(host, Profile::Program, group_of(&leader)?, folder, outputs)?;
        Ok(Launched { process, leader, channel })
    }

    /// Takes charge of a group that has just been started.
    pub fn adopt(
        host: &Arc<Host>,
        profile: Profile,
        group: Pid,
        folder: Arc<Folder>,
        [stdout, stderr]: [Output; 2],
    ) -> io::Result<Self> {
        let process = Self { host: host.clone(), profile, group: Some(group), folder, stdout, stderr };
        host.janitor.watch(group)?;
        // If the machine runs out of memory, the kernel should pick this process and not the server.
        let _ = std::fs::write(format!("/proc/{}/oom_score_adj", group.as_raw_nonzero()), "1000");
        Ok(process)
    }

    /// Collects the output and enforces the limits until `work` is done.
    pub async fn supervise<T>(
        &mut self,
        limits: Limits,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let overuse = watch(self.group, self.profile, self.folder.clone(), limits);
        let deadline = tokio::time::sleep(limits.time);
        tokio::pin!(work, overuse, deadline);
        while self.stdout.size() + self.stderr.size() <= limits.output {
            tokio::select! {
                result = &mut work => return result,
                error = &mut overuse => return Err(error),
                () = &mut deadline => return Err(limits.time_exceeded()),
                () = self.stdout.read_more() => {}
                () = self.stderr.read_more() => {}
            }
        }
        Err(limits.output_exceeded())
    }

    /// Adds the end of what the process printed to an error.
    pub fn annotate(&mut self, error: Error, max_bytes: usize) -> Error {
        let (stdout, stderr) = (self.stdout.take(), self.stderr.take());
        error.with("stdout", &tail(&stdout, max_bytes)).with("stderr", &tail(&stderr, max_bytes))
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(group) = self.group {
            // It fails only if the group has already ended.
            let _ = rustix::process::kill_process_group(group, signal);
        }
    }

    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        let Some(group) = self.group.take() else { return };
        self.host.janitor.forget(group);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(outlive(group, self.folder.clone()));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The group that a child leads, since `restrict` gave it one of its own.
pub fn group_of(child: &Child) -> io::Result<Pid> {
    Ok(child.id().and_then(|id| Pid::from_raw(id.cast_signed())).ok_or(io::ErrorKind::NotFound)?)
}

pub fn for_async(socket: UnixStream) -> io::Result<tokio::net::UnixStream> {
    socket.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(socket)
}

/// Keeps the folder until the killed group is gone, for a dying process may still add a file.
async fn outlive(group: Pid, _folder: Arc<Folder>) {
    for attempt in 0..10 {
        tokio::time::sleep(Duration::from_millis(2 << attempt)).await;
        // As a container's first process, the server inherits the group's orphans and has to reap them.
        if rustix::process::getpid().is_init() {
            while let Ok(Some(_)) = rustix::process::waitpgid(group, WaitOptions::NOHANG) {}
        }
        if rustix::process::test_kill_process_group(group).is_err() {
            break;
        }
    }
}

/// Returns when the group uses too much of something that the kernel cannot limit for a group as a whole.
async fn watch(group: Option<Pid>, profile: Profile, folder: Arc<Folder>, limits: Limits) -> Error {
    loop {
        tokio::time::sleep(MEASURE_EVERY).await;
        let folder = folder.clone();
        let check = move || {
            let usage = group.map(|group| usage::measure(group, profile, limits.processes)).unwrap_or_default();
            if usage.tasks > limits.processes {
                return Err(limits.processes_exceeded());
            }
            if usage.memory > limits.memory {
                return Err(limits.memory_exceeded());
            }
            folder.check_size(usage.unlinked)
        };
        if let Err(error) = blocking(check).await {
            return error;
        }
    }
}

#[expect(unsafe_code, reason = "only the child can restrict itself, and it has to before any other program runs")]
pub fn restrict(command: &mut Command, limits: Limits, confinement: Option<Prepared>) {
    let ceilings = [
        (Resource::Core, 0),
        // The parent of the workers closes this many in each.
        (Resource::Nofile, 256),
        // One byte over, so that a file which hits it is seen to be over the limit.
        (Resource::Fsize, limits.disk.saturating_add(1)),
        #[cfg(target_os = "linux")]
        (Resource::Data, limits.memory),
        // Node reserves many gigabytes of addresses that it never uses.
        #[cfg(target_os = "linux")]
        (Resource::As, limits.memory.saturating_add(64 << 30)),
    ];
    let in_child = move || {
        rustix::process::setsid()?;
        for (resource, ceiling) in ceilings {
            let value = Some(rustix::process::getrlimit(resource).maximum.map_or(ceiling, |hard| hard.min(ceiling)));
            rustix::process::setrlimit(resource, Rlimit { current: value, maximum: value })?;
        }
        confinement.as_ref().map_or(Ok(()), Prepared::enter)
    };
    // SAFETY: the closure makes only system calls. It neither allocates nor takes a lock, so it is sound in the child
    // of a process with other threads.
    unsafe { command.pre_exec(in_child) };
}

/// Why a process ended without success.
pub fn ending(status: ExitStatus, limits: &Limits) -> Error {
    match (status.code(), status.signal()) {
        (Some(code), _) => Error::new(format!("the code exited with status {code}")),
        (_, Some(libc::SIGXFSZ)) => limits.disk_exceeded(),
        _ => Error::new(format!("the code crashed ({status})")),
    }
}
