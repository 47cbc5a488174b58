//! API keys that the account's credentials can look up.

use std::time::Duration;

use secrecy::SecretString;
use serde_json::{Value, json};

use super::{Api, Cloud, Error, Retry, Scope, Style, text_at};
use crate::model::KeyLookup;

/// Short enough that a replaced key is picked up without a restart.
pub(super) const KEPT_FOR: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AccountKey {
    Ark,
    VeSearch,
    Speech,
}

impl Cloud {
    /// Looks a key up once, however many ask at once. Failures are not remembered.
    pub async fn account_key(&self, which: AccountKey) -> Result<SecretString, Error> {
        let key = self.0.keys.try_get_with(which, Box::pin(self.look_up(which))).await;
        key.map_err(|error| Error::clone(&error).during("looking up the account's API key"))
    }

    async fn look_up(&self, which: AccountKey) -> Result<SecretString, Error> {
        let region = self.settings().key_region.as_str();
        let (result, pointer) = match which {
            AccountKey::Ark => (self.ark_key(&self.key_api("ark", region, "2024-01-01")).await?, "/ApiKey"),
            AccountKey::VeSearch => {
                let api = self.key_api("content_customization", "cn-beijing", "2025-01-01");
                let body = json!({"biz_scene": "search_agent", "page": 1, "rows": 10});
                (self.call(&api, "ListAPIKeys", &body).await?, "/api_key_vos/0/api_key")
            }
            AccountKey::Speech => {
                let api = self.key_api("speech_saas_prod", region, "2025-05-20");
                let body = json!({"ProjectName": "default", "OnlyAvailable": true});
                (self.call(&api, "ListAPIKeys", &body).await?, "/APIKeys/0/APIKey")
            }
        };
        let key = result.pointer(pointer).and_then(Value::as_str).filter(|key| !key.is_empty());
        key.map(SecretString::from).ok_or_else(|| Error::new("the account has none for this service"))
    }

    async fn ark_key(&self, api: &Api) -> Result<Value, Error> {
        let name = self.settings().ark_key_name.as_deref();
        let wanted = |item: &Value| name.is_none() || text_at(item, &["Name"]) == name;
        let body = json!({"ProjectName": "default", "Filter": {"AllowAll": true}});
        let items = self.list_until(api, "ListApiKeys", &body, wanted).await?;
        let item = items.iter().find(|item| wanted(item)).ok_or_else(|| match name {
            Some(name) => Error::new(format!("no Ark key is named {name:?} (MODEL_AGENT_API_KEY_NAME)")),
            None => Error::new("the account has no Ark key; create one, or set MODEL_AGENT_API_KEY"),
        })?;
        // The service takes an id of digits only as a number.
        let id = item["Id"].as_str().and_then(|id| id.parse::<u64>().ok()).map_or(item["Id"].clone(), Value::from);
        self.call(api, "GetRawApiKey", &json!({"Id": id, "ProjectName": "default"})).await
    }

    fn key_api(&self, service: &str, region: &str, version: &str) -> Api {
        let api = Api::new(self.settings().key_lookup.clone(), Scope::new(Style::Action, service, region), version);
        Api { retry: Retry::Interrupted(2), ..api }
    }
}

#[async_trait::async_trait]
impl KeyLookup for Cloud {
    async fn key(&self) -> Result<SecretString, String> {
        Ok(self.account_key(AccountKey::Ark).await?)
    }
}
