//! A round-robin gRPC proxy in front of several servers, run by `tests/services/traefik`.

use std::{
    fs::{self, File},
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;
use tonic::transport::Channel;

use super::{eventually, port::quiet_port, proto::ListToolsRequest, server::Client};

/// It makes no health checks, so a server that is down still gets its share of the calls.
pub struct Proxy {
    /// As in `127.0.0.1:20123`.
    pub address: String,
    child: Child,
    folder: TempDir,
}

impl Proxy {
    /// Takes the servers' addresses. One that is to come back after a restart should listen on a `quiet_port`.
    pub async fn start(servers: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let address = format!("127.0.0.1:{}", quiet_port());
        let log = File::create(folder.path().join("log")).unwrap();
        let child = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/services/traefik"))
            .arg(&address)
            .args(servers)
            .current_dir(folder.path())
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        let mut proxy = Self { address, child, folder };
        eventually("the proxy to pass calls on", async || {
            assert!(proxy.child.try_wait().unwrap().is_none(), "traefik has ended");
            proxy.client().list_tools(ListToolsRequest::default()).await.is_ok()
        })
        .await;
        proxy
    }

    pub fn client(&self) -> Client {
        let channel = Channel::from_shared(format!("http://{}", self.address)).unwrap().connect_lazy();
        Client::new(channel).max_decoding_message_size(usize::MAX)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- log of the proxy ---\n{}", fs::read_to_string(self.folder.path().join("log")).unwrap());
        }
    }
}
