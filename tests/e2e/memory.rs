//! Payloads that would not fit at once, in a server whose memory the kernel caps.

use std::sync::Arc;

use futures::future::join_all;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;
use tonic::{Code, Status, codec::CompressionEncoding};

use crate::support::{
    Model, Reply, Server,
    events::{Event, Events, Run},
    eventually,
    proto::*,
    server::Setup,
    teams::*,
};

const MIB: usize = 1 << 20;
const SETTING: &str = "HANDOFF_MAX_BYTES_IN_FLIGHT";

/// A server that has run once, and may then take only `headroom` more bytes. Past that, it aborts.
async fn capped(setup: Setup, in_flight: &str, headroom: usize) -> Server {
    // A fixed threshold makes the allocator give large blocks back, so that the cap is on what is in use.
    let steady = [("TOKIO_WORKER_THREADS", "2"), ("MALLOC_MMAP_THRESHOLD_", "65536")];
    let server = setup.env(SETTING, in_flight).envs(steady).start().await;
    server.run(start(agent("Warm up."), "go")).await.output();
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let used = status.lines().find_map(|line| line.strip_prefix("VmData:")?.trim().strip_suffix(" kB")).unwrap();
    let cap = Some(used.parse::<u64>().unwrap() * 1024 + headroom as u64);
    prlimit(Pid::from_raw(server.pid() as i32), Resource::Data, Rlimit { current: cap, maximum: cap }).unwrap();
    server
}

