use serde_json::json;

use super::*;

fn choose(text: &str, route: impl Into<serde_json::Value>) -> Reply {
    Reply::text(text).and_call("choose_route", json!({"route": route.into()}))
}

fn triage(no_route: &str) -> AgentBlueprint {
    let edges = [edge("START", "sort"), routed("sort", "accept", ["yes", "1"]), routed("sort", "reject", [no_route])];
    team_of([workflow("root", edges)], ["sort", "accept", "reject"])
}

/// Runs `triage` with these replies of its classifier.
async fn sort(no_route: &str, replies: Vec<Reply>) -> (Model, Events) {
    let model = Model::start(move |request| replies.get(request.index).cloned().unwrap_or_else(|| sign(request))).await;
    let events = run(&model, triage(no_route)).await;
    (model, events)
}

#[tokio::test]
async fn a_join_waits_for_uneven_branches_and_runs_once() {
    let model = Model::start(sign).await;
    let edges = [("START", "a"), ("a", "b"), ("a", "c"), ("c", "d"), ("b", "join"), ("d", "join")];
    let root = workflow("root", edges.map(|(from, to)| edge(from, to)));
    let events = run(&model, team_of([root], ["a", "b", "c", "d", "join"])).await;
    assert_eq!(events.output(), "<join>");
    assert_eq!(shown_to(&model, "join"), [["a", "b", "c", "d"]]);
    assert_eq!(shown_to(&model, "d"), [["a", "c"]]);
}

#[tokio::test]
async fn several_ends_all_answer_and_a_successor_sees_a_whole_parallel() {
    let model = Model::start(sign).await;
    let root = workflow("root", [edge("START", "both"), edge("both", "x"), edge("both", "y")]);
    let events = run(&model, team_of([root, parallel("both", ["a", "b"])], ["a", "b", "x", "y"])).await;
    assert_eq!(events.output(), "## x\n\n<x>\n\n## y\n\n<y>");
    assert_eq!(shown_to(&model, "y"), [["a", "b"]]);
}

#[tokio::test]
async fn a_route_is_chosen_by_tool_or_by_name() {
    let (model, events) = sort("no", vec![choose("<why>", "no")]).await;
    assert_eq!(events.output(), "<reject>");
    assert_eq!(events.node("accept").state(), NodeState::Skipped);
    assert_eq!(
        model.request(0).tool("choose_route")["parameters"]["properties"]["route"]["enum"],
        json!(["yes", "1", "no"])
    );
    assert_eq!(shown_to(&model, "reject"), [["why"]]);

    for reply in [Reply::text("yes"), Reply::text(" **Yes.**\n"), choose("so", 1)] {
        assert_eq!(sort("no", vec![reply]).await.1.output(), "<accept>");
    }
}

#[tokio::test]
async fn a_route_without_text_costs_no_second_call_and_a_wrong_one_is_corrected() {
    let (model, events) = sort("no", vec![choose("", "maybe"), choose("", "yes")]).await;
    assert_eq!(model.request(1).tool_results(), [json!({"error": r#"route must be one of ["yes","1","no"]"#})]);
    assert_eq!((events.output(), model.count()), ("<accept>", 3));
    assert!(model.request(2).mentions(r#"<handoff:output step="sort" route="yes">"#));

    let (model, _) =
        sort("no", vec![Reply::call("choose_route", json!({"route": "yes", "output": "<because>"}))]).await;
    assert_eq!(shown_to(&model, "accept"), [["because"]]);
}

#[tokio::test]
async fn every_route_that_is_chosen_is_taken() {
    let (_, events) = sort("no", vec![choose("<both>", "no").and_call("choose_route", json!({"route": "yes"}))]).await;
    assert_eq!(events.output(), "## accept\n\n<accept>\n\n## reject\n\n<reject>");
}

#[tokio::test]
async fn a_router_is_told_where_each_route_leads() {
    let edges = [edge("START", "sort"), routed("sort", "desk", ["a"]), routed("sort", "other", ["__DEFAULT__"])];
    let desk = Node { description: "Refunds and invoices".into(), ..leaf("desk") };
    let model = Model::start(sign).await;
    run(&model, team([workflow("root", edges), leaf("sort"), desk, leaf("other")])).await;
    let about = model.request(0).tool("choose_route")["description"].as_str().unwrap().to_owned();
    assert!(
        about.contains(r#"["a"] leads to desk (Refunds and invoices)"#) && about.contains("goes to other"),
        "{about}"
    );
}

#[tokio::test]
async fn with_no_choice_the_default_is_taken_or_the_node_is_asked_once_more() {
    assert_eq!(sort("__DEFAULT__", vec![Reply::text("unsure")]).await.1.output(), "<reject>");

    let (model, events) = sort("no", vec![Reply::text("<analysis>"), choose("", "yes")]).await;
    assert_eq!(events.output(), "<accept>");
    assert_eq!(shown_to(&model, "accept"), [["analysis"]]);

    let (model, events) = sort("no", vec![Reply::text("unsure"), Reply::text("still unsure")]).await;
    assert_eq!((events.error().code(), model.count()), (ErrorCode::NoRoute, 2));
}

#[tokio::test]
async fn a_sequence_routes_through_its_last_child() {
    let model =
        Model::start(|request| if request.instruction() == "decide" { Reply::text("right") } else { sign(request) })
            .await;
    let root =
        workflow("root", [edge("START", "steps"), routed("steps", "l", ["left"]), routed("steps", "r", ["right"])]);
    let events =
        run(&model, team_of([root, sequential("steps", ["study", "decide"])], ["study", "decide", "l", "r"])).await;
    assert_eq!(events.output(), "<r>");
    assert!(model.requests_of("study")[0].tool_names().is_empty());
}

fn revision(back: &str, max_iterations: u32) -> AgentBlueprint {
    let edges = [
        edge("START", "write"),
        edge("write", "review"),
        routed("review", "write", [back]),
        routed("review", "publish", ["good"]),
    ];
    let root = workflow("root", edges).with_workflow(|node| node.max_iterations = Some(max_iterations));
    team_of([root], ["write", "review", "publish"])
}

#[tokio::test]
async fn a_cycle_repeats_with_its_feedback_until_it_is_left() {
    let model = Model::start(|request| match (request.instruction(), request.index) {
        ("write", index) => Reply::text(format!("<draft {index}>")),
        ("review", 1) => choose("<too long>", "again"),
        ("review", _) => choose("<approved>", "good"),
        _ => sign(request),
    })
    .await;
    assert_eq!(run(&model, revision("again", 5)).await.output(), "<publish>");
    assert_eq!(shown_to(&model, "write"), [vec![], vec!["draft 0", "too long"]]);
    assert_eq!(shown_to(&model, "publish"), [["draft 2", "approved"]]);
    assert_eq!(shown_to(&model, "review")[1], ["too long", "draft 2"]);
    assert!(model.request(3).mentions("This is round 2 of at most 5.") && !model.request(4).mentions("This is round"));
}

#[tokio::test]
async fn a_cycle_through_a_default_edge_fails_at_its_limit() {
    let model = Model::start(sign).await;
    let events = run(&model, revision("__DEFAULT__", 3)).await;
    assert_eq!(events.error().code(), ErrorCode::IterationLimit);
    assert!(events.error().message.contains("write would start more than 3 times"));
    assert_eq!(model.count(), 6);
}
