//! The library of teams, and the ways to run one.

use super::*;

const SKILL: &str = "---\nname: notes\ndescription: Takes notes.\n---\nThe first body.\n";

async fn names(server: &Server) -> Vec<String> {
    let (mut request, mut names) = (ListTeamsRequest { page_size: 2, ..Default::default() }, Vec::new());
    loop {
        let page = server.client().list_teams(request.clone()).await.unwrap().into_inner();
        names.extend(page.teams.iter().map(|team| format!("{}@{}", team.name, team.version)));
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            return names;
        }
    }
}

async fn delete(server: &Server, name: &str) -> u32 {
    server.client().delete_team(DeleteTeamRequest { name: name.into() }).await.unwrap().into_inner().version_count
}

#[tokio::test]
async fn versions_never_change_and_their_numbers_are_never_reused() {
    let model = Model::start(obey).await;
    for (database, setup) in Database::each() {
        let mut server = setup.model(&model).env("HANDOFF_MAX_TEAMS", "2").start().await;
        let second = DESK.replace("Answer.", "Reply.");
        let as_json = r#"{"nodes": [{"id": "a", "type": "llm", "instruction": "Answer."}], "root_node": "a", "task": "Help.", "name": "desk"}"#;
        for (text, expected) in [(DESK, (1, true)), (as_json, (1, false)), (&second, (2, true)), (DESK, (3, true))] {
            let saved = save(&server, text).await;
            assert_eq!((saved.version, saved.created), expected);
        }
        let stored = database.number("SELECT SUM(bytes) FROM tenant_bytes");
        assert_eq!(delete(&server, "desk@3").await, 1);
        assert!(database.number("SELECT SUM(bytes) FROM tenant_bytes") < stored);

        server.restart().await;
        assert_eq!(server.run(from_library("desk", "go")).await.output(), "Reply.");
        assert_eq!(server.run(from_library("desk@1", "go")).await.output(), "Answer.");
        assert_eq!(server.run(from_library("desk@3", "go")).await.refusal().code(), Code::NotFound);
        assert_eq!(server.run(from_library("desk@last", "go")).await.refusal().code(), Code::InvalidArgument);
        assert_has(server.run(from_library("dsek", "go")).await.refusal().message(), &["did you mean desk?"]);

        save(&server, &DESK.replace("desk", "other")).await;
        let third = server.client().save_team(team_text(&DESK.replace("desk", "third"))).await.unwrap_err();
        assert_has(third.message(), &["HANDOFF_MAX_TEAMS"]);
        let suspended = server.run(with_ask(from_library("desk", "go"))).await;
        assert_eq!((delete(&server, "desk").await, delete(&server, "desk").await), (2, 0));
        assert_eq!(names(&server).await, ["other@1"]);
        let resumed = server.open(suspended.resume()).await;
        resumed.answer(&suspended.tool_calls()[0].call_id, json!(1));
        assert_eq!(resumed.finish().await.output(), "Reply.");

        let racing =
            (0..4).map(async |index| save(&server, &DESK.replace("Answer.", &format!("Say {index}."))).await.version);
        let mut versions = futures::future::join_all(racing).await;
        versions.sort_unstable();
        assert_eq!(versions, [4, 5, 6, 7]);
    }
}

#[tokio::test]
async fn a_team_sends_the_same_from_a_file_its_text_the_library_a_folder_and_a_message() {
    let text = include_str!("../../data/blueprints/support.yaml");
    let model = Model::start(|_| Reply::text("done")).await;
    let server = Server::setup().model(&model).file("teams/support.yaml", text).start().await;
    save(&server, text).await;
    let got = server.client().get_team(GetTeamRequest { name: "support".into() }).await.unwrap().into_inner();
    let with_mark = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for target in
        [Target::Team("support".into()), Target::BlueprintText(with_mark), Target::Blueprint(got.blueprint.unwrap())]
    {
        server.run(StartRun { target: Some(target), task: Some("go".into()), ..ask("go") }).await.output();
    }
    cli(&server.setup, &["run", "go", "--blueprint", "teams/support.yaml"]).await;
    cli(&server.setup, &["run", "go", "--team", "support", "--teams-dir", "teams", "--store", "memory"]).await;
    let bodies: Vec<_> = model.requests().iter().map(|request| request.body.clone()).collect();
    assert_eq!(bodies.len(), 10);
    assert!(bodies.chunks(2).all(|run| run == &bodies[..2]));
}

#[tokio::test]
async fn refs_are_checked_at_saving_and_bound_at_each_run() {
    let model = Model::start(|request| match request.tool_results().as_slice() {
        [] => Reply::call("load_skill", json!({"skill_name": "notes"})),
        [skill, ..] => Reply::text(skill.to_string()),
    })
    .await;
    let mut server =
        Server::setup().model(&model).file("skills/notes/SKILL.md", SKILL).flag("--skills-dir", "skills").start().await;
    let binding = |reference: &str| DESK.replace("Answer.", &format!("Answer., resources: ['{reference}']"));
    for (text, words) in [
        (binding("local:notez"), "did you mean local:notes?"),
        (binding("team:desk"), "cannot bind a team"),
        (DESK.replace("root_node: a", "root_node: b"), "root_node"),
        (DESK.replace("instruction", "instuction"), "blueprint_text.nodes[0]"),
        ("name: [".into(), "blueprint_text: is not valid YAML"),
        (String::new(), "blueprint_text: is empty"),
    ] {
        let refusal = server.client().save_team(team_text(&text)).await.unwrap_err();
        assert!(refusal.code() == Code::InvalidArgument && refusal.message().contains(words), "{refusal}");
    }
    save(&server, &binding("local:notes")).await;

    server.setup = server.setup.clone().file("skills/notes/SKILL.md", SKILL.replace("first", "second"));
    server.restart().await;
    assert_has(server.run(from_library("desk", "go")).await.output(), &["The second body."]);
    std::fs::remove_dir_all(server.setup.path("skills/notes")).unwrap();
    server.restart().await;
    let events = server.run(from_library("desk", "go")).await;
    assert_eq!(events.refusal().code(), Code::FailedPrecondition);
    assert_has(events.refusal().message(), &["desk cannot run", "local:notes"]);
}

