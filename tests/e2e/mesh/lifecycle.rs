//! Deadlines, compression, heartbeats and the drain.

use std::{
    process::{Child, Command},
    time::Duration,
};

use rustix::process::Signal;
use tonic::codec::CompressionEncoding::Gzip;
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use super::*;
use crate::support::{events::events_of, model::Gate, port::quiet_port};

#[tokio::test]
async fn a_deadline_ends_the_stream_and_not_the_run() {
    let model = model().await;
    let server = Server::with_model(&model).await;
    let mut run = server.open(in_session("s", "hang")).await;
    run.until(is_delta).await;
    let hurried = Run::open(server.client(), run.resume(), &[("grpc-timeout", "2S")]).await.finish().await;
    assert_eq!(hurried.refusal().code(), Code::DeadlineExceeded);
    assert_eq!(get_session(server.client(), "s", &[]).await.unwrap().runs[0].state(), RunState::Running);
}

#[tokio::test]
async fn a_deadline_reaches_the_sources_of_a_collection() {
    let hub = Model::start(|_| Reply::hang()).await;
    let server =
        Server::setup().env("HANDOFF_SKILL_HUB_URL", hub.url()).env("HANDOFF_SOURCE_TIMEOUT", "1h").start().await;
    let output = tokio::process::Command::new("grpcurl")
        .args(["-plaintext", "-max-time", "4", "-d", r#"{"skill_hub_keywords": ["slow"]}"#, &server.address])
        .arg("handoff.v1.DelegationService/CollectResources")
        .output();
    let complaint = String::from_utf8(output.await.unwrap().stderr).unwrap();
    assert!(complaint.contains("DeadlineExceeded"), "{complaint}");
    hub.wait_for(1).await.dropped().await;
}

#[tokio::test]
async fn responses_are_compressed_only_if_the_request_was() {
    let server = Server::setup().start().await;
    let accepting = server.client().accept_compressed(Gzip);
    for (mut client, expected) in [(accepting.clone(), None), (accepting.send_compressed(Gzip), Some("gzip"))] {
        let response = client.list_tools(ListToolsRequest::default()).await.unwrap();
        assert_eq!(response.metadata().get("grpc-encoding").map(|value| value.to_str().unwrap()), expected);
        assert_eq!(response.into_inner().tools.len(), 2);
    }
}

#[tokio::test]
async fn a_message_past_the_limit_is_resource_exhausted() {
    let server = Server::setup().env("HANDOFF_MAX_REQUEST_BYTES", "10KB").start().await;
    let request = CallToolRequest { arguments_json: " ".repeat(1 << 20), ..Default::default() };
    for mut client in [server.client(), server.client().send_compressed(Gzip)] {
        assert_eq!(client.call_tool(request.clone()).await.unwrap_err().code(), Code::ResourceExhausted);
    }
}

#[tokio::test]
async fn a_drain_turns_health_off_lets_work_finish_and_ends_at_its_deadline() {
    let gate = Gate::default();
    let held = gate.clone();
    let model = Model::start(move |request| match request.instruction() {
        "hang" => Reply::text("…").and_hang(),
        _ => Reply::text("almost ").wait(&held).and_text("done"),
    })
    .await;
    let mut server = Server::setup().model(&model).env("HANDOFF_DRAIN_TIMEOUT", "5s").start().await;
    let (mut finishing, mut stuck) =
        (server.open(in_session("a", "a")).await, server.open(in_session("b", "hang")).await);
    finishing.until(is_delta).await;
    stuck.until(is_delta).await;
    let mut watches = Vec::new();
    for service in ["", "handoff.v1.DelegationService"] {
        let request = HealthCheckRequest { service: service.into() };
        let mut watch = HealthClient::new(server.channel()).watch(request).await.unwrap().into_inner();
        assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
        watches.push(watch);
    }

    server.signal(Signal::TERM);
    for watch in &mut watches {
        assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    }
    gate.open();
    assert_eq!(server.run(in_session("c", "a")).await.refusal().code(), Code::Unavailable);
    assert_eq!(finishing.finish().await.output(), "almost done");
    assert_eq!(stuck.finish().await.refusal().code(), Code::Unavailable);
    // The watchers never leave.
    assert!(server.exited().await.success());
}

/// nginx with the shipped settings, but for the addresses and a short idle timeout.
struct Nginx(Child);

impl Nginx {
    async fn start(server: &Server) -> (Self, Client) {
        let address = format!("127.0.0.1:{}", quiet_port());
        let site = include_str!("../../../deploy/nginx.conf")
            .replace("127.0.0.1:50051", &server.address)
            .replace("127.0.0.1:8080", &address)
            .replace("grpc_read_timeout 60s", "grpc_read_timeout 3s");
        let folders =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path tmp;")).concat();
        let config = format!(
            "user root; daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {folders} {site} }}"
        );
        let folder = server.setup.clone().file("nginx.conf", config).path("");
        let child = Command::new("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder).spawn();
        let nginx = Self(child.expect("these tests need nginx on PATH"));
        let client =
            Client::new(tonic::transport::Channel::from_shared(format!("http://{address}")).unwrap().connect_lazy());
        eventually("nginx", async || client.clone().list_tools(ListToolsRequest::default()).await.is_ok()).await;
        (nginx, client)
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[tokio::test]
async fn heartbeats_carry_a_run_through_a_proxys_idle_timeout() {
    let model = Model::start_async(async |_| {
        tokio::time::sleep(Duration::from_secs(7)).await;
        Reply::text("at last")
    })
    .await;
    let through_nginx = async |heartbeat: &str| {
        let server = Server::setup().model(&model).env("HANDOFF_HEARTBEAT", heartbeat).start().await;
        let (_nginx, client) = Nginx::start(&server).await;
        Run::open(client, in_session("s", "a"), &[]).await.finish().await
    };
    let (beating, silent) = tokio::join!(through_nginx("200ms"), through_nginx("1h"));
    assert_eq!(beating.output(), "at last");
    let heartbeats = beating.all.iter().filter(|response| matches!(response.event, Some(Event::Heartbeat(_))));
    assert_eq!(heartbeats.map(|response| response.sequence).max(), Some(0));
    assert!(events_of!(silent, RunFinished).is_empty(), "the proxy let a silent stream live, so this shows nothing");
}
