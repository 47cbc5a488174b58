use super::*;
use crate::support::{events::events_of, model::Request};

fn is_coordinator(request: &Request) -> bool {
    request.tool_names().contains(&"create_agents")
}

fn in_session(message: &str) -> StartRun {
    StartRun { session_id: "s".into(), ..ask(message) }
}

#[tokio::test]
async fn it_collects_creates_and_hands_off_and_its_plumbing_stays_its_own() {
    let model = Model::start(|request| match request.tool_results().first() {
        _ if !is_coordinator(request) => Reply::text("the report"),
        _ if request.mentions("thanks") => Reply::text("You are welcome."),
        None => Reply::text("Looking.").and_call("collect_resources", json!({"skill_hub_keywords": ["report"]})),
        Some(catalog) => {
            let (id, best) =
                (catalog["collection_id"].as_str().unwrap(), catalog["resources"][0]["ref"].as_str().unwrap());
            Reply::call("create_agents", arguments(id, "writer", &[best]))
        }
    })
    .await;
    let server = with_skill(&model).start().await;
    let events = server.run(in_session("Report on Q3")).await;
    assert_eq!((events.output(), events.usage().model_calls), ("the report", 3));
    assert_eq!(events.started_nodes(), ["coordinator", "writer"]);
    assert_eq!(model.request(0).tool_names(), ["collect_resources", "create_agents"]);

    let writer = model.request(2);
    assert_eq!(
        (writer.roles(), writer.user_text()),
        (vec!["system", "user"], "Report on Q3\n\n<handoff:task>\nDo the job.\n</handoff:task>".into())
    );
    assert!(writer.system().contains("report-writer") && !writer.mentions("collection_id"));

    // The next message goes to the coordinator, which sees only the conversation.
    assert_eq!(server.run(in_session("thanks")).await.output(), "You are welcome.");
    assert_eq!(model.request(3).roles(), ["system", "user", "assistant", "user"]);
    assert_eq!(model.request(3).contents("assistant"), ["the report"]);

    let saved = events_of!(events, Handoff)[0].blueprint.clone().unwrap();
    assert_eq!(server.run(start(saved, "Report on Q4")).await.output(), "the report");
}

#[tokio::test]
async fn every_mistake_comes_back_to_it() {
    let changed = |pointer: &str, value: Value| {
        let mut arguments = arguments("", "writer", &[]);
        *arguments.pointer_mut(pointer).unwrap() = value;
        Reply::call("create_agents", arguments)
    };
    let mistakes = [
        (
            changed("/agents/0/nodes/0", json!({"id": "writer", "type": "llm", "instruction": "", "tools": []})),
            "nodes[0].tools",
        ),
        (changed("/handoff_to", json!("nobody")), "handoff_to"),
        (changed("/collection_id", json!("resources_stale")), "collect resources again"),
        (changed("/agents/0/nodes/0/resources", json!([SKILL])), "offline"),
        (Reply::call("create_agents", r#"{"agents": [}"#), "JSON"),
        (Reply::call("transfer_to_agent", json!({})), "there is no tool"),
    ];
    let replies = mistakes.iter().map(|(reply, _)| reply.clone());
    let model = Model::script(replies.chain([changed("/handoff_to", json!("writer")), Reply::text("done")])).await;
    let events = Server::with_model(&model).await.run(ask("write")).await;
    assert_eq!(events.output(), "done");
    for (index, (_, words)) in mistakes.iter().enumerate() {
        let result = model.request(index + 1).tool_results()[0].to_string();
        assert!(result.contains(words) && events_of!(events, ToolResult)[index].is_error, "{result}");
    }
}

#[tokio::test]
async fn of_several_calls_in_one_reply_the_first_wins_and_no_other_claims_success() {
    let create = |reply: Reply, name| reply.and_call("create_agents", arguments("", name, &[]));
    let calls = ["first", "first", "second"].into_iter().fold(Reply::empty(), create);
    let model = Model::script([calls, Reply::text("done")]).await;
    let server = Server::with_model(&model).await;
    let events = server.run(in_session("write")).await;
    assert_eq!(events.started_nodes(), ["coordinator", "first"]);
    let results = events.tool_results();
    assert_eq!(results[0], results[1]);
    assert!(results[2]["error"].as_str().unwrap().contains("already handed"));
    assert_eq!(session(&mut server.client(), "s").await.unwrap().agents.len(), 1);
}

#[tokio::test]
async fn a_sibling_of_the_target_can_be_reused_later() {
    let mut both = arguments("", "writer", &[]);
    both["agents"].as_array_mut().unwrap().push(arguments("", "checker", &[])["agents"][0].clone());
    let reuse = Reply::call("reuse_agent", json!({"agent_name": "checker", "task": "Check the sums."}));
    let model =
        Model::script([Reply::call("create_agents", both), Reply::text("written"), reuse, Reply::text("checked")])
            .await;
    let server = Server::with_model(&model).await;
    server.run(in_session("write")).await;
    let events = server.run(in_session("check")).await;
    assert_eq!((events.output(), events.started_nodes()), ("checked", vec!["coordinator", "checker"]));
    assert_eq!(
        model.request(2).tool("reuse_agent")["parameters"]["properties"]["agent_name"]["enum"],
        json!(["checker", "writer"])
    );
    assert!(model.request(3).user_text().ends_with("<handoff:task>\nCheck the sums.\n</handoff:task>"));
}

#[tokio::test]
async fn it_has_the_callers_tools_and_counts_toward_the_budget() {
    let model = Model::start(|_| Reply::call("collect_resources", json!({}))).await;
    let server = Server::with_model(&model).await;
    let budget = Some(Budget { max_model_calls: Some(2), ..Default::default() });
    let events =
        server.run(StartRun { budget, client_tools: vec![client_tool("shell", json!({}))], ..ask("go") }).await;
    assert_eq!((events.state(), model.count()), (RunState::BudgetExceeded, 2));
    assert!(model.request(0).tool_names().contains(&"shell"));
}
