//! A SQLite store on a disk that is really full.
#![cfg(target_os = "linux")]

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use rustix::process::Signal;
use tonic::Code;
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use super::{
    storage::{delete, say},
    *,
};
use crate::support::{Model, model::Gate, server::Setup};

/// Runs the calling test again in a mount namespace of its own, where it can have a small disk. It gets that disk's
/// folder there, and `None` here once it has passed there.
fn small_disk(size: &str) -> Option<PathBuf> {
    if let Some(disk) = std::env::var_os("SMALL_DISK") {
        return Some(disk.into());
    }
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new("unshare")
        .args(["--map-root-user", "--mount", "sh", "-c"])
        .arg(format!(r#"mount -t tmpfs -o size={size} tmpfs "$SMALL_DISK" && exec "$0" --exact "$1""#))
        .arg(std::env::current_exe().unwrap())
        .arg(std::thread::current().name().unwrap())
        .env("SMALL_DISK", folder.path())
        .output()
        .expect("this test needs unshare on PATH");
    let report = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(report.contains("ok. 1 passed"), "{report}");
    None
}

fn on(disk: &Path, model: &Model) -> Setup {
    let store = format!("sqlite:{}", disk.join("store.db").display());
    Server::setup().model(model).env("HANDOFF_STORE", store).env("HANDOFF_LEASE_TIME", "2s")
}

/// Takes whatever room is left, as another program might.
fn fill(disk: &Path, name: &str) {
    fs::write(disk.join(name), vec![1; 32 << 20]).unwrap_err();
}

#[tokio::test]
async fn a_full_disk_stops_runs_and_loses_nothing() {
    let Some(disk) = small_disk("4m") else { return };
    let gate = Gate::default();
    let long = "x".repeat(1_000_000);
    let model =
        Model::script([Reply::text("one"), Reply::empty().wait(&gate).and_text(&long), Reply::text("two")]).await;
    let server = on(&disk, &model).start().await;
    let health = async || {
        let response = HealthClient::new(server.channel()).check(HealthCheckRequest::default()).await;
        response.unwrap().into_inner().status()
    };
    let team = team([sequential("root", ["first", "second"]), llm("first", "First."), llm("second", "Second.")]);
    let run = server.open(named("s", start(team, "go"))).await;
    model.wait_for(2).await;

    fill(&disk, "filler");
    gate.open();
    let stopped = run.finish().await;
    let refused = server.run(attach("data.bin", long, say("other", "go"))).await;
    for status in [stopped.refusal(), refused.refusal()] {
        assert_eq!(status.code(), Code::Unavailable);
        assert!(status.message().contains("disk is full"), "{status:?}");
    }
    assert_eq!(get_session(server.client(), "s").await.unwrap().runs.len(), 1);

    fs::remove_file(disk.join("filler")).unwrap();
    eventually("the server to be healthy", async || health().await == ServingStatus::Serving).await;
    assert_eq!(server.run(stopped.resume()).await.output(), "two");
    assert_eq!(model.requests_of("First.").len(), 1);
}

#[tokio::test]
async fn on_a_full_disk_a_server_restarts_and_deleting_frees_room() {
    let Some(disk) = small_disk("16m") else { return };
    let model = Model::start(|_| Reply::text("ok")).await;
    let mut server = on(&disk, &model).start().await;
    let upload = |session: usize, bytes| attach("data.bin", vec![7; bytes], say(&session.to_string(), "keep this"));
    let mut sessions = 0;
    for (round, signal) in [None, Some(Signal::KILL), Some(Signal::TERM)].into_iter().enumerate() {
        let oldest = sessions;
        for bytes in [1_000_000, 50_000] {
            while server.run(upload(sessions, bytes)).await.status.is_none() {
                sessions += 1;
            }
            sessions += 1;
        }
        fill(&disk, &format!("filler-{round}"));
        if let Some(signal) = signal {
            server.signal(signal);
            server.exited().await;
            server.restart().await;
        }

        // The last session is kept, so that its pages have to move before the file can shrink.
        for session in oldest..sessions - 3 {
            delete(&server, &session.to_string()).await;
        }
        let size = || disk.join("store.db").metadata().unwrap().len();
        eventually("the file to shrink", async || size() < 4 << 20).await;
        let kept = sessions;
        eventually("room for an upload", async || server.run(upload(kept, 500_000)).await.status.is_none()).await;
        assert_eq!(artifact(server.client(), &kept.to_string(), "data.bin").await.len(), 500_000);
        fs::remove_file(disk.join(format!("filler-{round}"))).unwrap();
    }
}

#[tokio::test]
async fn an_upload_that_does_not_fit_leaves_the_room_to_others() {
    let Some(disk) = small_disk("16m") else { return };
    let model = Model::start(|_| Reply::text("ok")).await;
    let server = on(&disk, &model).start().await;
    let upload = |session, bytes| attach("data.bin", vec![7; bytes], say(session, "keep this"));

    let refused = server.run(upload("large", 15 << 20)).await;
    assert!(refused.refusal().message().contains("disk is full"), "{:?}", refused.status);
    assert_eq!(server.run(say("small", "go")).await.output(), "ok");
    assert_eq!(get_session(server.client(), "large").await.unwrap(), GetSessionResponse::default());

    eventually("its parts to go", async || disk.join("store.db").metadata().unwrap().len() < 1 << 20).await;
    assert_eq!(server.run(upload("smaller", 3 << 20)).await.output(), "ok");
    assert!(artifact(server.client(), "smaller", "data.bin").await == vec![7; 3 << 20]);
}
