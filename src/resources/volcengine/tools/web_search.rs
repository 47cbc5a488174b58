//! `web_search` and `parallel_web_search`.

use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Needs, Offer, check_count, not_blank, required};
use crate::{
    base::{ToolSpec, Variables},
    resources::{
        tool::{Tool, ToolContext, ToolError, parameters_of, parse_arguments},
        volcengine::cloud::{Api, Cloud, Credentials, Endpoint, Provider, Request, Retry, Scope, Style, text_at},
    },
};

const HITS: usize = 5;
const MAX_QUERIES: usize = 10;
/// Where the two services have been known to put their hits.
const LISTS: [&str; 11] = [
    "/Result/WebResults",
    "/Result/Results",
    "/Result/SearchResults",
    "/Data/WebResults",
    "/Data/Results",
    "/data/web_results",
    "/data/results",
    "/WebResults",
    "/Results",
    "/results",
    "",
];

pub fn offers(variables: &Variables, cloud: &Cloud) -> [Offer; 2] {
    let engine =
        Service::read(variables, cloud.settings().provider).map(|service| Engine { cloud: cloud.clone(), service });
    let needs = match &engine {
        Ok(Engine { service: Service::Signed(Api { credentials: None, .. }), .. }) => Needs::Credentials,
        _ => Needs::Nothing,
    };
    let one = ToolSpec::new(
        "web_search",
        "Searches the web, and returns the title, URL and summary of the best five pages.",
        parameters_of::<OneQuery>(),
    );
    let many = ToolSpec::new(
        "parallel_web_search",
        "Searches the web for up to 10 queries at once, and returns titles, URLs and summaries for each.",
        parameters_of::<Queries>(),
    );
    [
        Offer::new("web_search", engine.clone().map(|engine| (Single { spec: one, engine }, needs.clone()))),
        Offer::new("parallel_web_search", engine.map(|engine| (Parallel { spec: many, engine }, needs))),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct OneQuery {
    query: String,
}

#[derive(Deserialize, JsonSchema)]
struct Queries {
    #[schemars(length(max = MAX_QUERIES))]
    queries: Vec<String>,
}

#[derive(Clone)]
enum Service {
    Signed(Api),
    Keyed(Endpoint, SecretString),
}

impl Service {
    fn read(variables: &Variables, provider: Provider) -> Result<Self, String> {
        if provider == Provider::BytePlus {
            let url = "https://torchlight.byteintlapi.com/search_api/web_search";
            let endpoint = Endpoint::read(variables, "BYTEPLUS_WEB_SEARCH_URL", url);
            return Ok(Self::Keyed(endpoint, required(variables, &["BYTEPLUS_WEB_SEARCH_API_KEY"])?.into()));
        }
        let endpoint = Endpoint::read(variables, "HANDOFF_WEB_SEARCH_URL", "https://mercury.volcengineapi.com");
        let api = Api::new(endpoint, Scope::new(Style::Action, "volc_torchlight_api", "cn-beijing"), "2025-01-01");
        let credentials = Credentials::read(variables, "TOOL_WEB_SEARCH");
        Ok(Self::Signed(Api { credentials, timeout: Duration::from_secs(60), ..api }))
    }
}

#[derive(Clone)]
struct Engine {
    cloud: Cloud,
    service: Service,
}

impl Engine {
    async fn search(&self, query: &str) -> Result<Value, ToolError> {
        let query = not_blank("the query", query)?;
        let answer = match &self.service {
            Service::Signed(api) => {
                let body = json!({"Query": query, "SearchType": "web", "Count": HITS, "NeedSummary": true});
                self.cloud.call(api, "WebSearch", &body).await?
            }
            Service::Keyed(endpoint, key) => {
                let request = Request::post(endpoint, "", &json!({"Query": query, "Count": HITS}))?;
                self.cloud.json(request.bearer(key.clone()).retry(Retry::Unavailable(2))).await?
            }
        };
        let items = LISTS.iter().find_map(|pointer| answer.pointer(pointer)?.as_array());
        Ok(items.into_iter().flatten().filter_map(hit).collect())
    }
}

fn hit(item: &Value) -> Option<Value> {
    let summary = text_at(item, &["Summary", "summary", "Snippet", "snippet", "Content", "content"]);
    let url = text_at(item, &["Url", "url"]);
    summary.or(url).map(|_| json!({"title": text_at(item, &["Title", "title"]), "url": url, "summary": summary}))
}

struct Single {
    spec: ToolSpec,
    engine: Engine,
}

#[async_trait]
impl Tool for Single {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn repeatable(&self) -> bool {
        true
    }

    async fn call(&self, arguments: Value, _context: &ToolContext) -> Result<Value, ToolError> {
        let OneQuery { query } = parse_arguments(arguments)?;
        Ok(json!({"results": self.engine.search(&query).await?}))
    }
}

struct Parallel {
    spec: ToolSpec,
    engine: Engine,
}

#[async_trait]
impl Tool for Parallel {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn repeatable(&self) -> bool {
        true
    }

    async fn call(&self, arguments: Value, _context: &ToolContext) -> Result<Value, ToolError> {
        let Queries { mut queries } = parse_arguments(arguments)?;
        let mut seen = std::collections::HashSet::new();
        queries.retain(|query| seen.insert(query.clone()));
        check_count("queries", &queries, MAX_QUERIES)?;
        let answers = join_all(queries.iter().map(|query| self.engine.search(query))).await;
        if let (true, Some(Err(error))) = (answers.iter().all(Result::is_err), answers.first()) {
            return Err(error.clone());
        }
        let answers = answers.into_iter().map(|answer| answer.unwrap_or_else(|error| error.to_json()));
        Ok(queries.into_iter().zip(answers).collect())
    }
}
