//! The vendor's sources of skills: Skill Spaces and the public hub.

mod hub;
mod legacy;
mod spaces;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde_json::Value;

use super::cloud::{self, Cloud, text_at};
use crate::{
    base::Variables,
    resources::{
        skills::Limits,
        source::{Listing, ResourceSource, Unlisted},
    },
};

pub struct Settings {
    hub: Option<hub::Addresses>,
    spaces: BTreeSet<String>,
    policy: Option<legacy::Policy>,
    listing_lifetime: Duration,
}

impl Settings {
    pub fn read(variables: &Variables) -> Self {
        Self {
            hub: hub::Addresses::read(variables),
            spaces: ["SKILL_SPACE_ID", "SKILL_HUB_SPACE_ID"].iter().flat_map(|name| variables.list(name)).collect(),
            policy: legacy::Policy::read(variables),
            listing_lifetime: variables.duration("HANDOFF_SKILL_LISTING_TTL", Duration::from_secs(60)),
        }
    }
}

pub fn sources(settings: Settings, cloud: &Cloud, limits: Limits) -> Vec<Arc<dyn ResourceSource>> {
    let lifetime = settings.listing_lifetime;
    let mut sources: Vec<Arc<dyn ResourceSource>> =
        vec![Arc::new(spaces::Spaces::new(cloud.clone(), settings.spaces.clone(), limits, lifetime))];
    for id in settings.spaces.iter().filter(|id| is_legacy(id)) {
        let rule = settings.policy.as_ref().and_then(|policy| policy.rule_for(id));
        sources.push(Arc::new(legacy::Space::new(id, rule, cloud.clone(), limits, lifetime)));
    }
    if let Some(addresses) = settings.hub {
        sources.push(Arc::new(hub::Hub::new(addresses, limits, lifetime)));
    }
    sources
}

fn is_legacy(space: &str) -> bool {
    space.starts_with("sp-")
}

/// Joins the answers for several keywords or spaces. One that failed becomes a note, unless all did.
fn gather<'a>(
    source: &str,
    answers: impl Iterator<Item = (&'a String, &'a Result<Arc<Listing>, String>)> + Clone,
) -> Result<Listing, Unlisted> {
    let mut listing = Listing::new(source);
    for (subject, answer) in answers.clone() {
        if let Err(reason) = answer {
            listing.note(subject, &format!("failed: {reason}"));
        }
    }
    if let Some((subject, Err(reason))) = answers.clone().next()
        && answers.clone().all(|(_, answer)| answer.is_err())
    {
        return Err(Unlisted::Failed(format!("{subject}: {reason}")));
    }
    for part in answers.flat_map(|(_, answer)| answer) {
        listing.include(part);
    }
    Ok(listing)
}

/// The description of an item of the hub or of a legacy space.
fn description_of(item: &Value) -> &str {
    let display = text_at(&item["Metadata"], &["DisplayDescription"]);
    display.or_else(|| text_at(item, &["Description", "description"])).unwrap_or_default()
}

fn download_failure(error: cloud::Error, limits: Limits) -> String {
    if error.is_too_large() { limits.archive_too_large() } else { error.into() }
}
