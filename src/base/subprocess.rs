//! This program run again as a child, for work on untrusted input that a thread could not contain: it may overflow the
//! stack, exhaust memory or never return. Dropping the child's handle kills it.
//!
//! A job is a fixed number of messages, and its answer is one. Each message is its length and then its bytes.

use std::{
    io::{self, Read, Write},
    path::PathBuf,
    process::Stdio,
    sync::mpsc,
    thread,
};

use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStdin, ChildStdout, Command},
};

const STACK_BYTES: usize = 32 << 20;

/// One kind of child, and its limits.
pub struct Role {
    /// The first argument, by which the child knows its role.
    pub argument: &'static str,
    pub max_memory_bytes: u64,
    pub max_answer_bytes: usize,
}

pub struct Subprocess {
    child: Child,
    input: ChildStdin,
    output: ChildStdout,
    max_answer_bytes: usize,
}

impl Role {
    pub fn start(&self) -> io::Result<Subprocess> {
        // This path still works after an upgrade has replaced the file.
        let program =
            if cfg!(target_os = "linux") { PathBuf::from("/proc/self/exe") } else { std::env::current_exe()? };
        let mut child = Command::new(program)
            .arg(self.argument)
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            // Ctrl-C would otherwise look like a crash, and be held against the input.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Subprocess { child, input, output, max_answer_bytes: self.max_answer_bytes })
    }

    /// In a child of this role, answers jobs until the parent goes, and exits. In any other process it returns at once.
    pub fn serve_if_child<const PARTS: usize>(
        &self,
        answer: impl FnMut([Vec<u8>; PARTS]) -> io::Result<Vec<u8>> + Send + 'static,
    ) {
        if std::env::args_os().nth(1).is_some_and(|argument| argument == self.argument) {
            // It ends only with an error, normally the end of its input.
            let _ = self.serve(answer);
            std::process::exit(0);
        }
    }

    fn serve<const PARTS: usize>(
        &self,
        mut answer: impl FnMut([Vec<u8>; PARTS]) -> io::Result<Vec<u8>> + Send + 'static,
    ) -> io::Result<()> {
        for (resource, limit) in [(Resource::Data, self.max_memory_bytes), (Resource::Core, 0)] {
            // This fails where a lower limit is already in force.
            let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
        }
        // The work has its own thread, so that this one notices the parent's end even if a job never returns.
        let (jobs, queue) = mpsc::sync_channel(1);
        thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            let work = || queue.into_iter().try_for_each(|job| send(&answer(job)?));
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            // The parent would otherwise wait out its timeout for an answer.
            std::process::exit(1)
        })?;
        loop {
            let mut job = [const { Vec::new() }; PARTS];
            for part in &mut job {
                *part = receive()?;
            }
            jobs.send(job).map_err(io::Error::other)?;
        }
    }
}

impl Subprocess {
    /// An error means that the child has died. After one, or if this future is dropped, drop the child too.
    pub async fn ask(&mut self, job: &[&[u8]]) -> io::Result<Vec<u8>> {
        for part in job {
            self.input.write_u64(part.len() as u64).await?;
            self.input.write_all(part).await?;
        }
        let length = self.output.read_u64().await?;
        if length > self.max_answer_bytes as u64 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut answer = vec![0; length as usize];
        self.output.read_exact(&mut answer).await?;
        Ok(answer)
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }
}

fn receive() -> io::Result<Vec<u8>> {
    let mut length = [0; 8];
    io::stdin().read_exact(&mut length)?;
    let mut message = vec![0; u64::from_be_bytes(length) as usize];
    io::stdin().read_exact(&mut message)?;
    Ok(message)
}

fn send(message: &[u8]) -> io::Result<()> {
    let mut output = io::stdout().lock();
    output.write_all(&(message.len() as u64).to_be_bytes())?;
    output.write_all(message)?;
    output.flush()
}
