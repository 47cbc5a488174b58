//! Which built-in tools the catalog offers, and what models are told of them.

use serde_json::{Value, json};

use super::Bench;
use crate::support::{
    Model, Reply, Server,
    cloud::{Cloud, Provider},
    skills::{Collection, assert_has, binding, collect},
    teams::start,
};

const OPTIONAL: [(&str, &str); 3] =
    [("AGENTKIT_TOOL_ID", "t-test"), ("TOOL_VESEARCH_ENDPOINT", "12345"), ("TOOL_VESPEECH_APP_ID", "test-app-id")];

fn tools(collection: &Collection) -> Vec<&str> {
    let refs = collection.0.resources.iter().filter_map(|resource| resource.r#ref.strip_prefix("veadk_tool:"));
    let mut names: Vec<&str> = refs.collect();
    names.sort();
    names
}

#[tokio::test]
async fn nothing_unconfigured_or_made_up_is_offered() {
    let server = Server::setup().start().await;
    let collection = collect(&server, &["weather"]).await;
    let mut expected = vec!["ppt_generate", "run_code", "web_fetch"];
    expected.retain(|name| *name != "run_code" || collection.0.capabilities.clone().unwrap().python.unwrap().available);
    assert_eq!(tools(&collection), expected);
    for (tool, missing) in [
        ("web_search", "set VOLCENGINE_ACCESS_KEY and VOLCENGINE_SECRET_KEY"),
        ("image_edit", "set MODEL_EDIT_API_KEY, or VOLCENGINE_ACCESS_KEY"),
        ("vesearch", "set TOOL_VESEARCH_ENDPOINT"),
        ("text_to_speech", "set TOOL_VESPEECH_APP_ID"),
        ("coding", "set AGENTKIT_TOOL_ID_OPENCODE or AGENTKIT_TOOL_ID"),
    ] {
        assert_has(collection.note(&format!("veadk_tool:{tool}")), missing);
    }
    for (tool, reason) in [("vesearch", "set TOOL_VESEARCH_ENDPOINT"), ("get_city_weather", "does not offer it")] {
        let events = server.run(start(binding(&[&format!("veadk_tool:{tool}")]), "go")).await;
        assert_has(events.refusal().message(), reason);
    }
}

#[tokio::test]
async fn configured_tools_keep_veadks_parameters() {
    let (cloud, model) = (Cloud::start(Provider::Volcengine).await, Model::start(|_| Reply::text("done")).await);
    let server = Server::setup().model(&model).envs(cloud.env()).envs(OPTIONAL).start().await;
    let reference: Value = serde_json::from_str(include_str!("../../data/vectors/tool-parameters.json")).unwrap();
    let reference = reference["tools"].as_object().unwrap();
    let names: Vec<&str> = reference.keys().map(String::as_str).filter(|name| !name.ends_with("_weather")).collect();
    assert_eq!(tools(&collect(&server, &[]).await), names);

    let refs: Vec<String> = names.iter().map(|name| format!("veadk_tool:{name}")).collect();
    server.run(start(binding(&refs.iter().map(String::as_str).collect::<Vec<_>>()), "go")).await.output();
    let request = model.request(0);
    for name in names {
        let (ours, theirs) = (&request.tool(name)["parameters"], &reference[name]);
        assert!(jsonschema::meta::is_valid(ours), "{name}");
        assert_eq!(ours["required"], theirs["required"], "{name}");
        let fields = |schema: &Value| schema["properties"].as_object().unwrap().keys().cloned().collect::<Vec<_>>();
        assert_eq!(fields(ours), fields(theirs), "{name}");
        for (field, schema) in ours["properties"].as_object().unwrap() {
            let theirs = &theirs["properties"][field];
            assert_eq!(&schema["type"], theirs.get("type").unwrap_or(&json!("object")), "{name}.{field}");
            let items = &schema["items"];
            assert!(schema["type"] != "array" || items["type"] == "string" || items["required"].is_array(), "{name}");
        }
    }
}

#[tokio::test]
async fn a_key_goes_to_its_own_endpoint_alone() {
    // The main model is on loopback, so its key is not Ark's; and the account's key is for its own cloud's Ark.
    let other = format!("http://{}", crate::support::server::closed_address());
    let variables = [&OPTIONAL[..], &[("MODEL_VIDEO_API_BASE", &other)]].concat();
    let bench = Bench::start(Provider::BytePlus, &variables).await;
    let collection = collect(&bench.server, &[]).await;
    assert_eq!(tools(&collection), ["coding", "image_edit", "image_generate", "ppt_generate", "run_code", "web_fetch"]);
    for (tool, missing) in [
        ("link_reader", "set HANDOFF_LINK_READER_API_KEY"),
        ("video_generate", "set MODEL_VIDEO_API_KEY"),
        ("web_search", "set BYTEPLUS_WEB_SEARCH_API_KEY"),
        ("vesearch", "a Volcengine service"),
    ] {
        assert_has(collection.note(&format!("veadk_tool:{tool}")), missing);
    }
    assert_has(&bench.replay("ark-tools", "image_generate").await["error"], "ListApiKeys");
    assert!(bench.cloud.requests_to("/api/v3/images/generations").is_empty());

    let base = format!("{}/api/v3/", bench.model.url());
    let setup = bench.server.setup.clone().env("MODEL_VIDEO_API_BASE", base).env("HANDOFF_STORE", "memory");
    collect(&setup.unset("BYTEPLUS_ACCESS_KEY").start().await, &[]).await.resource("veadk_tool:video_generate");
}

#[tokio::test]
async fn run_code_is_local_where_no_remote_sandbox_is_set() {
    let bench = Bench::start(Provider::Volcengine, &[]).await;
    assert_has(bench.call("run_code", json!({"code": "print(6 * 707)", "language": "python3"})).await, "4242");
    assert!(bench.cloud.requests().is_empty());
}

/// An agent cannot run once the schema of a tool that it binds has changed. The file has those of release 0.1.0.
#[tokio::test]
async fn tools_keep_the_schemas_that_stored_agents_pinned() {
    let (cloud, model) = (Cloud::start(Provider::Volcengine).await, Model::start(|_| Reply::text("done")).await);
    let pinned: Value = serde_json::from_str(include_str!("../../data/stores/pinned-tools.json")).unwrap();
    let mut setups = vec![("cloud", Server::setup().envs(cloud.env()).envs(OPTIONAL))];
    setups.extend(cfg!(target_os = "linux").then(|| ("local", Server::setup())));
    for (place, setup) in setups {
        let pinned = pinned[place].as_object().unwrap();
        let refs: Vec<String> = pinned.keys().map(|name| format!("veadk_tool:{name}")).collect();
        let server = setup.model(&model).start().await;
        server.run(start(binding(&refs.iter().map(String::as_str).collect::<Vec<_>>()), "go")).await.output();
        let request = model.request(model.count() - 1);
        for (name, schema) in pinned {
            assert_eq!(&request.tool(name)["parameters"], schema, "{name}");
        }
    }
}
