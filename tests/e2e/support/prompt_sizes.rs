//! Jobs that show how large prompts get. The tests hold them to their bounds, and `benches/prompts.rs` prints them.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use serde_json::json;

use super::{
    Model, Reply, Server,
    events::{Event, Events},
    model::Request,
    proto::*,
    teams::*,
};

pub const OVERFLOW: &str = "This model's maximum context length is exceeded";

pub fn size(request: &Request) -> usize {
    request.body.to_string().len()
}

/// The coordinator's requests in a first turn on 400 skills, of which one in eight matches its keywords.
pub async fn first_turn_on_400_skills() -> Vec<Request> {
    let model = Model::start(|request| match request.tool_results().first() {
        _ if !request.tool_names().contains(&"create_agents") => Reply::text("done"),
        None => Reply::call("collect_resources", json!({"skill_hub_keywords": ["invoice", "billing"]})),
        Some(catalog) => {
            let node = json!({"id": "a", "type": "llm", "instruction": "Do it.", "resources": [catalog["resources"][0]["ref"]]});
            let agent = json!({"name": "a", "task": "Bill.", "root_node": "a", "nodes": [node]});
            Reply::call("create_agents", json!({"collection_id": catalog["collection_id"], "agents": [agent], "handoff_to": "a"}))
        }
    })
    .await;
    let subjects = ["invoice", "slides", "testing", "charts", "email", "contracts", "travel", "logs"];
    let mut setup = Server::setup().model(&model).flag("--skills-dir", "skills").env("HANDOFF_SKILL_HUB_URL", "off");
    for number in 0..400 {
        let (subject, padding) = (subjects[number % 8], "Use it whenever someone asks for help with this. ".repeat(7));
        let manifest =
            format!("---\nname: {subject}-helper-{number}\ndescription: Works on {subject}. {padding}\n---\nDo it.\n");
        setup = setup.file(format!("skills/{subject}-helper-{number}/SKILL.md"), manifest);
    }
    assert_eq!(setup.start().await.run(ask("Make an invoice for 3 hours of work.")).await.output(), "done");
    model.requests()[..2].to_vec()
}

/// For each turn from the third, the share of a support agent's request that repeats the start of its last one.
pub async fn repeated_shares(turns: usize) -> Vec<f64> {
    let model =
        Model::start(|request| Reply::text(format!("Answer {}. {}", request.index, "It is on its way. ".repeat(8))))
            .await;
    let server = Server::with_model(&model).await;
    let order =
        json!({"type": "object", "properties": {"order": {"type": "string", "description": "The order's number."}}});
    for turn in 0..turns {
        let team = agent("You answer the customers of a shop. Look an order up before you say anything about it.");
        let start = StartRun {
            session_id: "s".into(),
            task: Some(format!("Help with question {turn}.")),
            client_tools: vec![client_tool("order_status", order.clone()), client_tool("refund", order.clone())],
            ..start(team, &format!("Question {turn}: where is the teapot that I ordered last week?"))
        };
        server.run(start).await.output();
    }
    // In the order in which providers read a request.
    let prompts: Vec<_> = model
        .requests()
        .iter()
        .map(|request| format!("{}{}", request.body["tools"], request.body["messages"]))
        .collect();
    let share = |pair: &[String]| {
        pair[0].bytes().zip(pair[1].bytes()).take_while(|(a, b)| a == b).count() as f64 / pair[1].len() as f64
    };
    prompts.windows(2).skip(1).map(share).collect()
}

/// A node fetches `pages` results of 30 kB from a model that refuses more than `window` bytes. Then it reads its first
/// result again, and answers with that and its task.
pub async fn many_long_results(pages: usize, window: usize) -> (Model, Events) {
    let fetched = Arc::new(AtomicUsize::new(0));
    let model = Model::start(move |request| {
        let text = request.body["messages"].to_string();
        if size(request) > window {
            Reply::error(400, OVERFLOW)
        } else if request.tool_names().is_empty() {
            Reply::text("Pages were fetched.")
        } else if fetched.load(Ordering::Relaxed) < pages {
            Reply::call("fetch", json!({"page": fetched.fetch_add(1, Ordering::Relaxed)}))
        } else if text.contains("page 0 says") {
            Reply::text(format!("read page 0; task quoted: {}", request.mentions("Find the red thread.")))
        } else {
            let name = text.split([' ', ':', ',']).find(|word| word.starts_with("solo-result-")).unwrap();
            Reply::call("read_file", json!({"name": name}))
        }
    })
    .await;
    let server = Server::setup().model(&model).env("MODEL_AGENT_MAX_LLM_CALLS", "300").start().await;
    let client_tools = vec![client_tool("fetch", json!({}))];
    let task = Some("Find the red thread.".to_owned());
    let mut run = server.open(StartRun { client_tools, task, ..start(agent("Research."), "go") }).await;
    let mut page = 0;
    while let Some(response) = run.next().await {
        if let Some(Event::ToolCall(call)) = response.event
            && call.client
        {
            run.answer(&call.call_id, json!({"text": format!("page {page} says {}", "word ".repeat(6000))}));
            page += 1;
        }
    }
    (model, run.finish().await)
}
