//! Credentials, endpoints, retries and key lookups.

use serde_json::json;

use super::Bench;
use crate::support::{
    Server,
    cloud::{Answer, Cloud, Provider},
    proto::{SourceReport, SourceStatus},
    server::closed_address,
    skills::{assert_has, collect},
    teams::{agent, start},
};

const LIST: &str = "ListKnowledgeBases";

async fn knowledge_source(server: &Server) -> SourceReport {
    collect(server, &[]).await.source("agentkit_knowledge").clone()
}

#[tokio::test]
async fn failures_are_tried_again_only_where_that_can_help() {
    let Bench { cloud, server, .. } = Bench::start(Provider::Volcengine, &[]).await;
    let cases = [
        ("http_429_every_time", 3, "HTTP 429"),
        ("http_500", 1, "HTTP 500"),
        ("throttle_code_in_200", 3, "Throttling: slow down"),
        ("credential_error", 2, LIST),
        ("http_503_then_ok", 2, ""),
    ];
    for (name, attempts, message) in cases {
        let before = cloud.requests_to(LIST).len();
        cloud.replay(&cloud.case("agentkit", name));
        let report = knowledge_source(&server).await;
        assert_eq!(report.status() == SourceStatus::Ok, message.is_empty(), "{name}: {report:?}");
        assert_has(&report.message, message);
        assert_eq!(cloud.requests_to(LIST).len() - before, attempts, "{name}");
    }
}

#[tokio::test]
async fn an_answer_that_is_late_endless_or_not_json_is_an_error() {
    let Bench { cloud, server, .. } = Bench::start(Provider::Volcengine, &[("HANDOFF_SOURCE_TIMEOUT", "80s")]).await;
    cloud.on(LIST, |_| Answer::bytes("<html>Sign in</html>"));
    assert_has(knowledge_source(&server).await.message, "not JSON: <html>Sign in");
    cloud.on(LIST, |_| Answer::bytes(vec![b' '; (16 << 20) + 1]));
    assert_has(knowledge_source(&server).await.message, "larger than 16");
    let elsewhere = format!("{}/elsewhere", cloud.url);
    cloud.on(LIST, move |_| Answer::bytes("").status(307).header("location", &elsewhere));
    assert_has(knowledge_source(&server).await.message, "HTTP 307");
    assert!(cloud.requests_to("/elsewhere").is_empty());
    let mut page = 0;
    cloud.on(LIST, move |_| {
        page += 1;
        Answer::result(json!({"NextToken": page.to_string()}))
    });
    assert_has(knowledge_source(&server).await.message, "more than 100 pages");

    let Bench { cloud, server, .. } = Bench::start(Provider::Volcengine, &[("AGENTKIT_HTTP_TIMEOUT", "1")]).await;
    cloud.on(LIST, |_| Answer::hang());
    assert_has(knowledge_source(&server).await.message, "did not answer within 1s");
}

