//! Joining, leaving and rejoining a run on one server.

use tonic::Code;

use super::*;
use crate::support::{
    Model,
    events::{Run, events_of},
    model::Gate,
};

fn two_steps() -> AgentBlueprint {
    team([sequential("root", ["first", "second"]), llm("first", "First."), llm("second", "Second.")])
}

/// The first step stops in the middle of its reply until the gate opens.
async fn gated_model() -> (Model, Gate) {
    let gate = Gate::default();
    let replies = [Reply::text("one ").wait(&gate).and_text("two"), Reply::text("three")];
    (Model::script(replies).await, gate)
}

#[tokio::test]
async fn every_listener_gets_exactly_what_follows_its_sequence() {
    let (model, gate) = gated_model().await;
    let server = Server::with_model(&model).await;
    let mut first = server.open(named("s", start(two_steps(), "go"))).await;
    let middle = first.until(is_delta).await.sequence;
    let (mut watcher, rejoined) = (server.open(watch("s")).await, server.open(first.resume()).await);
    watcher.until(is_delta).await;
    gate.open();

    let whole = first.finish().await;
    assert_eq!(whole.output(), "three");
    assert!(whole.all.is_sorted_by(|earlier, later| earlier.sequence < later.sequence));
    let after = |sequence| whole.all.iter().filter(|event| event.sequence > sequence).cloned().collect::<Vec<_>>();
    assert_eq!(watcher.finish().await.all, whole.all);
    assert_eq!(rejoined.finish().await.all, after(middle));
    for after_sequence in whole.all.iter().map(|event| event.sequence) {
        let late = server.run(ResumeRun { after_sequence, ..from_start("s") }).await;
        assert_eq!((late.status.map(|status| status.code()), late.all), (None, after(after_sequence)));
    }
    assert_eq!(model.count(), 2);
}

#[tokio::test]
async fn a_stream_in_the_middle_of_a_reply_still_takes_input() {
    let gates: [Gate; 3] = Default::default();
    let reply = gates.iter().fold(Reply::text("0"), |reply, gate| reply.wait(gate).and_text("+"));
    let model = Model::script([reply.and_hang()]).await;
    let server = Server::with_model(&model).await;
    let mut run = server.open(named("s", start(agent("Say."), "go"))).await;
    for gate in &gates[..2] {
        run.until(is_delta).await;
        gate.open();
    }
    run.until(is_delta).await;
    run.answer("no such call", json!(1));
    let refused = run.finish().await;
    assert_eq!((refused.text().as_str(), refused.refusal().code()), ("0++", Code::InvalidArgument));

    let mut resumed = server.open(refused.resume()).await;
    gates[2].open();
    resumed.until(is_delta).await;
    resumed.send(Cancel {});
    let resumed = resumed.finish().await;
    assert_eq!((resumed.text().as_str(), resumed.state()), ("+", RunState::Cancelled));
}

#[tokio::test]
async fn a_run_goes_on_through_a_short_absence() {
    let (model, gate) = gated_model().await;
    let server = Server::setup().model(&model).env(GRACE, "1h").start().await;
    let mut run = server.open(named("s", start(two_steps(), "go"))).await;
    run.until(is_delta).await;
    let resume = run.resume();
    drop(run);
    gate.open();

    reaches(&server, "s", RunState::Completed).await;
    assert_eq!(server.run(resume).await.text(), "twothree");
}

#[tokio::test]
async fn a_run_with_only_watchers_is_suspended_until_a_resume() {
    // It calls a tool that does not exist, again and again, until the gate opens.
    let gate = Gate::default();
    let held = gate.clone();
    let model = Model::start_async(move |_| {
        let gate = held.clone();
        async move {
            let opened = tokio::time::timeout(std::time::Duration::from_millis(200), gate.opened()).await;
            if opened.is_ok() { Reply::text("done") } else { Reply::call("dawdle", json!({})) }
        }
    })
    .await;
    let server = Server::setup().model(&model).env(GRACE, "100ms").start().await;
    let mut run = server.open(named("s", start(agent("Work."), "go"))).await;
    run.tool_call().await;
    let watcher = server.open(watch("s")).await;
    drop(run);

    let watched = watcher.finish().await;
    assert_eq!(events_of!(watched, RunSuspended), [&RunSuspended { call_ids: vec![] }]);
    let calls = model.count();
    assert_eq!(server.run(watch("s")).await.all, watched.all);
    assert_eq!(reaches(&server, "s", RunState::Suspended).await.usage.unwrap().model_calls as usize, calls);

    gate.open();
    assert_eq!(server.run(watched.resume()).await.output(), "done");
    assert_eq!(model.count(), calls + 1);
}

