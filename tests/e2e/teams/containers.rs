use serde_json::json;

use super::*;
use crate::support::{
    events::{Event, events_of},
    model::Gate,
};

fn answers(events: &Events) -> Vec<&str> {
    let is_answer = |event: &Option<Event>| matches!(event, Some(Event::NodeStarted(started)) if started.answer);
    events.all.iter().filter(|response| is_answer(&response.event)).map(|response| response.node.as_str()).collect()
}

#[tokio::test]
async fn a_sequence_passes_outputs_on_and_its_last_child_answers() {
    let model = Model::start(sign).await;
    let events = run(&model, team_of([sequential("root", ["a", "b", "c"])], ["a", "b", "c"])).await;
    assert_eq!(events.output(), "<c>");
    assert_eq!(shown_to(&model, "c"), [["a", "b"]]);
    assert_eq!(events.started_nodes(), ["root", "a", "b", "c"]);
    assert_eq!(answers(&events), ["c"]);
    assert!(events.all.is_sorted_by(|a, b| a.sequence < b.sequence));
    let root = &events.all.iter().find(|response| response.node == "root").unwrap().execution_id;
    let parents: Vec<_> = events_of!(events, NodeStarted).iter().map(|started| &started.parent_execution_id).collect();
    assert_eq!(parents, ["", root, root, root]);
    assert_eq!(events.node("root").usage.as_ref().unwrap().model_calls, 3);
}

#[tokio::test]
async fn a_parallel_answers_with_every_branch_in_declared_order() {
    let gate = Gate::default();
    let held = gate.clone();
    let model = Model::start(
        move |request| if request.instruction() == "a" { sign(request).wait(&held) } else { sign(request) },
    )
    .await;
    let server = Server::with_model(&model).await;
    let mut run = server.open(start(team_of([parallel("root", ["a", "b"])], ["a", "b"]), "go")).await;
    run.until(|event| matches!(event, Event::NodeFinished(_))).await;
    gate.open();
    let events = run.finish().await;
    assert_eq!(events.output(), "## a\n\n<a>\n\n## b\n\n<b>");
    assert_eq!(answers(&events), ["root"]);
    assert!(model.requests().iter().all(|request| shown(request).is_empty()));
}

#[tokio::test]
async fn a_second_parallel_sees_all_of_the_first() {
    let model = Model::start(sign).await;
    let containers = [sequential("root", ["one", "two"]), parallel("one", ["a", "b"]), parallel("two", ["c", "d"])];
    run(&model, team_of(containers, ["a", "b", "c", "d"])).await;
    assert_eq!(shown_to(&model, "c"), [["a", "b"]]);
    assert_eq!(shown_to(&model, "d"), [["a", "b"]]);
}

#[tokio::test]
async fn a_reviewers_feedback_reaches_every_branch() {
    let model = Model::start(sign).await;
    let containers = [looped("root", ["both", "review"], 2), parallel("both", ["a", "b"])];
    run(&model, team_of(containers, ["a", "b", "review"])).await;
    for branch in ["a", "b"] {
        assert_eq!(shown_to(&model, branch), [vec![], vec!["a", "b", "review"]]);
    }
}

#[tokio::test]
async fn max_concurrency_holds_children_back() {
    let model = Model::start(sign).await;
    let root = parallel("root", ["a", "b", "c"]).with_parallel(|node| node.max_concurrency = Some(1));
    let events = run(&model, team_of([root], ["a", "b", "c"])).await;
    let steps = events.all.iter().filter_map(|response| match response.event {
        Some(Event::NodeStarted(_)) => Some(format!("+{}", response.node)),
        Some(Event::NodeFinished(_)) => Some(format!("-{}", response.node)),
        _ => None,
    });
    assert_eq!(steps.collect::<String>(), "+root+a-a+b-b+c-c-root");
}

