//! The built-in tools that call Volcengine and BytePlus.

mod ark;
mod image;
mod link_reader;
mod media;
mod remote_code;
mod speech;
mod vesearch;
mod video;
mod web_search;

use std::{ops::RangeInclusive, sync::Arc};

use secrecy::SecretString;

use super::cloud::{self, AccountKey, Cloud, Provider};
use crate::{
    base::Variables,
    resources::tool::{Tool, ToolError},
};

/// A built-in tool, or what the operator must set to have it.
pub struct Offer {
    pub name: &'static str,
    pub tool: Result<Arc<dyn Tool>, String>,
    pub needs: Needs,
}

/// What a configured tool still depends on. An IAM file may bring credentials after start-up.
#[derive(Clone, Default)]
pub enum Needs {
    #[default]
    Nothing,
    Credentials,
    /// To look up the key that this variable would have given.
    CredentialsFor(String),
}

impl Offer {
    fn new(name: &'static str, configured: Result<(impl Tool + 'static, Needs), String>) -> Self {
        let needs = configured.as_ref().map(|(_, needs)| needs.clone()).unwrap_or_default();
        Self { name, tool: configured.map(|(tool, _)| Arc::new(tool) as _), needs }
    }
}

pub fn offers(variables: &Variables, cloud: &Cloud) -> Vec<Offer> {
    let mut offers =
        vec![link_reader::offer(variables, cloud), speech::offer(variables, cloud), vesearch::offer(variables, cloud)];
    offers.extend(web_search::offers(variables, cloud));
    offers.extend(image::offers(variables, cloud));
    offers.extend(video::offers(variables, cloud));
    offers.extend(remote_code::offers(variables, cloud));
    offers
}

/// An API key that the operator set, or one to look up in the account.
#[derive(Clone)]
enum Key {
    Set(SecretString),
    Account { which: AccountKey, variable: String },
}

impl Key {
    /// The key of a service that only Volcengine has, so that only its accounts can look one up.
    fn of_volcengine(variables: &Variables, cloud: &Cloud, name: &str, which: AccountKey) -> Result<Self, String> {
        match (variables.secret(name), cloud.settings().provider) {
            (Some(key), _) => Ok(Self::Set(key)),
            (None, Provider::Volcengine) => Ok(Self::Account { which, variable: name.to_owned() }),
            (None, Provider::BytePlus) => Err(format!("it is a Volcengine service: set {name}")),
        }
    }

    fn needs(&self) -> Needs {
        match self {
            Self::Set(_) => Needs::Nothing,
            Self::Account { variable, .. } => Needs::CredentialsFor(variable.clone()),
        }
    }

    async fn get(&self, cloud: &Cloud) -> Result<SecretString, cloud::Error> {
        match self {
            Self::Set(key) => Ok(key.clone()),
            Self::Account { which, .. } => cloud.account_key(*which).await,
        }
    }
}

impl From<cloud::Error> for ToolError {
    fn from(error: cloud::Error) -> Self {
        Self::new(error)
    }
}

/// The value of the first of `names` that is set, or advice to set one.
fn required(variables: &Variables, names: &[&str]) -> Result<String, String> {
    variables.first(names).ok_or_else(|| format!("set {}", names.join(" or ")))
}

fn not_blank<'a>(name: &str, text: &'a str) -> Result<&'a str, ToolError> {
    Some(text.trim()).filter(|text| !text.is_empty()).ok_or_else(|| ToolError::new(format!("{name} is empty")))
}

fn in_range(name: &str, value: u64, range: RangeInclusive<u64>) -> Result<u64, ToolError> {
    match range.contains(&value) {
        true => Ok(value),
        false => Err(ToolError::new(format!("{name} is {value}; give {} to {}", range.start(), range.end()))),
    }
}

fn check_count<T>(name: &str, items: &[T], max: usize) -> Result<(), ToolError> {
    in_range(&format!("the number of {name}"), items.len() as u64, 1..=max as u64).map(drop)
}