#[tokio::test]
async fn a_folders_teams_are_read_only_and_follow_their_files() {
    let model = Model::start(obey).await;
    let setup = Server::setup().model(&model).file("teams/front.YML", DESK).file("teams/broken.yaml", "name: broken");
    let server = setup.file("teams/front.test.yaml", "- message: hi").flag("--teams-dir", "teams").start().await;
    for name in ["alpha", "omega"] {
        save(&server, &DESK.replace("desk", name)).await;
    }
    assert_eq!(names(&server).await, ["alpha@1", "desk@0", "omega@1"]);
    let listed = server.setup.cli(["teams", "--server", &server.address]).await;
    assert_eq!((row(&listed.stdout, "desk")[1], listed.stderr.lines().count()), ("file", 1));
    assert_has(&listed.stderr, &["skipped broken.yaml", "root_node"]);
    assert_has(server.run(from_library("broken", "go")).await.refusal().message(), &["broken.yaml was skipped"]);

    assert_eq!(server.client().save_team(team_text(DESK)).await.unwrap_err().code(), Code::FailedPrecondition);
    let deletion = server.client().delete_team(DeleteTeamRequest { name: "desk".into() }).await;
    assert_eq!(deletion.unwrap_err().code(), Code::FailedPrecondition);
    assert_eq!(server.run(from_library("desk", "go")).await.output(), "Answer.");
    server.setup.clone().file("teams/next", DESK.replace("Answer.", "Changed."));
    std::fs::rename(server.setup.path("teams/next"), server.setup.path("teams/front.YML")).unwrap();
    eventually("the change", async || server.run(from_library("desk", "go")).await.output() == "Changed.").await;
}

#[tokio::test]
async fn the_coordinator_finds_a_team_and_reuses_it() {
    let model = Model::script([
        Reply::text("hello"),
        Reply::call("collect_resources", json!({"skill_hub_keywords": ["help"]})),
        Reply::call("reuse_agent", json!({"agent_name": "team:desk", "task": "Find the parcel."})),
        Reply::text("found"),
    ])
    .await;
    let server = Server::with_model(&model).await;
    server.run(ask("hi")).await.output();
    assert!(!model.request(0).tool_names().contains(&"reuse_agent"));

    save(&server, DESK).await;
    let events = server.run(ask("Where is my parcel?")).await;
    assert_eq!((events.output(), events.started_nodes()), ("found", vec!["coordinator", "a"]));
    let collected = &model.request(2).tool_results()[0];
    let offered = json!({"ref": "team:desk", "kind": "team", "name": "desk", "description": "Help.", "source": "teams", "version": "1"});
    assert!(collected["resources"].as_array().unwrap().contains(&offered), "{collected}");
    assert_has(collected["teams"].as_str().unwrap(), &["reuse_agent"]);
    assert!(model.request(3).mentions("Find the parcel."));
    let runs = list(server.client(), ListRunsRequest { team: "desk".into(), ..Default::default() }).await;
    assert_eq!(runs.iter().map(|run| run.team.as_str()).collect::<Vec<_>>(), ["desk@1"]);
}

#[tokio::test]
async fn guided_design_and_a_callers_own_agent_reuse_a_team_too() {
    let model = Model::script([
        Reply::text(r#"{"language": "English", "keywords": ["help"]}"#),
        Reply::text(r#"{"subject": "help", "needed": ["team:desk"]}"#),
        Reply::text("guided"),
        Reply::text("own"),
    ])
    .await;
    let server = Server::setup().model(&model).env("HANDOFF_DESIGNER", "guided").start().await;
    save(&server, DESK).await;
    assert_eq!(server.run(ask("Help me")).await.node("a").output, "guided");

    let arguments_json = json!({"agent_name": "desk", "task": "Help."}).to_string();
    let call = CallToolRequest { session_id: "s".into(), name: "reuse_agent".into(), arguments_json };
    let reply = server.client().call_tool(call).await.unwrap().into_inner();
    assert_eq!(server.run(start_agent("s", &reply.handoff_to, "go")).await.output(), "own");
}

#[tokio::test]
async fn the_commands_keep_teams_with_no_model_and_no_server() {
    let setup = Server::setup().unset("MODEL_AGENT_API_BASE").file("desk.yaml", DESK);
    assert_eq!(cli(&setup, &["teams", "save", "desk.yaml"]).await, "desk@1\n");
    let setup = setup.clone().file("again.yaml", cli(&setup, &["teams", "show", "desk"]).await);
    assert_eq!(cli(&setup, &["teams", "save", "again.yaml"]).await, "desk@1\n");
    let listed: Value = serde_json::from_str(&cli(&setup, &["teams", "list", "--json"]).await).unwrap();
    assert_eq!((&listed["name"], &listed["version"]), (&json!("desk"), &json!(1)));
    assert_eq!(cli(&setup, &["teams", "delete", "desk"]).await, "deleted 1 version of desk\n");
    assert_eq!(setup.cli(["teams", "delete", "desk"]).await.code, Some(1));
}
