//! `vesearch`: a question for the operator's search agent on Volcengine.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Key, Offer, not_blank, required};
use crate::{
    base::{ToolSpec, Variables},
    resources::{
        tool::{Tool, ToolContext, ToolError, parameters_of, parse_arguments},
        volcengine::cloud::{AccountKey, Cloud, Endpoint, Request, Retry, text_at},
    },
};

const NAME: &str = "vesearch";
const URL: &str = "https://open.feedcoopapi.com/agent_api/agent/chat/completion";

pub fn offer(variables: &Variables, cloud: &Cloud) -> Offer {
    let description = "Asks a search agent, which looks through the web, news and social media and writes an answer.";
    let parameters = parameters_of::<Arguments>();
    let spec = ToolSpec::new(NAME, description, parameters);
    let endpoint = Endpoint::read(variables, "HANDOFF_VESEARCH_URL", URL);
    let configured = required(variables, &["TOOL_VESEARCH_ENDPOINT"]).and_then(|bot_id| {
        let key = Key::of_volcengine(variables, cloud, "TOOL_VESEARCH_API_KEY", AccountKey::VeSearch)?;
        let needs = key.needs();
        Ok((VeSearch { spec, cloud: cloud.clone(), endpoint, bot_id, key }, needs))
    });
    Offer::new(NAME, configured)
}

struct VeSearch {
    spec: ToolSpec,
    cloud: Cloud,
    endpoint: Endpoint,
    bot_id: String,
    key: Key,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    query: String,
}

#[async_trait]
impl Tool for VeSearch {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn repeatable(&self) -> bool {
        true
    }

    async fn call(&self, arguments: Value, _context: &ToolContext) -> Result<Value, ToolError> {
        let Arguments { query } = parse_arguments(arguments)?;
        let message = json!({"role": "user", "content": not_blank("query", &query)?});
        let request = Request::post(&self.endpoint, "", &json!({"bot_id": self.bot_id, "messages": [message]}))?;
        let request = request.bearer(self.key.get(&self.cloud).await?).retry(Retry::Unavailable(2));
        let answer = self.cloud.json(request).await?;
        let text = text_at(&answer["choices"][0]["message"], &["content"]);
        Ok(json!({"result": text.ok_or_else(|| ToolError::new("the search agent gave no answer"))?}))
    }
}
