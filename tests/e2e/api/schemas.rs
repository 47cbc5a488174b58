//! Schemas that are costly to compile, rewrite or apply.

use rustix::process::Signal;

use super::*;
use crate::support::{events::Events, eventually};

fn typed(schema: &Value, output: &str) -> StartRun {
    StartRun { output_schema_json: Some(schema.to_string()), ..start(agent(output), "go") }
}

/// Answers with its instruction.
async fn parrot() -> Model {
    Model::start(|request| Reply::text(request.instruction())).await
}

/// Cheap on every value but one with the property `deep`, whose every level of nesting doubles the work.
fn slow_on_deep_values() -> (Value, String) {
    let branch = |limit: u32| json!({"items": {"$ref": "#/$defs/list"}, "unevaluatedItems": false, "maxItems": limit});
    let mut slow = json!({"properties": {"a": {}}});
    for _ in 0..36 {
        slow = json!({"allOf": [slow], "unevaluatedProperties": false});
    }
    let list = json!({"allOf": [branch(5), branch(6)], "items": slow});
    let schema = json!({"properties": {"deep": {"$ref": "#/$defs/list"}}, "$defs": {"list": list}});
    (schema, format!(r#"{{"deep": {}{{"a": 1}}{}}}"#, "[".repeat(50), "]".repeat(50)))
}

fn complaint(events: &Events) -> &str {
    events.status.as_ref().map_or_else(|| events.error().message.as_str(), Status::message)
}

/// The server's children that check schemas.
#[cfg(target_os = "linux")]
fn checkers(server: &Server) -> Vec<String> {
    let read = |path: std::path::PathBuf| std::fs::read_to_string(path).unwrap_or_default();
    let threads = std::fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap().flatten();
    let children: String = threads.map(|thread| read(thread.path().join("children"))).collect();
    children.split_whitespace().filter(|pid| is_checker(pid)).map(str::to_owned).collect()
}

#[cfg(target_os = "linux")]
fn is_checker(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.contains("schema-checker"))
}

#[tokio::test]
async fn a_schema_past_its_bound_is_stopped_and_names_the_setting() {
    let model = parrot().await;
    let server = Server::setup().model(&model).env("HANDOFF_SCHEMA_TIMEOUT", "2s").start().await;
    let nested = serde_json::from_str(include_str!("../../data/schemas/nested-unevaluated.json")).unwrap();
    let refused = server.run(typed(&nested, r#"{"a":1}"#)).await;
    assert_eq!((refused.refusal().code(), model.count()), (Code::InvalidArgument, 0));
    assert!(complaint(&refused).contains("HANDOFF_SCHEMA_TIMEOUT"), "{}", complaint(&refused));

    let (schema, value) = slow_on_deep_values();
    let failed = server.run(typed(&schema, &value)).await;
    assert_eq!((failed.error().code(), model.count()), (ErrorCode::InvalidOutput, 1));
    assert!(complaint(&failed).contains("HANDOFF_SCHEMA_TIMEOUT"), "{}", complaint(&failed));
    assert_eq!(server.run(typed(&schema, "{}")).await.output(), "{}");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_slow_check_holds_up_no_other_run_and_ends_with_a_cancel_or_the_server() {
    let model = parrot().await;
    let limits = [("HANDOFF_SCHEMA_TIMEOUT", "1h"), ("HANDOFF_DRAIN_TIMEOUT", "10ms"), ("TOKIO_WORKER_THREADS", "1")];
    let mut server = Server::setup().model(&model).envs(limits).start().await;
    assert_eq!(server.run(typed(&json!({"type": "integer"}), "7")).await.output(), "7");
    assert_eq!(checkers(&server), [""; 0], "a plain schema needs no child");

    let (schema, value) = slow_on_deep_values();
    let slow = server.open(typed(&schema, &value)).await;
    model.wait_for(2).await;
    assert_eq!(server.run(typed(&json!({"type": "integer"}), "8")).await.output(), "8");
    slow.send(Cancel {});
    assert_eq!(slow.finish().await.state(), RunState::Cancelled);
    eventually("the checker to end", async || checkers(&server).is_empty()).await;

    let _slow = server.open(typed(&schema, &value)).await;
    eventually("a checker to start", async || !checkers(&server).is_empty()).await;
    let checker = checkers(&server).remove(0);
    server.signal(Signal::TERM);
    assert!(server.exited().await.success());
    eventually("the checker to end", async || !is_checker(&checker)).await;
}

#[tokio::test]
async fn a_recursive_model_gets_its_verdict_and_the_place_of_a_fault() {
    let model =
        Model::script([r#"{"name": "a", "parts": [{"name": "7"}]}"#, r#"{"name": "a"}"#].map(Reply::text)).await;
    let server = Server::with_model(&model).await;
    let part = json!({"type": "object", "required": ["name"], "properties": {
        "name": {"type": "string", "pattern": "^[a-z]+$"},
        "parts": {"type": "array", "uniqueItems": true, "items": {"$ref": "#/$defs/Part"}},
    }});
    let events = server.run(typed(&json!({"$defs": {"Part": part}, "$ref": "#/$defs/Part"}), "a")).await;
    assert_eq!(events.output(), r#"{"name": "a"}"#);
    assert!(model.request(1).mentions("/parts/0/name"));
}

#[tokio::test]
async fn schemas_that_cycle_or_explode_end_their_own_run_at_worst() {
    let model = parrot().await;
    let server = Server::setup().model(&model).env("HANDOFF_SCHEMA_TIMEOUT", "1s").start().await;
    let own = json!({"$ref": "#"});
    let numbers = json!(Vec::from_iter(0..3000)).to_string();
    for (schema, output) in [
        (json!({"allOf": [own, own]}), "1"),
        (json!({"not": own}), "1"),
        (json!({"if": own, "then": own, "else": own}), "1"),
        (json!({"dependentSchemas": {"z": own}, "unevaluatedProperties": own}), r#"{"z": {"z": 1}}"#),
        (json!({"pattern": "((a{100}){100}){100}"}), r#""a""#),
        (json!({"multipleOf": 1e-308}), "1e308"),
        (json!({"allOf": vec![json!({"uniqueItems": true}); 9000]}), &numbers),
    ] {
        let events = server.run(typed(&schema, output)).await;
        match &events.status {
            Some(status) => assert_eq!(status.code(), Code::InvalidArgument, "{status}"),
            None if events.state() == RunState::Completed => assert_eq!(events.output(), output),
            None => assert_eq!(events.error().code(), ErrorCode::InvalidOutput),
        }
    }
    assert_eq!(server.run(typed(&json!({"items": own}), "[[]]")).await.output(), "[[]]");
}

#[tokio::test]
async fn a_tools_schema_reaches_the_model_no_larger_than_it_came() {
    let model = parrot().await;
    let server = Server::with_model(&model).await;
    let schema = json!({"properties": {"a": {"type": "x".repeat(200_000), "anyOf": vec![json!({}); 20_000]}}});
    let request = StartRun { client_tools: vec![client_tool("wide", schema.clone())], ..start(agent("Done."), "go") };
    assert_eq!(server.run(request).await.output(), "Done.");
    assert!(model.request(0).tool("wide").to_string().len() < schema.to_string().len());
}