#[tokio::test]
async fn a_failing_branch_is_named_and_finished_work_is_kept() {
    let gate = Gate::default();
    let held = gate.clone();
    let model = Model::start_async(move |request| {
        let held = held.clone();
        async move {
            match request.instruction() {
                "bad" => {
                    held.opened().await;
                    Reply::error(400, "the provider's words")
                }
                "slow" => Reply::hang(),
                _ => sign(&request),
            }
        }
    })
    .await;
    let server = Server::with_model(&model).await;
    let containers = [sequential("root", ["all", "after"]), parallel("all", ["good", "bad", "slow"])];
    let mut run = server.open(start(team_of(containers, ["good", "bad", "slow", "after"]), "go")).await;
    run.until(|event| matches!(event, Event::NodeFinished(_))).await;
    model.wait_for(3).await;
    gate.open();
    let events = run.finish().await;

    assert_eq!((events.state(), events.finished().output.as_str()), (RunState::Failed, ""));
    let message = &events.error().message;
    assert!(message.starts_with("bad: ") && message.contains("the provider's words"), "{message}");
    assert_eq!(events.node("good").output, "<good>");
    let states: Vec<_> = events.finished_nodes().into_iter().map(|(node, end)| (node, end.state())).collect();
    use NodeState::*;
    let expected = [
        ("good", Completed),
        ("bad", Failed),
        ("slow", Cancelled),
        ("all", Failed),
        ("after", Skipped),
        ("root", Failed),
    ];
    assert_eq!(states, expected);
    model.requests_of("slow")[0].dropped().await;
}

#[tokio::test]
async fn continue_passes_a_failure_on_unless_all_fail() {
    let model = Model::start(|request| {
        if request.instruction().starts_with("bad") { Reply::error(400, "broken") } else { sign(request) }
    })
    .await;
    let tolerant = |children| parallel("all", children).with_parallel(|node| node.set_on_failure(OnFailure::Continue));
    let containers = [sequential("root", ["all", "merge"]), tolerant(["bad", "good"])];
    let events = run(&model, team_of(containers, ["bad", "good", "merge"])).await;
    assert_eq!(events.output(), "<merge>");
    let merge = &model.requests_of("merge")[0];
    assert!(merge.mentions(r#"<handoff:failure step="bad">"#) && merge.mentions("broken") && merge.mentions("<good>"));

    let events = run(&model, team_of([tolerant(["bad", "bad2"])], ["bad", "bad2"])).await;
    assert_eq!(events.error().code(), ErrorCode::ModelFailed);
}

#[tokio::test]
async fn a_loop_ends_on_exit_loop_with_the_writers_latest_draft() {
    let model = Model::start(|request| match request.instruction() {
        "write" => Reply::text(format!("<draft {}>", request.index)),
        "review" if request.index < 2 => Reply::text("<more>"),
        "review" => Reply::text("<fine>").and_call("exit_loop", json!({})),
        _ => sign(request),
    })
    .await;
    let containers = [sequential("root", ["edit", "publish"]), looped("edit", ["write", "review"], 50)];
    let events = run(&model, team_of(containers, ["write", "review", "publish"])).await;
    assert_eq!(events.node("edit").output, "<draft 2>");
    assert_eq!(shown_to(&model, "write"), [vec![], vec!["draft 0", "more"]]);
    assert_eq!(shown_to(&model, "publish"), [["draft 2", "fine"]]);
    assert_eq!(model.requests_of("review")[0].tool_names(), ["exit_loop"]);
    assert!(model.requests_of("publish")[0].tool_names().is_empty());
    assert_eq!(model.count(), 5);
}

#[tokio::test]
async fn exit_loop_ends_only_the_nearest_loop() {
    let model = Model::start(|request| match request.instruction() {
        "quit" => sign(request).and_call("exit_loop", json!({})),
        _ => sign(request),
    })
    .await;
    let outer = looped("outer", ["inner", "after"], 2).with_loop(|node| node.output_node = Some("after".into()));
    let inner = looped("inner", ["quit", "never"], 3).with_loop(|node| node.output_node = Some("never".into()));
    let events = run(&model, team_of([outer, inner], ["quit", "never", "after"])).await;
    assert_eq!(events.started_nodes(), ["outer", "inner", "quit", "after", "inner", "quit", "after"]);
    assert_eq!(events.node("never").state(), NodeState::Skipped);
    assert_eq!(events.output(), "<after>");
}

#[tokio::test]
async fn a_writer_who_exits_in_silence_keeps_its_draft_or_is_asked_for_one() {
    let exit = || Reply::call("exit_loop", json!({}));
    let model = Model::script([Reply::text("draft"), exit(), exit(), Reply::text("late draft")]).await;
    let team = || team_of([looped("root", ["write"], 5)], ["write"]);
    assert_eq!(run(&model, team()).await.output(), "draft");
    assert_eq!(run(&model, team()).await.output(), "late draft");
    assert_eq!(model.count(), 4);
}