#[tokio::test]
async fn the_iam_file_is_read_again_as_it_rotates() {
    for provider in Provider::BOTH {
        // The token in the environment must not be mixed with the file's keys.
        let variables = [("VOLCENGINE_ACCESS_KEY", ""), ("BYTEPLUS_ACCESS_KEY", ""), ("HANDOFF_IAM_FILE", "iam")];
        let Bench { cloud, server, .. } = Bench::start(provider, &variables).await;
        cloud.on(LIST, |_| Answer::error("AccessDenied", "not kept"));
        let report = knowledge_source(&server).await;
        assert_eq!(report.status(), SourceStatus::Skipped);
        assert_has(report.message, provider.pick("set VOLCENGINE_ACCESS_KEY", "set BYTEPLUS_ACCESS_KEY"));

        let file = server.setup.path("iam");
        std::fs::write(&file, r#"{"access_key_id": "half-written-key"#).unwrap();
        assert_eq!(knowledge_source(&server).await.message, "the IAM file iam is not JSON");
        assert!(cloud.requests().is_empty());

        for (name, mark) in [("old", ""), ("new", "\u{feff}")] {
            let keys = json!({
                "access_key_id": format!("{name}-access-key"),
                "secret_access_key": format!("{name}-secret-key"),
                "session_token": format!("{name}-token"),
            });
            std::fs::write(&file, format!("{mark}{keys:#}\r\n")).unwrap();
            let collection = collect(&server, &[]).await;
            collection.resource("veadk_tool:image_generate");
            let request = cloud.requests_to(LIST).pop().unwrap();
            assert_eq!(request.header("x-security-token"), format!("{name}-token"));
            assert_has(request.signed.unwrap(), &format!("{name}-access-key/"));
        }
    }
}

#[tokio::test]
async fn keys_that_a_service_quotes_reach_no_caller_model_or_log() {
    let variables = [("MODEL_IMAGE_API_KEY", "image-key-51c9"), ("VOLCENGINE_SECRET_KEY", "mistyped-secret")];
    let bench = Bench::start(Provider::Volcengine, &variables).await;
    let message = knowledge_source(&bench.server).await.message;
    assert_has(&message, "SignatureDoesNotMatch");
    assert_has(&message, "x-security-token:[hidden]");

    for status in [401, 200] {
        bench.cloud.on("/api/v3/images/generations", move |request| {
            let error = json!({"error": {"message": format!("bad key {}", request.header("authorization"))}});
            Answer::json(if status == 200 { json!({"data": [error]}) } else { error }).status(status)
        });
        let result = bench.call("image_generate", json!({"tasks": [{"prompt": "a cat"}]})).await;
        assert_has(&result["error"], "bad key Bearer [hidden]");
    }
    for secret in ["test-access-key", "mistyped-secret", "test-session-token", "image-key-51c9"] {
        assert!(!message.contains(secret) && !bench.server.logs().contains(secret), "{secret}");
        assert!(!bench.model.requests().iter().any(|request| request.mentions(secret)), "{secret}");
    }
}

#[tokio::test]
async fn an_endpoint_that_the_operator_names_is_reached_directly() {
    for provider in Provider::BOTH {
        let own = Cloud::start(provider).await;
        let case = own.case("agentkit", "endpoint_overrides");
        own.replay(&case);
        let variables = case["env"].as_object().unwrap().iter().map(|(name, value)| match name.ends_with("_HOST") {
            true => (name.as_str(), own.url.trim_start_matches("http://")),
            false => (name.as_str(), value.as_str().unwrap()),
        });
        let bench = Bench::start(provider, &variables.collect::<Vec<_>>()).await;
        assert_eq!(knowledge_source(&bench.server).await.status(), SourceStatus::Ok);
        let request = own.requests_to(LIST).remove(0);
        assert_eq!(request.signed, super::scope_of(&case["exchanges"][0]["request"]));
        assert_has(request.url, "/?Action=ListKnowledgeBases&Version=2030-01-01");
        assert!(bench.cloud.requests().is_empty());
    }
}

#[tokio::test]
async fn bad_settings_are_named_together_at_start_up() {
    let bad = [
        ("CLOUD_PROVIDER", "byte-plus"),
        ("AGENTKIT_TOOL_REGION", "cn beijing"),
        ("HANDOFF_TOS_URL", "https://tos.internal"),
        ("HANDOFF_VIKING_URL", "https://user:hunter2@viking.internal"),
        ("VOLCENGINE_AGENTKIT_SCHEME", "ftp"),
        ("AGENTKIT_HTTP_RETRIES", "many"),
    ];
    let refusal = Server::setup().envs(bad).try_start().await.err().unwrap();
    bad.iter().for_each(|(name, _)| assert_has(&refusal, &format!("{name}: ")));
    assert!(!refusal.contains("hunter2"));

    let two = [("CLOUD_PROVIDER", "volces"), ("AGENTKIT_CLOUD_PROVIDER", " BytePlus ")];
    assert_has(Server::setup().envs(two).try_start().await.err().unwrap(), "another cloud than CLOUD_PROVIDER");
}

#[tokio::test]
async fn the_accounts_ark_key_is_looked_up_once() {
    let cases = [
        (Provider::Volcengine, "first_key", ""),
        (Provider::Volcengine, "by_name_second_page", "key2"),
        (Provider::BytePlus, "first_key", ""),
    ];
    for (provider, name, key_name) in cases {
        let bench = Bench::start(provider, &[("MODEL_AGENT_API_KEY_NAME", key_name)]).await;
        let case = bench.cloud.case("ark-api-keys", name);
        bench.cloud.replay(&case);
        for _ in 0..2 {
            assert_eq!(bench.replay("ark-tools", "image_generate").await["status"], "success");
        }
        bench.assert_sent("ark-api-keys", name);
        let key = bench.cloud.requests_to("/api/v3/images/generations")[1].header("authorization").to_owned();
        assert_eq!(key, format!("Bearer {}", case["client_result"].as_str().unwrap()));
        let lookups = bench.cloud.requests_to("GetRawApiKey");
        assert_eq!(lookups.len(), 1);
        assert_eq!(lookups[0].header("x-security-token"), "test-session-token");
    }
}

#[tokio::test]
async fn a_failed_lookup_says_why_and_is_not_remembered() {
    let bench = Bench::start(Provider::Volcengine, &[]).await;
    bench.cloud.replay(&bench.cloud.case("ark-api-keys", "raw_key_throttled"));
    assert_has(&bench.replay("ark-tools", "link_reader").await["error"], "GetRawApiKey: HTTP 429: Throttling");
    assert_eq!(bench.cloud.requests_to("GetRawApiKey").len(), 3);
    bench.cloud.replay(&bench.cloud.case("ark-api-keys", "first_key"));
    assert_eq!(bench.replay("ark-tools", "link_reader").await["results"][0]["title"], "A");
}

#[tokio::test]
async fn the_main_model_asks_the_account_for_its_key() {
    let cloud = Cloud::start(Provider::Volcengine).await;
    cloud.on("ListApiKeys", |_| Answer::result(json!({"TotalCount": 1, "Items": [{"Id": 1, "Name": "other"}]})));
    // Only the default endpoint gets the account's key. The lookup fails first, and the proxy leads nowhere.
    let setup = Server::setup().envs(cloud.env()).env("HTTPS_PROXY", format!("http://{}", closed_address()));
    let server = setup.unset("MODEL_AGENT_API_BASE").env("MODEL_AGENT_API_KEY_NAME", "team").start().await;
    let events = server.run(start(agent("Greet."), "hello")).await;
    assert_has(&events.error().message, r#"no Ark key is named "team""#);
}

#[tokio::test]
async fn every_other_endpoint_can_be_overridden() {
    let own = Cloud::start(Provider::Volcengine).await;
    let urls = [
        ("HANDOFF_WEB_SEARCH_URL", "/search"),
        ("HANDOFF_KEY_LOOKUP_URL", "/keys"),
        ("HANDOFF_VESEARCH_URL", "/agent"),
        ("HANDOFF_SPEECH_URL", "/speech"),
        ("HANDOFF_LINK_READER_API_BASE", "/ark/"),
        ("HANDOFF_VIKING_URL", "/{region}"),
        ("HANDOFF_TOS_URL", "/{bucket}"),
        ("AGENTKIT_TOOL_HOST", ""),
    ]
    .map(|(name, path)| (name, format!("{}{path}", own.url)));
    let ids = ["TOOL_VESEARCH_ENDPOINT", "TOOL_VESPEECH_APP_ID", "AGENTKIT_TOOL_ID"].map(|name| (name, "1"));
    let keys =
        ["TOOL_VESEARCH_API_KEY", "TOOL_VESPEECH_API_KEY", "HANDOFF_LINK_READER_API_KEY"].map(|name| (name, "k"));
    let variables: Vec<_> = urls.iter().map(|(name, url)| (*name, url.as_str())).chain(ids).chain(keys).collect();
    let bench = Bench::start(Provider::Volcengine, &variables).await;
    let last = || own.requests().pop().unwrap().url.replace(&own.url.replace("http:", "https:"), "");

    for (tool, arguments, path) in [
        ("web_search", json!({"query": "a"}), "/search?Action=WebSearch"),
        ("video_task_query", json!({"task_id": "a"}), "/keys?Action=ListApiKeys"),
        ("vesearch", json!({"query": "a"}), "/agent"),
        ("text_to_speech", json!({"text": "a"}), "/speech"),
        ("link_reader", json!({"url_list": ["a"]}), "/ark/tools/execute"),
        ("run_code", json!({"code": "1", "language": "sh"}), "/?Action=InvokeTool"),
    ] {
        assert_has(&bench.call(tool, arguments).await["error"], "HTTP 404");
        assert!(last().starts_with(path), "{}", last());
    }

    bench.cloud.replay(&bench.cloud.case("agentkit", "list_knowledge_bases"));
    bench.result(Bench::request("agentkit_kb:kb-1", "search_selected_knowledge", json!({"query": "a"}))).await;
    assert_eq!(last(), "/cn-beijing/api/knowledge/collection/search_knowledge");

    bench.cloud.on("ListSkillSpaces", |_| Answer::result(json!({"Items": [{"Id": "ss-1"}]})));
    bench.cloud.on("ListSkillsBySkillSpace", |_| Answer::result(json!({"Items": [{"SkillId": "s-1"}]})));
    bench.cloud.on("GetSkillVersion", |_| Answer::result(json!({"BucketName": "bucket", "TosPath": "技 a+b.zip"})));
    assert_has(collect(&bench.server, &[]).await.problem(&bench.server, &["ss-1:s-1"]).await, "HTTP 404");
    assert_eq!(last(), "/bucket/%E6%8A%80%20a%2Bb.zip");
}
