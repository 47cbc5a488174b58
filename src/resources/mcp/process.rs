//! Starts a stdio server so that it, and all that it starts, ends with us.

use std::process::Stdio;

use futures::StreamExt;
use rmcp::transport::TokioChildProcess;
use tokio::{
    process::{Child, ChildStderr, Command},
    task::JoinHandle,
};
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

use super::config::{Program, Secrets};
use crate::base::shorten;

/// Waits for the end of its input, which comes even if we are killed, and then ends its process group.
const WATCHDOG: &str = "trap '' TERM; read _; kill -TERM 0; sleep 2; kill -KILL 0";
const MAX_LOG_LINE_BYTES: usize = 64 << 10;

pub struct Process {
    pub transport: TokioChildProcess,
    /// Dropping it ends the server. It is missing where there is no shell.
    pub watchdog: Option<Child>,
    /// The last line of its standard error, once that closes.
    pub last_words: JoinHandle<String>,
}

pub fn start(name: &str, program: &Program, secrets: &Secrets) -> Result<Process, String> {
    let mut command = Command::new(&program.command);
    command.args(&program.arguments).env_clear().envs(&program.environment);
    if let Some(folder) = &program.folder {
        if !folder.is_dir() {
            return Err(r#"its "cwd" is not a folder"#.to_owned());
        }
        command.current_dir(folder);
    }
    let watchdog = Command::new("/bin/sh")
        .args(["-c", WATCHDOG])
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .ok();
    if let Some(group) = watchdog.as_ref().and_then(Child::id) {
        command.process_group(group.cast_signed());
    }
    let (transport, errors) = TokioChildProcess::builder(command)
        .process_tree_cleanup(watchdog.is_none())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| format!("the command {:?} did not start: {error}", program.command))?;
    Ok(Process { transport, watchdog, last_words: tokio::spawn(log(name.to_owned(), errors, secrets.clone())) })
}

async fn log(server: String, errors: Option<ChildStderr>, secrets: Secrets) -> String {
    let mut last = String::new();
    let Some(errors) = errors else { return last };
    let codec = AnyDelimiterCodec::new_with_max_length(b"\r\n".to_vec(), Vec::new(), MAX_LOG_LINE_BYTES);
    let mut lines = FramedRead::new(errors, codec);
    while let Some(Ok(line)) = lines.next().await {
        let line = String::from_utf8_lossy(&line);
        if !line.trim().is_empty() {
            last = shorten(&secrets.hide(line.trim()), 300);
            tracing::debug!(server, line = last, "an MCP server wrote to standard error");
        }
    }
    // After a line that is too long the pipe must still be drained, or the server would block.
    let _ = tokio::io::copy(&mut lines.into_inner(), &mut tokio::io::sink()).await;
    last
}
