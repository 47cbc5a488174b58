//! A tool's Ark endpoint, and the key that may be sent to it.

use serde_json::Value;

use super::{Key, Needs};
use crate::{
    base::Variables,
    resources::volcengine::cloud::{AccountKey, Cloud, Endpoint, Error, Request},
};

pub const VOLCENGINE_URL: &str = "https://ark.cn-beijing.volces.com/api/v3";
const BYTEPLUS_URL: &str = "https://ark.ap-southeast.bytepluses.com/api/v3";

#[derive(Clone)]
pub struct Ark {
    pub cloud: Cloud,
    endpoint: Endpoint,
    key: Key,
}

impl Ark {
    /// Reads `{prefix}_API_BASE` and `{prefix}_API_KEY`. The main model's key, or the account's, stands in only if this
    /// is the host that it belongs to.
    pub fn read(variables: &Variables, cloud: &Cloud, prefix: &str, default_url: Option<&str>) -> Result<Self, String> {
        let account_url = cloud.settings().provider.pick(VOLCENGINE_URL, BYTEPLUS_URL);
        let endpoint = Endpoint::read(variables, &format!("{prefix}_API_BASE"), default_url.unwrap_or(account_url));
        let main = Endpoint::at(variables.text("MODEL_AGENT_API_BASE").as_deref().unwrap_or(account_url));
        let main_key = variables.secret("MODEL_AGENT_API_KEY").filter(|_| endpoint.same_origin(&main));
        let variable = format!("{prefix}_API_KEY");
        let key = match variables.secret(&variable).or(main_key) {
            Some(key) => Key::Set(key),
            None if endpoint.same_origin(&Endpoint::at(account_url)) => {
                Key::Account { which: AccountKey::Ark, variable }
            }
            None => return Err(format!("set {variable}; no other key belongs to its endpoint")),
        };
        Ok(Self { cloud: cloud.clone(), endpoint, key })
    }

    pub fn needs(&self) -> Needs {
        self.key.needs()
    }

    pub async fn get(&self, path: &str) -> Result<Request, Error> {
        Ok(Request::get(&self.endpoint, path)?.bearer(self.key.get(&self.cloud).await?))
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Request, Error> {
        Ok(Request::post(&self.endpoint, path, body)?.bearer(self.key.get(&self.cloud).await?))
    }
}
