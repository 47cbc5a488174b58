//! Ranking, cutting and reporting across sources.

use serde_json::{Value, json};

use crate::support::{
    Server,
    hub::{Hub, skill_md},
    proto::{CallToolRequest, ErrorCode, SourceStatus},
    skills::*,
    teams::{start, start_agent},
};

#[tokio::test]
async fn keywords_rank_the_skills_of_all_sources_and_each_kind_is_cut() {
    let hub = Hub::start().await;
    hub.add("acme/invoices", "invoices", "Reads an invoice from a pdf.");
    let mut setup = Server::setup().envs(hub.env()).env("HANDOFF_SKILLS_DIRS", "skills");
    for number in 0..60 {
        let name = format!("filler-{number}");
        setup = setup.file(format!("skills/{name}/SKILL.md"), skill_md(&name, "Does other things."));
    }
    let server = setup
        .file("skills/pdf-forms/SKILL.md", skill_md("pdf-forms", "Fills in PDFs."))
        .file("skills/weekly/SKILL.md", skill_md("weekly", "根据销售数据生成周报。"))
        .start()
        .await;

    let found = collect(&server, &["pdf"]).await;
    assert_eq!(found.skills()[..2], ["local:pdf-forms", "skill_hub:acme/invoices"]);
    assert_eq!(found.skills().len(), 50);
    let local = found.source("local_skills");
    assert_eq!((local.status(), local.count, local.omitted), (SourceStatus::Ok, 49, 13));

    let found = collect_with(&server, &["销售周报"], |request| request.max_resources = Some(1)).await;
    assert_eq!(found.skills(), ["local:weekly"]);
    assert_eq!(found.0.resources.len(), 2, "one skill and one tool");
}

#[tokio::test]
async fn nothing_unconfigured_or_made_up_is_offered() {
    let server = Server::setup().env("HANDOFF_SKILL_HUB_URL", "off").start().await;
    let found = collect(&server, &["weather", "search"]).await;

    assert!(found.skills().is_empty());
    for resource in &found.0.resources {
        let needs_nothing = ["veadk_tool:web_fetch", "veadk_tool:ppt_generate", "veadk_tool:run_code"];
        assert!(needs_nothing.contains(&resource.r#ref.as_str()), "{resource:?}");
    }
    for (source, setting) in [("local_skills", "--skills-dir"), ("skill_space:agentkit", "VOLCENGINE_ACCESS_KEY")] {
        assert_eq!(found.source(source).status(), SourceStatus::Skipped);
        assert_has(&found.source(source).message, setting);
    }
    assert!(found.0.sources.iter().all(|report| report.source != "skill_hub:public"));
}

#[tokio::test]
async fn a_slow_source_costs_only_its_own_resources() {
    let hub = Hub::start().await;
    let setup = Server::setup().envs(hub.env()).env("HANDOFF_SOURCE_TIMEOUT", "2s");
    let setup = setup.env("HANDOFF_SKILLS_DIRS", "skills").file("skills/a/SKILL.md", skill_md("a", "A skill."));
    let found = collect(&setup.start().await, &[Hub::HANGING]).await;

    assert_eq!(found.skills(), ["local:a"]);
    assert_eq!(found.source("skill_hub:public").status(), SourceStatus::Error);
    assert_has(&found.source("skill_hub:public").message, "HANDOFF_SOURCE_TIMEOUT");
}

#[tokio::test]
async fn keywords_are_cleaned_and_a_bare_string_is_never_searched_letter_by_letter() {
    let hub = Hub::start().await;
    let server = Server::setup().envs(hub.env()).start().await;

    assert_eq!(collect(&server, &[" ", ""]).await.source("skill_hub:public").status(), SourceStatus::Skipped);
    collect(&server, &[" k1 ", "k1", "", "k2", "k3", "k4", "k5", "k6"]).await;
    assert_eq!(hub.searches(), ["k1", "k2", "k3", "k4", "k5"]);

    let arguments_json = json!({"skill_hub_keywords": "report"}).to_string();
    let request = CallToolRequest { name: "collect_resources".to_owned(), arguments_json, ..Default::default() };
    let result = server.client().call_tool(request).await.unwrap().into_inner();
    assert!(serde_json::from_str::<Value>(&result.result_json).unwrap()["collection_id"].is_string(), "{result:?}");
    assert_eq!(hub.searches()[5..], ["report"]);
}

#[tokio::test]
async fn a_saved_team_is_told_why_a_ref_is_unknown() {
    let model = puppet().await;
    let setup = Server::setup().model(&model).env("HANDOFF_SKILLS_DIRS", "skills");
    let setup = setup.file("skills/notes/SKILL.md", skill_md("notes", "Notes."));
    let server = setup.file("skills/broken/SKILL.md", "---\nname: broken\n---\n").start().await;

    for (reference, reason) in [
        ("local:note", "did you mean local:notes?"),
        ("local:broken", "has no description"),
        ("nowhere:notes", "no source on this server"),
        ("skill_hub:../admin", "is not a slug"),
    ] {
        assert_has(server.run(start(binding(&[reference]), "[]")).await.refusal().message(), reason);
    }
}

#[tokio::test]
async fn bad_settings_are_reported_together_at_start_up() {
    let setup = Server::setup().env("HANDOFF_SKILLS_DIRS", "missing").env("HANDOFF_SKILL_HUB_URL", "hub.test");
    let errors = setup.env("SKILL_SPACE_POLICY", r#"{"mode": "deny", "id": []}"#).try_start().await.err().unwrap();
    for part in ["cannot open the folder missing", "HANDOFF_SKILL_HUB_URL", "SKILL_SPACE_POLICY"] {
        assert_has(&errors, part);
    }
}

#[tokio::test]
async fn an_agent_whose_tool_has_changed_or_gone_fails_with_the_reason() {
    // This server writes its time zone into its tools' schemas.
    let config = |name: &str, zone: &str| {
        json!({"mcpServers": {name: {"command": "mcp-server-time", "args": ["--local-timezone", zone]}}}).to_string()
    };
    let model = puppet().await;
    let setup = Server::setup().model(&model).flag("--mcp-config", "mcp.json").env("HANDOFF_SOURCE_TIMEOUT", "60s");
    let mut server = setup.file("mcp.json", config("time", "UTC")).start().await;
    crate::support::eventually("the server to start", async || collect(&server, &[]).await.source("mcp").count > 0)
        .await;
    let found = collect(&server, &[]).await;
    found.bind(&server, &["mcp:time/get_current_time"]).await;

    for (name, zone, reason) in [("time", "Asia/Tokyo", "its schema has changed"), ("clock", "UTC", "cannot use")] {
        std::fs::write(server.setup.path("mcp.json"), config(name, zone)).unwrap();
        server.restart().await;
        let events = server.run(start_agent(&found.0.session_id, "solo", "[]")).await;
        assert_eq!(events.error().code(), ErrorCode::ResourceUnavailable);
        assert_has(&events.error().message, "mcp:time/get_current_time");
        assert_has(&events.error().message, reason);
    }
    assert_eq!(model.count(), 0);
}
