//! AgentKit's knowledge bases.

use serde_json::{Value, json};

use super::{Bench, scope_of};
use crate::support::{
    cloud::{Answer, Provider, recorded_body},
    skills::{assert_has, collect},
};

const SEARCH: &str = "/api/knowledge/collection/search_knowledge";
const TOOL: &str = "search_selected_knowledge";

fn query() -> Value {
    json!({"query": "退款 policy", "top_k": 3})
}

fn offer(bench: &Bench, bases: Value) {
    bench.cloud.on("ListKnowledgeBases", move |_| Answer::result(json!({"KnowledgeBases": bases})));
}

/// Checks the latest search against a capture's, whose misspelt rerank switch is not copied.
fn assert_searched_as(bench: &Bench, case: &Value) {
    let wanted = &case["exchanges"].as_array().unwrap().last().unwrap()["request"];
    let mut body = recorded_body(wanted);
    body["post_processing"] = json!({"rerank_switch": false, "chunk_diffusion_count": 0});
    let sent = bench.cloud.requests_to(SEARCH).into_iter().rfind(|sent| sent.json["name"] == "product_docs").unwrap();
    assert_eq!(
        (sent.url.as_str(), &sent.json, sent.signed),
        (wanted["url"].as_str().unwrap(), &body, scope_of(wanted))
    );
}

#[tokio::test]
async fn bases_are_listed_bound_and_searched() {
    for provider in Provider::BOTH {
        let bench = Bench::start(provider, &[("VEADK_STUDIO_PROJECT", "default")]).await;
        bench.cloud.replay(&bench.cloud.case("agentkit", "list_knowledge_bases"));
        let case = bench.cloud.case("vikingdb", "mount_and_search");
        bench.cloud.replay(&case);

        collect(&bench.server, &[]).await;
        let collection = collect(&bench.server, &[]).await;
        assert_eq!(collection.resource("agentkit_kb:kb-1").description, "Manuals.");
        bench.assert_sent("agentkit", "list_knowledge_bases");
        assert_eq!(bench.cloud.requests_to("ListKnowledgeBases").len(), 2, "two pages, once");

        collection.bind(&bench.server, &["agentkit_kb:kb-1", "agentkit_kb:kb-2"]).await;
        let result = collection.call(&bench.server, &[(TOOL, query())]).await.remove(0);
        let entries = json!([
            {"content": "Refunds take 7 days.", "metadata": {"file": "policy.pdf", "heading": "Refunds", "lang": "en"}},
            {"content": "Second chunk.", "metadata": {}},
        ]);
        assert_eq!(result[0], json!({"resource_ref": "agentkit_kb:kb-1", "name": "product_docs", "entries": entries}));
        assert_searched_as(&bench, &case);
        let searches = bench.cloud.requests_to(SEARCH);
        assert!(searches.iter().any(|sent| sent.json["name"] == "faq_index" && sent.json["resource_id"] == "kb-2"));
        assert_eq!(searches[0].header("x-security-token"), "test-session-token");
    }
}

#[tokio::test]
async fn a_base_is_searched_in_its_own_region_and_with_the_api_key_if_there_is_one() {
    for (provider, name, region, key) in [
        (Provider::Volcengine, "chinese_mainland_region", "cn-shanghai", "None"),
        (Provider::BytePlus, "chinese_mainland_region", "cn-shanghai", ""),
        (Provider::Volcengine, "api_key", "", "test-viking-api-key"),
    ] {
        let bench = Bench::start(provider, &[("DATABASE_VIKING_API_KEY", key)]).await;
        let id = "kb-provider1";
        offer(
            &bench,
            json!([{"KnowledgeId": "1", "Name": "product_docs", "ProviderKnowledgeId": id, "Region": region}]),
        );
        let case = bench.cloud.case("vikingdb", name);
        bench.cloud.replay(&case);
        let result = bench.result(Bench::request("agentkit_kb:1", TOOL, query())).await;
        assert_eq!(result[0]["entries"][0]["content"], "Refunds take 7 days.");
        assert_searched_as(&bench, &case);
        let authorization = bench.cloud.requests_to(SEARCH)[0].header("authorization").to_owned();
        assert_eq!(authorization == "Bearer test-viking-api-key", name == "api_key");
    }
}

#[tokio::test]
async fn a_bad_base_costs_only_itself_and_none_is_ever_created() {
    let bench = Bench::start(Provider::Volcengine, &[("HANDOFF_VIKING_RERANK", "true")]).await;
    offer(
        &bench,
        json!([
            {"KnowledgeId": "kb-gone", "Name": "gone"},
            {"KnowledgeId": "kb-zh", "Name": "产品 文档"},
            {"KnowledgeId": "kb-zh", "Name": "again"},
            {"KnowledgeId": "nameless", "Name": "产品 文档"},
            {"KnowledgeId": "kb-far", "Region": "not a/region"},
            {"KnowledgeId": "kb-other", "ProviderType": "OTHER"},
            {"Name": "no_id"},
            null,
        ]),
    );
    bench.cloud.on(SEARCH, |request| match request.json["resource_id"] == "kb-gone" {
        true => Answer::json(json!({"code": 1000005, "message": "collection not exist"})),
        false => Answer::json(
            json!({"code": 0, "data": {"result_list": [{"content": "七天", "doc_info": {"doc_meta": "{"}}]}}),
        ),
    });
    let collection = collect(&bench.server, &[]).await;
    assert_eq!(collection.source("agentkit_knowledge").count, 2);
    assert_has(collection.note("agentkit_kb:nameless"), "neither the name nor the id");
    assert_has(collection.note("agentkit_kb:kb-far"), "not a region name");
    assert_has(collection.note("agentkit_kb:kb-other"), "only VikingDB");

    collection.bind(&bench.server, &["agentkit_kb:kb-gone", "agentkit_kb:kb-zh"]).await;
    let result = collection.call(&bench.server, &[(TOOL, query())]).await.remove(0);
    assert_eq!(result[0]["error"], "1000005: collection not exist");
    assert_eq!(result[1]["entries"][0]["content"], "七天");
    assert_eq!(bench.cloud.requests_to(SEARCH)[0].json["post_processing"]["rerank_switch"], true);

    bench.cloud.replay(&bench.cloud.case("vikingdb", "search_quota_error"));
    assert_eq!(collection.call(&bench.server, &[(TOOL, query())]).await[0][1]["error"], "HTTP 429: 1000029: quota");
    assert!(bench.cloud.requests().iter().all(|sent| sent.operation == SEARCH || sent.operation.starts_with("List")));
}
