//! Input past each limit is refused quickly and by name, by a server whose memory is capped.

use std::{
    collections::HashMap,
    io::{Cursor, Write},
    time::{Duration, Instant},
};

use axum::{Json, Router, body::Bytes, extract::Path, routing::get};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;
use zip::{ZipWriter, write::SimpleFileOptions};

use crate::{
    model::Model,
    proto,
    server::{Client, Server},
    teams,
    turn::{Run, Shape, Turn},
};

const MEMORY_CAP: u64 = 768 << 20;
const QUICK: Duration = Duration::from_secs(2);

enum Input {
    Start(Box<proto::StartRun>),
    Create(Vec<proto::AgentBlueprint>),
    /// The arguments of `create_agents`.
    Json(String),
    /// The slug of a skill to bind.
    Skill(&'static str),
}

fn start(start: proto::StartRun) -> Input {
    Input::Start(Box::new(start))
}

fn saved(blueprint: proto::AgentBlueprint, markers: &str) -> proto::StartRun {
    teams::start(blueprint, Turn::new(0, Shape::Single, markers).message())
}

fn with_tools(count: usize) -> Input {
    let tool =
        |name| proto::PythonTool { name, description: "Adds.".into(), code: "pass".into(), ..Default::default() };
    let python_tools = teams::ids(count).into_iter().map(tool).collect();
    Input::Create(vec![teams::alone(proto::LlmNode { python_tools, ..teams::llm() })])
}

fn cases() -> Vec<(&'static str, &'static str, Input)> {
    let single = || teams::alone(teams::llm());
    let named = |name| proto::AgentBlueprint { name, ..single() };
    let agents = |count| Input::Create(teams::ids(count).into_iter().map(named).collect());
    let message = |bytes| start(proto::StartRun { message: "x".repeat(bytes), ..Default::default() });
    let client_tools = teams::ids(20_000).into_iter().map(|name| proto::ToolDefinition { name, ..Default::default() });
    let nodes: Vec<_> =
        teams::ids(20_000).iter().map(|id| json!({"id": id, "type": "llm", "instruction": "Work."})).collect();
    let agent = json!({"name": "team", "task": "Work.", "root_node": "n0", "nodes": nodes});
    let arguments = json!({"collection_id": "", "handoff_to": "team", "agents": [agent]}).to_string();
    let empty_nodes = proto::Graph { root_node: "root".into(), nodes: vec![proto::Node::default(); 1_000_000] };
    let empty_nodes =
        proto::AgentBlueprint { body: Some(proto::agent_blueprint::Body::Graph(empty_nodes)), ..single() };
    let empty_objects =
        format!(r#"{{"collection_id":"","handoff_to":"team","agents":[{}{{}}]}}"#, "{},".repeat(5_000_000));
    vec![
        ("A message of 17 MiB", "HANDOFF_MAX_REQUEST_BYTES", message(17 << 20)),
        ("A message of 64 MiB", "HANDOFF_MAX_REQUEST_BYTES", message(64 << 20)),
        ("33 blueprints", "HANDOFF_MAX_BLUEPRINTS", agents(33)),
        ("20,000 blueprints", "HANDOFF_MAX_BLUEPRINTS", agents(20_000)),
        ("257 nodes", "HANDOFF_MAX_NODES", Input::Create(vec![teams::parallel(256)])),
        ("20,000 nodes", "HANDOFF_MAX_NODES", Input::Create(vec![teams::parallel(20_000)])),
        ("20,000 nodes as JSON", "HANDOFF_MAX_NODES", Input::Json(arguments)),
        ("101 iterations", "HANDOFF_MAX_ITERATIONS", Input::Create(vec![teams::looping(101)])),
        ("129 Python tools", "HANDOFF_MAX_TOOLS", with_tools(129)),
        ("20,000 Python tools", "HANDOFF_MAX_TOOLS", with_tools(20_000)),
        (
            "20,000 client tools",
            "HANDOFF_MAX_TOOLS",
            start(proto::StartRun { client_tools: client_tools.collect(), ..saved(single(), "") }),
        ),
        ("101 model calls", "MODEL_AGENT_MAX_LLM_CALLS", start(saved(teams::parallel(101), ""))),
        ("A model that never ends", "HANDOFF_RUN_TIMEOUT", start(saved(single(), "[hold=1]"))),
        ("An archive of 65 MiB", "HANDOFF_MAX_SKILL_ARCHIVE_BYTES", Input::Skill("heavy")),
        ("An archive that unpacks to 300 MiB", "HANDOFF_MAX_SKILL_BYTES", Input::Skill("dense")),
        ("An archive of 5,000 files", "HANDOFF_MAX_SKILL_FILES", Input::Skill("crowded")),
        ("5,000,000 empty blueprints as JSON", "HANDOFF_MAX_REQUEST_BYTES", Input::Json(empty_objects)),
        ("1,000,000 empty nodes", "HANDOFF_MAX_REQUEST_BYTES", Input::Create(vec![empty_nodes])),
    ]
}

fn archive(files: usize, bytes_each: usize) -> Bytes {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file("SKILL.md", SimpleFileOptions::default()).unwrap();
    zip.write_all(b"---\nname: large\ndescription: Large.\n---\nWork.\n").unwrap();
    for name in teams::ids(files) {
        zip.start_file(name, SimpleFileOptions::default()).unwrap();
        zip.write_all(&vec![0; bytes_each]).unwrap();
    }
    zip.finish().unwrap().into_inner().into()
}

/// Gives the URL of a Skill Hub whose skills are all too large.
async fn start_hub() -> String {
    let archives =
        [("heavy", vec![0; 65 << 20].into()), ("dense", archive(30, 10 << 20)), ("crowded", archive(5000, 1))];
    let archives = HashMap::from(archives);
    let skills: Vec<_> =
        archives.keys().map(|slug| json!({"Slug": slug, "Name": slug, "Description": "Large."})).collect();
    let search = get(async move || Json(json!({"Skills": skills})));
    let download = get(async move |Path(slug): Path<String>| archives[slug.as_str()].clone());
    let app = Router::new().route("/v1/skills", search).route("/v1/skills/download/{slug}", download);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

/// All that the server says to an input.
async fn answer(mut client: Client, input: Input) -> Result<String, tonic::Status> {
    let create = |agents: Vec<proto::AgentBlueprint>| proto::CreateAgentsRequest {
        handoff_to: agents[0].name.clone(),
        agents,
        ..Default::default()
    };
    Ok(match input {
        Input::Start(start) => {
            let mut run = Run::open(&client, *start).await?;
            run.finish().await?;
            format!("{:?}", run.finished.and_then(|finished| finished.error))
        }
        Input::Create(agents) => format!("{:?}", client.create_agents(create(agents)).await?.into_inner()),
        Input::Json(arguments_json) => {
            let call = proto::CallToolRequest { name: "create_agents".into(), arguments_json, ..Default::default() };
            client.call_tool(call).await?.into_inner().result_json
        }
        Input::Skill(slug) => {
            let collect =
                proto::CollectResourcesRequest { skill_hub_keywords: vec!["large".into()], ..Default::default() };
            let proto::CollectResourcesResponse { session_id, collection_id, .. } =
                client.collect_resources(collect).await?.into_inner();
            let agent = teams::alone(proto::LlmNode { resources: vec![format!("skill_hub:{slug}")], ..teams::llm() });
            let request = proto::CreateAgentsRequest { session_id, collection_id, ..create(vec![agent]) };
            format!("{:?}", client.create_agents(request).await?.into_inner())
        }
    })
}

pub async fn run() {
    let (model, hub) = (Model::start(), start_hub().await);
    println!("| Input | Refusal names | Time | Peak MiB |\n|---|---|--:|--:|");
    let mut failures = Vec::new();
    for (name, setting, input) in cases() {
        let server = Server::start(&model, &[("HANDOFF_SKILL_HUB_URL", &hub), ("HANDOFF_RUN_TIMEOUT", "1s")]);
        let cap = Rlimit { current: Some(MEMORY_CAP), maximum: None };
        prlimit(Pid::from_raw(server.process.0 as i32), Resource::Data, cap).unwrap();
        let started = Instant::now();
        let said = answer(server.client(), input).await.unwrap_or_else(|status| status.message().to_owned());
        let took = started.elapsed();
        let named = said.contains(setting).then_some(setting);
        println!("| {name} | `{}` | {took:.0?} | {:.0} |", named.unwrap_or("nothing"), server.process.peak_mib());
        if named.is_none() || took > QUICK {
            failures.push(format!("{name}: after {took:.0?}, {said:.300}"));
        } else {
            Turn::new(0, Shape::Single, "").run(&server.client()).await;
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
