//! What a process prints.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
};

use tokio::{io::AsyncReadExt, net::unix::pipe};

/// One of its streams.
pub struct Output {
    pipe: pipe::Receiver,
    open: bool,
    data: Vec<u8>,
}

impl Output {
    /// Also returns the end that the process writes to.
    pub fn new() -> io::Result<(Self, io::PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let pipe = pipe::Receiver::from_owned_fd(OwnedFd::from(reader))?;
        Ok((Self { pipe, open: true, data: Vec::new() }, writer))
    }

    pub fn size(&self) -> u64 {
        self.data.len() as u64
    }

    /// Returns when more has been read, and never once the stream has ended. It is safe to cancel.
    pub async fn read_more(&mut self) {
        if !self.open {
            std::future::pending::<()>().await;
        }
        self.data.reserve(8192);
        self.open = self.pipe.read_buf(&mut self.data).await.is_ok_and(|count| count > 0);
    }

    /// Everything printed since the last time, with what is still in the pipe.
    pub fn take(&mut self) -> String {
        // The pipe is read directly, since the runtime may not have noticed yet that it is ready.
        let waiting = rustix::io::ioctl_fionread(self.pipe.as_fd()).unwrap_or(0);
        let mut rest = vec![0; waiting as usize];
        let count = rustix::io::read(self.pipe.as_fd(), &mut rest[..]).unwrap_or(0);
        self.data.extend_from_slice(&rest[..count]);
        String::from_utf8_lossy(&std::mem::take(&mut self.data)).into_owned()
    }
}

/// The end of a text, where the reason for a failure usually is.
pub fn tail(text: &str, max_bytes: usize) -> String {
    let text = text.trim_end();
    match text.len().checked_sub(max_bytes) {
        Some(start @ 1..) => format!("…{}", &text[text.ceil_char_boundary(start)..]),
        _ => text.to_owned(),
    }
}
