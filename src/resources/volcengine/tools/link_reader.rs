//! `link_reader`: Ark reads pages on its own side.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Offer,
    ark::{Ark, VOLCENGINE_URL},
    check_count,
};
use crate::{
    base::{ToolSpec, Variables},
    resources::{
        tool::{Tool, ToolContext, ToolError, parameters_of, parse_arguments},
        volcengine::cloud::{Cloud, Error, Response, Retry},
    },
};

const NAME: &str = "link_reader";
const MAX_URLS: usize = 3;

pub fn offer(variables: &Variables, cloud: &Cloud) -> Offer {
    let parameters = parameters_of::<Arguments>();
    let description = "Reads up to 3 web pages, PDFs or Douyin videos by URL, and returns their titles and content.";
    let spec = ToolSpec::new(NAME, description, parameters);
    let ark = Ark::read(variables, cloud, "HANDOFF_LINK_READER", Some(VOLCENGINE_URL));
    Offer::new(NAME, ark.map(|ark| (LinkReader { spec, ark: ark.clone() }, ark.needs())))
}

struct LinkReader {
    spec: ToolSpec,
    ark: Ark,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    #[schemars(length(max = MAX_URLS))]
    url_list: Vec<String>,
}

#[async_trait]
impl Tool for LinkReader {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn repeatable(&self) -> bool {
        true
    }

    async fn call(&self, arguments: Value, _context: &ToolContext) -> Result<Value, ToolError> {
        let Arguments { url_list } = parse_arguments(arguments)?;
        check_count("URLs", &url_list, MAX_URLS)?;
        let body =
            json!({"action_name": "LinkReader", "tool_name": "LinkReader", "parameters": {"url_list": url_list}});
        let request = self.ark.post("/tools/execute", &body).await?.retry(Retry::Interrupted(2));
        Ok(json!({"results": self.ark.cloud.send(request, pages).await?}))
    }
}

fn pages(response: Response) -> Result<Value, Error> {
    let answer = response.json()?;
    match &answer["data"]["ark_web_data_list"] {
        pages if answer["status_code"] == 200 && pages.is_array() => Ok(pages.clone()),
        _ => Err(Error::new(format!("the links could not be read: {answer}"))),
    }
}
