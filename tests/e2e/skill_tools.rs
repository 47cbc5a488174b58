//! The four tools of a node that has skills.

use serde_json::{Value, json};

use crate::support::{Model, Server, hub::skill_md, proto::GetArtifactRequest, skills::*};

const MANIFEST: &str = "---\nname: forms\ndescription: Fills {in} forms.\nlicense: MIT\nallowed-tools: [Read]\n\
                        author: Someone\n---\nRead {baseDir}/forms.md for /u/{id}.\n\n---\nThen go on.\n";

async fn serve(files: &[(&str, &[u8])]) -> (Model, Server) {
    let model = puppet().await;
    let setup = Server::setup().model(&model).env("HANDOFF_SKILLS_DIRS", "skills");
    let setup = setup.file("skills/forms/SKILL.md", MANIFEST).file("skills/other/SKILL.md", skill_md("other", "D."));
    let setup = files.iter().fold(setup, |setup, (path, content)| setup.file(format!("skills/forms/{path}"), content));
    (model, setup.start().await)
}

#[tokio::test]
async fn a_node_sees_names_first_and_instructions_when_it_asks() {
    let (model, server) = serve(&[("forms.md", b""), ("scripts/fill.py", b"")]).await;
    let calls = [("list_skills", json!({})), load("forms"), load("local:forms"), load("other")];
    let results = call_saved(&server, &["local:forms"], &calls).await;

    let first = model.request(0);
    assert_eq!(
        first.tool_names(),
        ["list_skills", "load_skill", "load_skill_resource", "run_skill_script", "read_file"]
    );
    assert_has(first.system(), "Fills {in} forms.");
    assert!(!first.mentions("Then go on"));
    assert_eq!(results[0], json!({"skills": [{"name": "forms", "description": "Fills {in} forms."}]}));
    assert_eq!(results[1]["instructions"], "Read {baseDir}/forms.md for /u/{id}.\n\n---\nThen go on.");
    assert_eq!(
        results[1]["frontmatter"],
        json!({"name": "forms", "description": "Fills {in} forms.", "license": "MIT", "allowed_tools": ["Read"]})
    );
    assert_eq!(results[1]["files"], json!(["forms.md", "scripts/fill.py"]));
    assert_eq!(results[2], results[1]);
    assert_eq!(results[3]["error_code"], "SKILL_NOT_FOUND");
}

#[tokio::test]
async fn any_file_of_a_skill_can_be_read_and_none_outside_it() {
    let (_model, server) = serve(&[("forms.md", b"Beside."), ("模板/deep/a b.txt", b"Deep.")]).await;
    let outside = server.setup.path("skills/other/SKILL.md");
    let cases = [
        ("forms.md", "content", "Beside."),
        ("{baseDir}/forms.md", "content", "Beside."),
        ("./FORMS.md", "content", "Beside."),
        ("模板\\deep\\a b.txt", "content", "Deep."),
        ("SKILL.md", "content", MANIFEST),
        ("../other/SKILL.md", "error_code", "INVALID_RESOURCE_PATH"),
        ("{baseDir}/模板/../../other/SKILL.md", "error_code", "INVALID_RESOURCE_PATH"),
        (outside.to_str().unwrap(), "error_code", "INVALID_RESOURCE_PATH"),
        ("form.md", "error_code", "RESOURCE_NOT_FOUND"),
    ];
    let results = call_saved(&server, &["local:forms"], &cases.map(|(path, ..)| read("forms", path))).await;
    for ((path, field, expected), result) in cases.iter().zip(&results) {
        assert_eq!(result[field], *expected, "{path}: {result}");
    }
    assert_has(results[8]["error"].as_str().unwrap(), "the nearest are [\"forms.md\"");
}

#[tokio::test]
async fn a_long_file_is_read_whole_page_by_page() {
    let text = "一行 \"quoted\"\n".repeat(7000);
    let (_model, server) = serve(&[("long.md", text.as_bytes())]).await;
    let (mut offset, mut pages) = (json!(0), Vec::new());
    while !offset.is_null() {
        let arguments = json!({"skill_name": "forms", "file_path": "long.md", "offset": offset});
        let page = call_saved(&server, &["local:forms"], &[("load_skill_resource", arguments)]).await.remove(0);
        pages.push(page["content"].as_str().unwrap().to_owned());
        offset = page["next_offset"].clone();
    }
    assert_eq!(pages.len(), 3);
    assert!(pages.concat() == text);
}

#[tokio::test]
async fn a_binary_file_becomes_a_file_of_the_session() {
    let image = b"\x89PNG\r\n\x1a\n\0\0";
    let (_model, server) = serve(&[("assets/logo.png", image)]).await;
    let found = collect(&server, &[]).await;
    found.bind(&server, &["local:forms"]).await;

    let result = found.call(&server, &[read("forms", "assets/logo.png")]).await.remove(0);
    assert_eq!((&result["file"]["name"], &result["content"]), (&json!("logo.png"), &Value::Null));
    let request =
        GetArtifactRequest { session_id: found.0.session_id, name: "logo.png".to_owned(), ..Default::default() };
    let mut chunks = server.client().get_artifact(request).await.unwrap().into_inner();
    assert_eq!(chunks.message().await.unwrap().unwrap().data[..], image[..]);
}

#[tokio::test]
async fn a_script_gets_its_arguments_as_words_and_its_skills_files() {
    let script = b"import json, sys\nprint(json.dumps(sys.argv[1:-1] + [open(sys.argv[-1]).read()]))\n";
    let (_model, server) = serve(&[("scripts/echo.py", script), ("data.txt", b"Data.")]).await;
    let run = |path: &str, mut arguments: Value| {
        arguments["skill_name"] = "forms".into();
        arguments["file_path"] = path.into();
        ("run_skill_script", arguments)
    };
    let options = json!({
        "args": {"size": 2, "all": true, "none": false},
        "short_options": {"o": "a b; $HOME"},
        "positional_args": ["{baseDir}/data.txt"],
    });
    let list = json!({"args": ["-v", 3, "{baseDir}/data.txt"]});
    let calls = [run("scripts/echo.py", options), run("echo.py", list), run("../other/SKILL.md", json!({}))];
    let results = call_saved(&server, &["local:forms"], &calls).await;

    let printed = |result: &Value| -> Value {
        serde_json::from_str(result["stdout"].as_str().unwrap_or_else(|| panic!("{result}"))).unwrap()
    };
    assert_eq!(printed(&results[0]), json!(["--size", "2", "--all", "-o", "a b; $HOME", "Data."]));
    assert_eq!(printed(&results[1]), json!(["-v", "3", "Data."]));
    assert_eq!(results[2]["error_code"], "INVALID_RESOURCE_PATH");
}
