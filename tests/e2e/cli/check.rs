use super::*;

const SHAPE: &str = "\
support: 6 nodes
flow  workflow
│    START → triage
│    triage → fix  [bug]
│    triage → reply  [otherwise]
├─ triage  llm
├─ fix  loop, up to 2 rounds, answers with draft
│  ├─ draft  llm
│  └─ review  llm
└─ reply  llm
";

async fn check(name: &str, content: impl AsRef<[u8]>) -> Output {
    Server::setup().file(name, content).cli(["check", name]).await
}

#[tokio::test]
async fn a_team_has_one_shape_however_it_was_saved() {
    let document: Value = serde_saphyr::from_str(SUPPORT_TEAM).unwrap();
    let arguments = json!({"collection_id": "resources_1", "agents": [document], "handoff_to": "support"});
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |text: &str| Vec::from_iter(windows(text).encode_utf16().flat_map(u16::to_le_bytes));
    let files = [
        ("team.yaml", SUPPORT_TEAM.into()),
        ("team.YML", windows(SUPPORT_TEAM).into()),
        ("team.yaml", utf16(SUPPORT_TEAM)),
        ("team.json", windows(&format!("{document:#}")).into()),
        ("team.JSON", utf16(&arguments.to_string())),
        ("team", document.to_string().into()),
    ];
    for (name, content) in files {
        let output = check(name, content).await;
        assert_eq!((output.answer(), output.stderr.as_str()), (SHAPE, ""), "{name}");
    }
}

#[tokio::test]
async fn yaml_words_stay_words() {
    let output =
        check("team.yaml", SUPPORT_TEAM.replace("route: bug", "route: [yes, no, 007]").replace("reply", "off")).await;
    assert!(output.answer().contains("triage → fix  [yes, no, 007]\n│    triage → off"), "{output:#?}");
}

#[tokio::test]
async fn every_problem_and_warning_names_its_field() {
    let broken = SUPPORT_TEAM.replace("[draft, review]", "[draft, reveiw]").replace("    output_node: draft\n", "");
    check("team.yaml", broken).await.assert_fails(&[
        "warning: team.yaml: nodes[2].output_node: is not set",
        "error: team.yaml: nodes[2].children[1]: \"reveiw\" is not the id of a node",
        "error: team.yaml: nodes[4].id: \"review\" is not inside the root",
    ]);
    let shallow = Server::setup().file("team.yaml", SUPPORT_TEAM).cli(["check", "team.yaml", "--max-depth", "1"]).await;
    shallow.assert_fails(&["nodes[2].type", "HANDOFF_MAX_DEPTH"]);
}

#[tokio::test]
async fn an_unreadable_file_names_the_cause() {
    Server::setup().cli(["check", "absent.yaml"]).await.assert_fails(&["cannot read absent.yaml"]);
    check("team.yaml", " \n").await.assert_fails(&["team.yaml is empty"]);
    check("team.yaml", b"name: caf\xe9").await.assert_fails(&["not UTF-8"]);
    check("team.yaml", "name: a\nname: b\n").await.assert_fails(&["not valid YAML", "duplicate", "line 2"]);
    check("team.json", "{\n  // a note\n}").await.assert_fails(&["not valid JSON", "line 2", "\"// a note\""]);
    check("team.json", "[".repeat(100_000)).await.assert_fails(&["not valid JSON"]);
    check("team.yaml", "[".repeat(100_000)).await.assert_fails(&["not valid YAML"]);
}

#[tokio::test]
async fn mermaid_nests_containers_and_keeps_routes_as_text() {
    let team = SUPPORT_TEAM.replace("route: bug", "route: 'a\"| <b>'");
    let output = Server::setup().file("team.yaml", team).cli(["check", "team.yaml", "--mermaid"]).await;
    let expected = r#"flowchart TD
  subgraph n0_flow["flow: workflow"]
    start_n0_flow((START))
    n0_triage["triage"]
    subgraph n0_fix["fix: loop"]
      n0_draft["draft"]
      n0_review["review"]
    end
    n0_reply["reply"]
  end
  start_n0_flow --> n0_triage
  n0_triage -->|"a#34;#124; #60;b#62;"| n0_fix
  n0_triage -->|"otherwise"| n0_reply
  n0_draft --> n0_review
  n0_review -.->|repeat| n0_draft
"#;
    assert_eq!(output.answer(), expected);
}

#[tokio::test]
async fn the_version_is_the_crates() {
    assert_eq!(Server::setup().cli(["--version"]).await.answer(), format!("handoff {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn the_manuals_example_is_the_tested_one() {
    assert!(include_str!("../../../docs/blueprints.md").contains(SUPPORT_TEAM));
}
