//! Prompts that outgrow their model's window.

use serde_json::json;

use super::*;
use crate::support::{
    events::events_of,
    prompt_sizes::{OVERFLOW, many_long_results, size},
};

fn is_summariser(request: &Request) -> bool {
    request.system().starts_with("You summarise")
}

/// A model that refuses more than `window` bytes, and writes summaries.
async fn narrow(window: usize, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Model {
    Model::start(move |request| match request {
        _ if size(request) > window => Reply::error(400, OVERFLOW),
        _ if is_summariser(request) => Reply::text(format!("Ada is named: {}", request.mentions("My name is Ada."))),
        _ => answer(request),
    })
    .await
}

#[tokio::test]
async fn old_results_give_way_to_files_that_the_node_can_read() {
    let (model, events) = many_long_results(20, 200_000).await;
    assert_eq!(events.output(), "read page 0; task quoted: true");
    // The window is learnt from one refusal, and pointers are enough.
    assert_eq!(model.requests().iter().filter(|request| size(request) > 200_000).count(), 1);
    let compactions = events_of!(events, Compacted);
    assert!(compactions.len() > 1 && compactions.iter().all(|done| done.moved_to_files > 0 && done.summary.is_empty()));
}

#[tokio::test]
async fn when_pointers_are_not_enough_the_oldest_work_is_summarised_and_its_files_stay_known() {
    let (model, events) = many_long_results(70, 48_000).await;
    assert_eq!(events.output(), "read page 0; task quoted: true");
    assert!(events_of!(events, Compacted).iter().any(|done| done.summary == "Pages were fetched."));
    let last = model.requests().pop().unwrap();
    assert!(
        last.instruction() == "Research."
            && last.user_text().starts_with("go\n")
            && last.mentions("Pages were fetched.")
    );
    assert_eq!(events.text(), events.output(), "a summary is not part of the answer");
}

#[tokio::test]
async fn old_turns_are_summarised_and_the_newest_stays() {
    let model = narrow(20_000, |request| Reply::text(format!("answer {}", request.index))).await;
    let server = Server::with_model(&model).await;
    for turn in 0..6 {
        let events = server
            .run(in_session(&format!(
                "{} {}",
                ["My name is Ada.", "More."][usize::from(turn > 0)],
                "word ".repeat(700)
            )))
            .await;
        assert_eq!(events_of!(events, Compacted).len(), usize::from(turn == 5), "turn {turn}");
    }
    let last = model.requests().pop().unwrap();
    assert!(last.user_text().starts_with("<handoff:summary of=\"the earlier conversation\">\nAda is named: true"));
    assert!(!last.mentions("answer 0"));
}

#[tokio::test]
async fn a_configured_window_is_never_overflowed() {
    let model = narrow(12_000, |request| Reply::text("ok").usage(size(request) as u64 / 3, 1)).await;
    let server = Server::setup().model(&model).env("HANDOFF_MODEL_CONTEXT_WINDOW", "4000").start().await;
    for _ in 0..8 {
        assert_eq!(server.run(in_session(&"word ".repeat(400))).await.output(), "ok");
    }
    assert!(
        model.requests().iter().all(|request| size(request) <= 12_000) && model.requests().iter().any(is_summariser)
    );
}

#[tokio::test]
async fn outputs_that_are_too_long_for_their_reader_are_cut_alike_and_can_be_read() {
    let model = narrow(100_000, |request| match (request.instruction(), request.round()) {
        ("short", _) => Reply::text("a short finding"),
        ("merge", 0) => Reply::call("read_file", json!({"name": "merge-input-1.txt", "offset": 190_000})),
        ("merge", _) => Reply::text(format!("middle read: {}", request.mentions("a middle"))),
        (name, _) => Reply::text(format!("{name} starts {0}{name} middle {0}{name} ends", "word ".repeat(40_000))),
    })
    .await;
    let containers = [sequential("root", ["all", "merge"]), parallel("all", ["a", "b", "short"])];
    let server = Server::setup().model(&model).env("HANDOFF_MAX_TOOL_RESULT_BYTES", "16KiB").start().await;
    let events = server.run(start(team_of(containers, ["a", "b", "short", "merge"]), "go")).await;
    assert_eq!(events.output(), "middle read: true");
    let fitting = model.requests_of("merge").into_iter().find(|request| size(request) <= 100_000).unwrap();
    for part in ["a starts", "a ends", "b starts", "b ends", "a short finding", "merge-input-2.txt"] {
        assert!(fitting.mentions(part), "{part}");
    }
}

#[tokio::test]
async fn a_message_that_cannot_fit_fails_in_the_providers_words() {
    let model = narrow(10_000, |_| Reply::text("ok")).await;
    let server = Server::with_model(&model).await;
    server.run(in_session("hello")).await;
    let events = server.run(in_session(&"word ".repeat(4000))).await;
    assert!(events.error().code() == ErrorCode::ContextTooLong && events.error().message.contains(OVERFLOW));
    assert_eq!(model.count(), 3);
}

#[tokio::test]
async fn a_resumed_node_has_the_compacted_prompt_and_pays_for_no_second_summary() {
    let model = narrow(20_000, |request| match request.round() {
        _ if request.tool_names().is_empty() => Reply::text("noted"),
        0 | 1 => Reply::call("fetch", json!({})),
        _ => Reply::text("done"),
    })
    .await;
    let mut server = Server::with_model(&model).await;
    server.run(in_session(&format!("My name is Ada. {}", "word ".repeat(2500)))).await;
    let mut run =
        server.open(StartRun { client_tools: vec![client_tool("fetch", json!({}))], ..in_session("Fetch.") }).await;
    let first = run.tool_call().await;
    run.answer(&first.call_id, json!("page ".repeat(4000)));
    let second = run.tool_call().await;
    assert!(events_of!(run, Compacted).iter().any(|done| done.moved_to_files == 1 && !done.summary.is_empty()));
    let before = model.requests().pop().unwrap();

    server.restart().await;
    let resumed = server.open(run.resume()).await;
    resumed.answer(&second.call_id, json!("short"));
    let events = resumed.finish().await;
    assert_eq!((events.output(), events_of!(events, Compacted).len()), ("done", 0));
    assert!(model.request(before.index + 1).messages().starts_with(before.messages()));
}
