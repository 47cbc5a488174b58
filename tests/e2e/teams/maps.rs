//! Maps: where their lists come from, what an item is sent, and what comes of the items.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use serde_json::{Value, json};

use super::*;
use crate::support::{events::events_of, model::Gate};

fn item(request: &Request) -> String {
    let text = request.user_text();
    let (_, tag) = text.rsplit_once("<handoff:item ").expect("the node has no item");
    tag.split_once(">\n").unwrap().1.split_once("\n</handoff:item>").unwrap().0.to_owned()
}

/// `plan` gives this list, and `work` says what it was given.
async fn planning(list: Value) -> Model {
    Model::start(move |request| match request.instruction() {
        "plan" => Reply::text(list.to_string()),
        "work" if item(request).contains("bad") => Reply::error(400, "cannot"),
        "work" => Reply::text(format!("did {}", item(request))),
        _ => sign(request),
    })
    .await
}

fn research(each: Node) -> AgentBlueprint {
    team_of([sequential("root", ["plan", "each", "merge"]), each], ["plan", "work", "merge"])
}

fn over_file(name: &str) -> AgentBlueprint {
    team_of([map("each", &format!("file:{name}"), ["work"])], ["work"])
}

#[tokio::test]
async fn each_item_is_worked_on_alone_and_the_next_node_gets_all_in_order() {
    let gate = Gate::default();
    let model = Model::start(move |request| match request.instruction() {
        "plan" => Reply::text("Here:\n```json\n[\"tides\", {\"id\": 12345678901234567890123}]\n```"),
        // The first item finishes last.
        "work" if item(request) == "tides" => Reply::empty().wait(&gate).and_text("on tides"),
        "work" => Reply::text("on the other"),
        "check" => {
            gate.open();
            Reply::text(format!("checked {}", item(request)))
        }
        _ => sign(request),
    })
    .await;
    let containers = [sequential("root", ["plan", "each", "merge"]), map("each", "plan", ["work", "check"])];
    let events = run(&model, team_of(containers, ["plan", "work", "check", "merge"])).await;
    assert_eq!((events.output(), events_of!(events, MapStarted)[0].item_count), ("<merge>", 2));
    assert!(model.request(0).system().contains(r#"{"type":"array""#), "the planner is asked for a list");

    let tides = model.requests_of("check").pop().unwrap();
    assert_eq!(
        tides.user_text(),
        "go\n\n<handoff:task>\nDo the job.\n</handoff:task>\n\n<handoff:item number=\"1\" of=\"2\">\ntides\n</handoff:item>\n\
         Work on this one item alone. The others are dealt with separately.\n\n\
         <handoff:output step=\"work\">\non tides\n</handoff:output>"
    );
    let other = r#"{"id": 12345678901234567890123}"#;
    assert_eq!(events.node("each").output, format!("## 1. tides\n\nchecked tides\n\n## 2. {other}\n\nchecked {other}"));
    let merge = model.requests_of("merge")[0].user_text();
    assert!(merge.contains("<handoff:output step=\"each\" item=\"1. tides\">\nchecked tides\n"), "{merge}");
    assert!(merge.find("checked tides") < merge.find("checked {") && !merge.contains("on tides"), "{merge}");
}

#[tokio::test]
async fn items_of_a_field_see_the_rest_of_that_output() {
    let model = planning(json!({"tone": "dry", "found": {"topics": ["ebb", "flow"]}})).await;
    let schema = json!({"type": "object", "properties": {"found": {"type": "object"}}});
    let plan = leaf("plan").with_llm(|llm| llm.output_schema_json = Some(schema.to_string()));
    let nodes = [sequential("root", ["plan", "each"]), plan, map("each", "plan.found.topics", ["work"])];
    let events = run(&model, team_of(nodes, ["work"])).await;
    assert_eq!(events.output(), "## 1. ebb\n\ndid ebb\n\n## 2. flow\n\ndid flow");
    for work in model.requests_of("work") {
        assert!(work.mentions(r#""tone":"dry""#) && work.mentions("ebb") != work.mentions("flow"));
    }
}

#[tokio::test]
async fn files_give_the_same_items_however_they_were_saved() {
    let model = planning(json!([])).await;
    let server = Server::with_model(&model).await;
    let utf16: Vec<u8> =
        "\u{feff}name\tcity\r\nAnn\tKöln\r\nBo\tOslo\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: [(&str, &[u8]); 8] = [
        ("a.csv", "name,city\nAnn,Köln\nBo,Oslo".as_bytes()),
        ("a.CSV", "\u{feff}name;city;\r\n\r\nAnn;Köln;\r\n\"Bo\";Oslo;\r\n;;\r\n".as_bytes()),
        ("a.csv", b"sep=;\nname;city\nAnn;K\xf6ln\nBo;Oslo\n"),
        ("a.csv", "name, city\rAnn, Köln\rBo, Oslo\r".as_bytes()),
        ("a.tsv", &utf16),
        ("a.json", "\u{feff}[{\"name\":\"Ann\",\"city\":\"Köln\"},\r\n{\"name\":\"Bo\",\"city\":\"Oslo\"}]".as_bytes()),
        ("b.jsonl", r#"[{"name":"Ann","city":"Köln"}, {"name":"Bo","city":"Oslo"}]"#.as_bytes()),
        ("a.jsonl", "{\"name\":\"Ann\",\"city\":\"Köln\"}\r\n\r\n{\"name\":\"Bo\",\"city\":\"Oslo\"}\r\n".as_bytes()),
    ];
    for file in files {
        let before = model.count();
        let events = server.run(with_files(&[file], start(over_file(file.0), "go"))).await;
        assert_eq!(events.state(), RunState::Completed, "{file:?}: {:?}", events.finished());
        let requests = model.requests().split_off(before);
        let mut items: Vec<_> = requests.iter().map(item).collect();
        items.sort();
        assert_eq!(items, [r#"{"name":"Ann","city":"Köln"}"#, r#"{"name":"Bo","city":"Oslo"}"#], "{file:?}");
        assert!(requests.iter().all(|request| request.mentions("Ann") != request.mentions("Oslo")), "{file:?}");
    }
}

#[tokio::test]
async fn an_item_that_names_an_attachment_is_shown_that_one_and_no_other_items() {
    let model = planning(json!([])).await;
    let files: [(&str, &[u8]); 4] =
        [("list.csv", b"file\na.txt\nb.txt"), ("a.txt", b"apples"), ("b.txt", b"pears"), ("rules.txt", b"be brief")];
    Server::with_model(&model).await.run(with_files(&files, start(over_file("list.csv"), "go"))).await.output();
    assert_eq!(model.count(), 2);
    for work in model.requests() {
        let is_first = item(&work).contains("a.txt");
        assert_eq!(
            (work.mentions("apples"), work.mentions("pears"), work.mentions("be brief")),
            (is_first, !is_first, true)
        );
    }
}

#[tokio::test]
async fn a_list_that_cannot_be_had_fails_with_its_cause_before_any_item() {
    let model = planning(json!([])).await;
    let server = Server::setup().model(&model).env("HANDOFF_MAX_MAP_ITEMS", "2").start().await;
    let cases = [
        ("order.csv", ("orders.csv", &b"a\n1"[..]), "did you mean \"orders.csv\""),
        ("a.csv", ("a.csv", b"a\n1\n2\n3"), "more than 2 items (HANDOFF_MAX_MAP_ITEMS)"),
        ("a.json", ("a.json", b"{\"a\": []}"), "is not a JSON list"),
        ("a.jsonl", ("a.jsonl", b"{}\n{oops}"), "line 2"),
        ("a.txt", ("a.txt", b"one\ntwo"), "save it as a JSON list, JSON Lines or CSV"),
        ("a.csv", ("a.csv", include_bytes!("../../data/files/stock.xlsx")), "is a document"),
    ];
    for (over, file, cause) in cases {
        let events = server.run(with_files(&[file], start(over_file(over), "go"))).await;
        assert_eq!(events.error().code(), ErrorCode::InvalidItems);
        assert!(events.error().message.contains(cause), "{:?}", events.error());
    }
    assert_eq!(model.count(), 0);
}

#[tokio::test]
async fn no_items_is_no_failure_and_the_next_node_is_told() {
    let model = planning(json!([])).await;
    let events = run(&model, research(map("each", "plan", ["work"]))).await;
    assert_eq!((events.output(), events.node("work").state()), ("<merge>", NodeState::Skipped));
    assert!(model.request(1).mentions("The list has no items."));
    let server = Server::with_model(&model).await;
    let events = server.run(with_files(&[("a.csv", b"name,city\n")], start(over_file("a.csv"), "go"))).await;
    assert_eq!(events.output(), "The list has no items.");
}

#[tokio::test]
async fn a_failed_item_is_named_and_is_survived_only_on_request() {
    let model = planning(json!(["good", "bad"])).await;
    let each = map("each", "plan", ["work"]);
    let failed = run(&model, research(each.clone())).await;
    assert!(failed.error().message.ends_with("(item 2: bad)"), "{:?}", failed.error());

    let lenient = each.with_map(|each| each.set_on_failure(OnFailure::Continue));
    let events = run(&model, research(lenient.clone())).await;
    assert_eq!((events.output(), warning_codes(&events)), ("<merge>", vec![WarningCode::FailedItems]));
    let merge = &model.requests_of("merge")[0];
    assert!(merge.mentions("did good") && merge.mentions("<handoff:failure step=\"each\" item=\"2. bad\">"));

    let all_failed = run(&planning(json!(["bad"])).await, research(lenient)).await;
    assert_eq!(all_failed.error().code(), ErrorCode::ModelFailed);
}

#[tokio::test]
async fn items_that_cannot_fit_the_budget_are_not_begun() {
    let model = planning(json!(["a", "b", "c"])).await;
    let server = Server::with_model(&model).await;
    let within = |calls| StartRun {
        budget: Some(Budget { max_model_calls: Some(calls), ..Default::default() }),
        ..start(research(map("each", "plan", ["work"])), "go")
    };
    let events = server.run(within(4)).await;
    assert_eq!((events.state(), model.count()), (RunState::BudgetExceeded, 1));
    assert!(events.error().message.contains("need at least 4 model calls, and the budget leaves 3"));
    assert_eq!(server.run(within(5)).await.output(), "<merge>");
}

#[tokio::test]
async fn eight_items_run_at_once_unless_the_map_says_otherwise() {
    for (limit, expected) in [(None, 8), (Some(2), 2)] {
        let (gate, arrived) = (Gate::default(), Arc::new(AtomicUsize::new(0)));
        let model = Model::start(move |request| match request.instruction() {
            "plan" => Reply::text(json!(Vec::from_iter(0..12)).to_string()),
            "work" => {
                if arrived.fetch_add(1, Ordering::Relaxed) + 1 == expected {
                    gate.open();
                }
                Reply::empty().wait(&gate).and_text("done")
            }
            _ => sign(request),
        })
        .await;
        let events =
            run(&model, research(map("each", "plan", ["work"]).with_map(|each| each.max_concurrency = limit))).await;
        let changes =
            events.all.iter().filter(|response| response.node == "work").map(|response| match response.event {
                Some(crate::support::events::Event::NodeStarted(_)) => 1,
                Some(crate::support::events::Event::NodeFinished(_)) => -1,
                _ => 0,
            });
        let at_once = changes.scan(0, |running, change| {
            *running += change;
            Some(*running)
        });
        assert_eq!(at_once.max(), Some(expected as i32));
    }
}

#[tokio::test]
async fn ten_times_the_items_send_ten_times_the_bytes() {
    let mut sent = Vec::new();
    for count in [20, 200] {
        let model = planning((0..count).map(|number| format!("the topic numbered {number:03}")).collect()).await;
        let server = Server::setup().model(&model).env("MODEL_AGENT_MAX_LLM_CALLS", "300").start().await;
        server.run(start(research(map("each", "plan", ["work"])), "go")).await.output();
        sent.push(model.requests().iter().map(|request| request.body.to_string().len()).sum::<usize>());
    }
    assert!(sent[1] < sent[0] * 21 / 2, "{sent:?}");
}
