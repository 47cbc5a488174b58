//! The tools that search and read.

use serde_json::json;

use super::Bench;
use crate::support::{
    cloud::{Answer, Provider},
    skills::assert_has,
};

#[tokio::test]
async fn web_search_gives_titles_and_urls() {
    let hits = json!([
        {"title": "One", "url": "https://example.test/1", "summary": "First summary."},
        {"title": "Two", "url": "https://example.test/2", "summary": "Second summary."},
    ]);
    for provider in Provider::BOTH {
        let bench = Bench::start(provider, &[("BYTEPLUS_WEB_SEARCH_API_KEY", "test-search-api-key")]).await;
        assert_eq!(bench.replay("web-search", "search").await, json!({"results": hits}));
        bench.assert_sent("web-search", "search");
        assert_eq!(bench.replay("web-search", "parallel").await, json!({"a": hits, "b": hits}));
        bench.assert_sent("web-search", "parallel");
        assert_has(&bench.replay("web-search", "error").await["error"], "HTTP 403: AccessDenied: denied");
    }
}

#[tokio::test]
async fn one_failed_query_costs_only_its_own_hits() {
    let own_keys = [
        ("VOLCENGINE_ACCESS_KEY", ""),
        ("TOOL_WEB_SEARCH_ACCESS_KEY", "search-access-key"),
        ("TOOL_WEB_SEARCH_SECRET_KEY", "search-secret-key"),
    ];
    let bench = Bench::start(Provider::Volcengine, &own_keys).await;
    bench.cloud.on("WebSearch", |request| match request.json["Query"].as_str().unwrap() {
        "bad" => Answer::error("InvalidQuery", "no"),
        "none" => Answer::result(json!({"WebResults": null})),
        _ => Answer::result(json!({"WebResults": [{"Snippet": "short"}, {}]})),
    });
    let result = bench.call("parallel_web_search", json!({"queries": ["good", "bad", "none", "good", " "]})).await;
    let expected = json!({
        "good": [{"title": null, "url": null, "summary": "short"}],
        "bad": {"error": "WebSearch: InvalidQuery: no"},
        "none": [],
        " ": {"error": "the query is empty"},
    });
    assert_eq!(result, expected);

    let many: Vec<String> = (0..11).map(|number| format!("query {number}")).collect();
    assert_has(&bench.call("parallel_web_search", json!({"queries": many})).await["error"], "is 11; give 1 to 10");
    let sent = bench.cloud.requests_to("WebSearch");
    assert_eq!(sent.len(), 3);
    assert_eq!(sent[0].signed.as_deref(), Some("search-access-key/cn-beijing/volc_torchlight_api"));
    assert_eq!(sent[0].header("x-security-token"), "");
}

#[tokio::test]
async fn vesearch_looks_up_its_key_and_asks_the_agent() {
    let bench = Bench::start(Provider::Volcengine, &[("TOOL_VESEARCH_ENDPOINT", "12345")]).await;
    assert_eq!(bench.replay("vesearch", "key_lookup_then_search").await, json!({"result": "An answer."}));
    bench.assert_sent("vesearch", "key_lookup_then_search");
    assert_has(&bench.replay("vesearch", "http_error").await["error"], "bad key");

    let variables = [("TOOL_VESEARCH_ENDPOINT", "12345"), ("TOOL_VESEARCH_API_KEY", "own-vesearch-key")];
    let bench = Bench::start(Provider::BytePlus, &variables).await;
    bench.cloud.on("/agent_api/agent/chat/completion", |_| Answer::json(json!({"choices": []})));
    assert_has(&bench.call("vesearch", json!({"query": "news"})).await["error"], "no answer");
    assert_eq!(bench.cloud.requests()[0].header("authorization"), "Bearer own-vesearch-key");
}

#[tokio::test]
async fn link_reader_reads_pages_and_reports_failures() {
    for provider in Provider::BOTH {
        let bench = Bench::start(provider, &[("HANDOFF_LINK_READER_API_KEY", "test-api-key")]).await;
        let pages = &bench.cloud.case("ark-tools", "link_reader")["client_result"];
        assert_eq!(bench.replay("ark-tools", "link_reader").await, json!({"results": pages}));
        bench.assert_sent("ark-tools", "link_reader");
        if provider == Provider::Volcengine {
            assert_has(&bench.replay("ark-tools", "link_reader_failure").await["error"], "could not be read");
            assert_has(&bench.call("link_reader", json!({"url_list": ["a", "b", "c", "d"]})).await["error"], "1 to 3");
        }
    }
}
