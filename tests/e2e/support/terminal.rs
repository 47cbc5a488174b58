//! Runs a command of the real binary on a pseudo-terminal, through Python's `pty`.

use std::process::Stdio;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
};

use super::{server::Setup, within};

const RELAY: &str = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";

pub struct Terminal {
    relay: Child,
    written: Vec<u8>,
    /// How much of `written` earlier calls of `expect` have matched.
    matched: usize,
}

impl Terminal {
    pub fn open(setup: &Setup, arguments: &[&str]) -> Self {
        let binary = setup.command();
        let mut relay = Command::new("python3");
        relay.args(["-c", RELAY]).arg(binary.get_program()).args(arguments).current_dir(setup.path(""));
        relay.env_clear().envs(binary.get_envs().filter_map(|(name, value)| Some((name, value?))));
        relay.env("TERM", "xterm").env("NO_COLOR", "1").stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        Self { relay: relay.spawn().expect("python3 is needed"), written: Vec::new(), matched: 0 }
    }

    /// Waits for `text` to be written after the last text expected.
    pub async fn expect(&mut self, text: &str) {
        loop {
            let found = self.written[self.matched..].windows(text.len()).position(|window| window == text.as_bytes());
            if let Some(offset) = found {
                return self.matched += offset + text.len();
            }
            let read = within(text, self.relay.stdout.as_mut().unwrap().read_buf(&mut self.written)).await.unwrap();
            assert!(read > 0, "{text:?} never came in:\n{}", String::from_utf8_lossy(&self.written));
        }
    }

    pub async fn type_in(&mut self, keys: &str) {
        self.relay.stdin.as_mut().unwrap().write_all(keys.as_bytes()).await.unwrap();
    }

    /// The exit code, and all that was written.
    pub async fn finish(mut self) -> (Option<i32>, String) {
        within("the command", self.relay.stdout.as_mut().unwrap().read_to_end(&mut self.written)).await.unwrap();
        (self.relay.wait().await.unwrap().code(), String::from_utf8(self.written).unwrap())
    }
}
