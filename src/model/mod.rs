//! Streamed chat completions from the endpoints that the operator configured.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::types::{Failure, Problem, Tenant, Tokens, ToolSpec, Variables};

pub struct Settings {}

impl Settings {
    pub fn read(_variables: &Variables) -> Self {
        todo!()
    }
}

/// Finds the main endpoint's key when none is set and the endpoint is the cloud's own.
#[async_trait::async_trait]
pub trait KeyLookup: Send + Sync {
    async fn key(&self) -> Result<secrecy::SecretString, String>;
}

/// A cheap handle on all endpoints.
#[derive(Clone)]
pub struct Models {}

/// The model fields of a node. Unset ones are inherited.
#[derive(Default)]
pub struct Choice<'a> {
    pub names: &'a [String],
    pub provider: Option<&'a str>,
    pub api_base: Option<&'a str>,
}

/// A configured endpoint, and the models to try on it in order.
#[derive(Clone)]
pub struct Selection {}

pub struct Request<'a> {
    pub tenant: &'a Tenant,
    pub system: &'a str,
    pub messages: &'a [Message],
    pub tools: &'a [&'a ToolSpec],
}

/// Neighbours of one role are merged, and other provider rules applied, as the request is written.
#[derive(Clone, Debug)]
pub enum Message {
    User(Arc<str>),
    /// An answer from an earlier turn of the conversation.
    Assistant(Arc<str>),
    /// A reply of this node, with the JSON text of one result for each of its calls, in order.
    Exchange {
        reply: Reply,
        results: Vec<String>,
    },
}

/// A whole reply. The serde form is the stored one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    /// Empty if `cut_off`: cut-off arguments are never run.
    pub calls: Vec<Call>,
    pub cut_off: Option<CutOff>,
}

/// Where the token limit fell.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CutOff {
    InText,
    InCall,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub name: String,
    /// The decoded arguments, or what to tell the model about them.
    pub arguments: Result<Map<String, Value>, String>,
}

/// Hears how a call is going.
pub trait Observer: Send {
    /// Called before every request to a model. An error ends the call with that failure.
    fn attempt(&mut self, model: &str) -> Result<(), Failure>;
    fn text(&mut self, delta: &str);
    fn reasoning(&mut self, delta: &str);
    /// The tokens that an attempt reported, whether or not it succeeded. `calls` is 0.
    fn used(&mut self, model: &str, tokens: Tokens);
    /// The attempt failed and another follows, so its deltas are void.
    fn retrying(&mut self, reason: &str);
}

impl Models {
    pub fn new(_settings: Settings, _key_lookup: Option<Arc<dyn KeyLookup>>) -> Self {
        todo!()
    }

    /// Resolves a choice, taking unset names from `main_names` or else the endpoint's default. Problems have the bare
    /// field names `model_name`, `model_provider` and `model_api_base`.
    pub fn select(&self, _choice: &Choice<'_>, _main_names: &[String]) -> Result<Selection, Vec<Problem>> {
        todo!()
    }

    /// One reply, with retries and fallbacks. Dropping the future ends the request.
    pub async fn complete(
        &self,
        _selection: &Selection,
        _request: Request<'_>,
        _observer: &mut dyn Observer,
    ) -> Result<Reply, Failure> {
        todo!()
    }
}

/// Decodes a model's arguments for the tool with this parameter schema, as `complete` does for each call.
pub fn decode_arguments(_text: &str, _schema: Option<&Value>) -> Result<Map<String, Value>, String> {
    todo!()
}