/// Reads each request to its end after a pause, and keeps none.
async fn forgetful_model() -> String {
    use futures::StreamExt;
    let answer = async |body: axum::body::Body| {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        body.into_data_stream().for_each(async |_| ()).await;
        json!({"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}).to_string()
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    url
}

fn fan(nodes: usize) -> AgentBlueprint {
    let ids: Vec<_> = (0..nodes).map(|number| format!("n{number}")).collect();
    team([parallel("root", ids.clone())].into_iter().chain(ids.iter().map(|id| llm(id, "Work."))))
}

#[track_caller]
fn assert_no_room(status: &Status) {
    assert!(status.code() == Code::ResourceExhausted && status.message().contains(SETTING), "{status}");
}

/// The run, if it was accepted.
async fn begin(mut run: Run) -> Result<Run, Events> {
    match run.next().await {
        Some(_) => Ok(run),
        None => Err(run.finish().await),
    }
}

#[tokio::test]
async fn a_long_message_to_many_nodes_waits_for_room() {
    let setup = Server::setup().env("MODEL_AGENT_API_BASE", forgetful_model().await).env("MODEL_AGENT_NAME", "m");
    let server = capped(setup, "24MiB", 60 * MIB).await;
    let message = "x".repeat(MIB / 2);
    for events in join_all((0..3).map(|_| server.run(start(fan(99), &message)))).await {
        assert_eq!(events.usage().model_calls, 99);
        assert_eq!(events.state(), RunState::Completed);
    }
}

#[tokio::test]
async fn one_tenant_cannot_take_all_the_room_even_with_gzip() {
    let model =
        Model::start(|request| if request.instruction() == "Hang." { Reply::hang() } else { Reply::text("ok") }).await;
    let setup = Server::setup().model(&model).env("HANDOFF_TRUST_TENANT_HEADER", "true");
    let server = setup.env(SETTING, "16MiB").start().await;
    let open = async |tenant: &str, instruction: &str| {
        let client = server.client().send_compressed(CompressionEncoding::Gzip);
        let request = start(agent(instruction), &"x".repeat(200_000));
        Run::open(client, request, &[("x-tenant-id", tenant)]).await
    };
    let mut held = Vec::new();
    let refused = loop {
        match begin(open("a", "Hang.").await).await {
            Ok(run) => held.push(run),
            Err(refused) => break refused,
        }
        assert!(held.len() < 20, "a quarter of 16 MiB has room for fewer");
    };
    assert_no_room(refused.refusal());
    assert!(held.len() > 2 && refused.refusal().message().starts_with("the tenant"));
    assert_eq!(open("b", "Answer.").await.finish().await.output(), "ok");

    for run in held {
        run.send(Cancel {});
        assert_eq!(run.finish().await.state(), RunState::Cancelled);
    }
    assert_eq!(open("a", "Answer.").await.finish().await.output(), "ok");
}

#[tokio::test]
async fn a_flood_of_requests_is_refused_and_not_buffered() {
    let model = Model::start(|_| Reply::text("ok")).await;
    let server = capped(Server::setup().model(&model), "16MiB", 60 * MIB).await;
    let arguments_json = json!({"padding": "x".repeat(MIB)}).to_string();
    let mut client = server.client();
    let call = |_| {
        let (mut client, arguments_json) = (client.clone(), arguments_json.clone());
        async move { client.call_tool(CallToolRequest { name: "none".into(), arguments_json, ..Default::default() }).await }
    };
    let refusals: Vec<_> = join_all((0..150).map(call)).await.into_iter().filter_map(Result::err).collect();
    assert!((1..150).contains(&refusals.len()), "{}", refusals.len());
    refusals.iter().for_each(assert_no_room);

    client = client.send_compressed(CompressionEncoding::Gzip);
    let bomb = CallToolRequest { arguments_json: " ".repeat(17 * MIB), ..Default::default() };
    assert!(client.call_tool(bomb).await.unwrap_err().message().contains("HANDOFF_MAX_REQUEST_BYTES"));
}

#[tokio::test]
async fn replies_and_tool_results_larger_than_the_room_all_arrive() {
    let long = Arc::new("y".repeat(20_000));
    let model = Model::start(move |request| match (request.instruction(), request.round()) {
        ("Work.", _) => Reply::chunks([long.as_str(); 10]),
        ("Ask.", 0) => (0..7).fold(Reply::call("big", json!({})), |reply, _| reply.and_call("big", json!({}))),
        _ => Reply::text("ok"),
    })
    .await;
    let server = capped(Server::setup().model(&model), "2MiB", 60 * MIB).await;
    assert!(server.run(start(fan(8), "go")).await.output().len() > 8 * 200_000);

    let asking = StartRun { client_tools: vec![client_tool("big", json!({}))], ..start(agent("Ask."), "go") };
    let mut run = server.open(asking).await;
    for _ in 0..8 {
        let call = run.tool_call().await;
        run.answer(&call.call_id, json!("z".repeat(MIB / 2)));
    }
    assert_eq!(run.finish().await.output(), "ok");
}

#[tokio::test]
async fn readers_that_do_not_read_hold_no_more_than_the_room() {
    let model =
        Model::start(|request| Reply::text("y".repeat(if request.instruction() == "Long." { MIB } else { 1 }))).await;
    let server = capped(Server::setup().model(&model), "32MiB", 70 * MIB).await;
    let file = Attachment { name: "a.bin".into(), data: vec![7; 3 * MIB].into(), ..Default::default() };
    let first = StartRun { session_id: "s".into(), attachments: vec![file], ..start(agent("Long."), "go") };
    assert_eq!(server.run(first).await.output().len(), MIB);

    // Each has its own connection with a small window, as callers who have stopped reading do.
    let stalled = || {
        let endpoint = tonic::transport::Channel::from_shared(format!("http://{}", server.address)).unwrap();
        crate::support::server::Client::new(endpoint.initial_stream_window_size(16 << 10).connect_lazy())
    };
    let watch = || ResumeRun { session_id: "s".into(), watch_only: true, ..Default::default() };
    let watchers = join_all((0..40).map(|_| Run::open(stalled(), watch(), &[]))).await;
    let download = || GetArtifactRequest { session_id: "s".into(), name: "a.bin".into(), ..Default::default() };
    let downloads: Vec<_> = (0..40).map(|_| (stalled(), download())).collect();
    let downloads = downloads
        .into_iter()
        .map(|(mut client, request)| tokio::spawn(async move { client.get_artifact(request).await }));
    let downloads: Vec<_> = downloads.collect();

    let session = || GetSessionRequest { session_id: "s".into(), ..Default::default() };
    eventually("the room to fill", async || {
        server.client().get_session(session()).await.inspect_err(assert_no_room).is_err()
    })
    .await;
    assert_eq!(server.run(start(agent("Short."), "go")).await.output(), "y");

    drop(watchers);
    downloads.iter().for_each(tokio::task::JoinHandle::abort);
    drop(downloads);
    eventually("the room to be given back", async || server.client().get_session(session()).await.is_ok()).await;
    assert_eq!(server.run(watch()).await.output().len(), MIB);
}

#[tokio::test]
async fn runs_that_outgrow_the_room_make_way_and_finish_later() {
    let model = Model::start(|request| match request.round() {
        0..12 => Reply::call("note", json!({})),
        _ => Reply::text("ok"),
    })
    .await;
    let server = Server::setup().model(&model).env(SETTING, "1MiB").start().await;
    let noting = || StartRun { client_tools: vec![client_tool("note", json!({}))], ..start(agent("Note."), "go") };
    let answer = async |run: &mut Run, calls: usize| {
        for _ in 0..calls {
            let Some(call) = next_call(run).await else { return };
            run.answer(&call.call_id, json!("z".repeat(25_000)));
        }
    };
    let (mut first, mut second) = (server.open(noting()).await, server.open(noting()).await);
    second.next().await;
    answer(&mut first, 8).await;
    let waiting = next_call(&mut first).await.unwrap();
    answer(&mut second, 12).await;
    let released = second.finish().await;
    assert!(released.refusal().code() == Code::Unavailable && released.refusal().message().contains(SETTING));

    first.answer(&waiting.call_id, json!("z"));
    answer(&mut first, 3).await;
    assert_eq!(first.finish().await.output(), "ok");
    let mut resumed = server.open(released.resume()).await;
    answer(&mut resumed, 12).await;
    assert_eq!(resumed.finish().await.output(), "ok");
}

async fn next_call(run: &mut Run) -> Option<ToolCall> {
    loop {
        if let Some(Event::ToolCall(call)) = run.next().await?.event {
            return Some(call);
        }
    }
}