#[tokio::test]
async fn a_detached_run_needs_no_listener() {
    let (model, gate) = gated_model().await;
    let server = Server::setup().model(&model).env(GRACE, "1ms").start().await;
    let mut run = server.open(StartRun { detach: true, ..named("s", start(two_steps(), "go")) }).await;
    run.until(is_delta).await;
    drop(run);
    // Far past the grace period.
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    gate.open();
    assert_eq!(reaches(&server, "s", RunState::Completed).await.output, "three");
}

#[tokio::test]
async fn a_call_that_nobody_can_answer_suspends_the_run_and_is_stated_again() {
    let model = Model::start(ask_and_tell).await;
    let server = Server::with_model(&model).await;
    let suspended = server.run(with_ask(named("s", start(agent("Ask."), "go")))).await;
    let call = suspended.tool_calls()[0].clone();
    assert_eq!(events_of!(suspended, RunSuspended)[0].call_ids, [call.call_id.as_str()]);

    let (mut first, mut second) = (server.open(suspended.resume()).await, server.open(suspended.resume()).await);
    assert_eq!([first.tool_call().await, second.tool_call().await], [call.clone(), call.clone()]);
    assert_eq!(first.last_sequence(), 0);
    second.answer(&call.call_id, json!("first"));
    second.answer(&call.call_id, json!("second"));
    for listener in [first, second] {
        assert_eq!(listener.finish().await.output(), r#"told "first""#);
    }
    assert_eq!(model.count(), 2);
}

#[tokio::test]
async fn a_new_start_cancels_a_suspended_run() {
    let model = Model::script([Reply::call("ask", json!({})), Reply::text("moved on")]).await;
    let server = Server::with_model(&model).await;
    let suspended = server.run(with_ask(named("s", start(agent("Ask."), "one")))).await;
    let next = server.run(StartRun { session_id: "s".into(), ..start(agent("Say."), "two") }).await;
    assert_eq!(next.output(), "moved on");

    let rest = server.run(suspended.resume()).await;
    assert_eq!(rest.state(), RunState::Cancelled);
    assert!(events_of!(rest, ToolResult)[0].is_error);
}

#[tokio::test]
async fn a_start_with_a_run_id_can_be_sent_again() {
    let (model, gate) = gated_model().await;
    let mut server = Server::with_model(&model).await;
    let request = attach("a.txt", "text", named("s", start(two_steps(), "go")));
    let mut racing: Vec<Run> = futures::future::join_all((0..4).map(|_| server.open(request.clone()))).await;
    racing[0].until(is_delta).await;

    let other_run = server.run(StartRun { run_id: "other".into(), ..request.clone() }).await;
    assert_eq!(other_run.refusal().code(), Code::FailedPrecondition);
    gate.open();
    let whole = racing.remove(0).finish().await;
    for joined in racing {
        assert_eq!(joined.finish().await.all, whole.all);
    }

    server.restart().await;
    assert_eq!(server.run(request.clone()).await.all, whole.all);
    for changed in [StartRun { message: "other".into(), ..request.clone() }, attach("a.txt", "other", request)] {
        assert_eq!(server.run(changed).await.refusal().code(), Code::AlreadyExists);
    }
    assert_eq!(model.count(), 2);
    assert_eq!(get_session(server.client(), "s").await.unwrap().artifacts.len(), 1);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_listener_that_reads_nothing_neither_stalls_its_run_nor_is_buffered_for() {
    const LISTENERS: usize = 24;
    const CHUNKS: usize = 1000;
    let chunk = "x".repeat(2000);
    let gate = Gate::default();
    let long = Reply::text("start").wait(&gate);
    let model = Model::script([(0..CHUNKS).fold(long, |reply, _| reply.and_text(&chunk)), Reply::text("end")]).await;
    let server = Server::with_model(&model).await;
    let resident_bytes = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with("RssAnon:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() * 1024
    };
    // With a small window, what the caller has not read stays at the server.
    let narrow_client = || {
        let endpoint = tonic::transport::Channel::from_shared(format!("http://{}", server.address)).unwrap();
        Client::new(endpoint.initial_stream_window_size(16_384).connect_lazy())
    };
    let mut deaf = vec![Run::open(narrow_client(), named("s", start(two_steps(), "go")), &[]).await];
    deaf[0].until(is_delta).await;
    for _ in 1..LISTENERS {
        deaf.push(Run::open(narrow_client(), watch("s"), &[]).await);
    }
    let before = resident_bytes();
    gate.open();

    reaches(&server, "s", RunState::Completed).await;
    // Each listener is owed the text twice: as deltas, and as the node's output.
    let owed = LISTENERS * 2 * CHUNKS * chunk.len();
    let growth = resident_bytes().saturating_sub(before);
    assert!(growth < owed / 2, "the server grew by {growth} bytes while listeners were owed {owed}");
    let caught_up = deaf.remove(0).finish().await;
    assert!(caught_up.text() == format!("start{}end", chunk.repeat(CHUNKS)));
}
