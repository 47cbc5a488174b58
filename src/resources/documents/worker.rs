//! The child's side of [`super::Reader`].

use std::{
    io::{self, Read, Write},
    panic::catch_unwind,
    sync::mpsc,
    thread,
};

use rustix::process::{Resource, Rlimit, setrlimit};

use super::{Document, Format, parse};

pub const ARGUMENT: &str = "--internal-document-reader";
pub const CRASHED: &str = "the parser failed on it: it is malformed, or needs over 2 GiB of memory";
pub const MAX_ANSWER_BYTES: usize = 256 << 20;
const MAX_MEMORY_BYTES: u64 = 2 << 30;
const STACK_BYTES: usize = 32 << 20;

/// In a process that a reader started, serves it and exits. Call this first in `main`.
pub fn serve_if_worker() {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == ARGUMENT) {
        // It ends only with an error, normally the end of its input.
        let _ = serve();
        std::process::exit(0);
    }
}

fn serve() -> io::Result<()> {
    for (resource, limit) in [(Resource::Data, MAX_MEMORY_BYTES), (Resource::Core, 0)] {
        // This fails where a lower limit is already in force.
        let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
    // Parsing has its own thread, so that this one notices the parent's end even if a parser never returns.
    let (jobs, queue) = mpsc::sync_channel::<(Format, Vec<u8>)>(1);
    thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        queue.into_iter().try_for_each(|(format, content)| {
            send(&catch_unwind(|| parse(&format, &content)).unwrap_or_else(|_| Err(CRASHED.to_owned())))
        })
    })?;
    loop {
        let format = serde_json::from_slice(&receive()?)?;
        jobs.send((format, receive()?)).map_err(io::Error::other)?;
    }
}

fn receive() -> io::Result<Vec<u8>> {
    let mut length = [0; 8];
    io::stdin().read_exact(&mut length)?;
    let mut message = vec![0; u64::from_be_bytes(length) as usize];
    io::stdin().read_exact(&mut message)?;
    Ok(message)
}

fn send(answer: &Result<Document, String>) -> io::Result<()> {
    let message = serde_json::to_vec(answer)?;
    if message.len() > MAX_ANSWER_BYTES {
        return send(&Err(format!("it has over {} MiB of text; split it", MAX_ANSWER_BYTES >> 20)));
    }
    let mut output = io::stdout().lock();
    output.write_all(&(message.len() as u64).to_be_bytes())?;
    output.write_all(&message)?;
    output.flush()
}
