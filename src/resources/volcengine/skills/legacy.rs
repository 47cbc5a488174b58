//! A legacy `sp-` space, and the policy that filters its skills.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{description_of, download_failure};
use crate::{
    base::{Variables, shorten},
    resources::{
        skills::{Limits, SkillFiles},
        source::{Content, Listing, Resource, ResourceKind, ResourceSource, Search, Unlisted},
        volcengine::{
            cloud::{Cloud, text_at},
            recent::Recent,
        },
    },
};

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
pub enum Policy {
    Everywhere(Rule),
    BySpace { spaces: HashMap<String, Rule> },
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    mode: Mode,
    ids: HashSet<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Allow,
    Deny,
}

impl Policy {
    pub fn read(variables: &Variables) -> Option<Self> {
        let policy = serde_json::from_str(&variables.text("SKILL_SPACE_POLICY")?).ok();
        if policy.is_none() {
            let forms = r#"{"mode": "allow" or "deny", "ids": [skill ids]}, or {"spaces": {space id: such an object}}"#;
            variables.reject("SKILL_SPACE_POLICY", format!("it is not JSON of the form {forms}"));
        }
        policy
    }

    pub fn rule_for(&self, space: &str) -> Option<Rule> {
        match self {
            Self::Everywhere(rule) => Some(rule.clone()),
            Self::BySpace { spaces } => spaces.get(space).cloned(),
        }
    }
}

#[derive(Clone)]
pub struct Space {
    id: String,
    name: String,
    rule: Option<Arc<Rule>>,
    cloud: Cloud,
    limits: Limits,
    listing: Arc<Recent<Arc<Listing>>>,
}

impl Space {
    pub fn new(id: &str, rule: Option<Rule>, cloud: Cloud, limits: Limits, lifetime: Duration) -> Self {
        let (name, listing) = (format!("skill_hub:{id}"), Arc::new(Recent::new(lifetime, 1)));
        Self { id: id.to_owned(), name, rule: rule.map(Arc::new), cloud, limits, listing }
    }

    fn allows(&self, skill: &str) -> bool {
        self.rule.as_ref().is_none_or(|rule| rule.ids.contains(skill) == (rule.mode == Mode::Allow))
    }

    fn allowed_id<'a>(&self, reference: &'a str) -> Result<&'a str, &'static str> {
        let (_, id) = reference.split_once(':').unwrap_or_default();
        self.allows(id).then_some(id).ok_or("SKILL_SPACE_POLICY hides it")
    }

    async fn load(self) -> Result<Arc<Listing>, String> {
        let body = json!({"Filter": {"SkillSpaceId": self.id}});
        let items = self.cloud.list(&self.cloud.settings().skill_spaces, "/ListSkills", &body).await?;
        let (mut listing, mut seen, mut hidden) = (Listing::new(&self.name), HashSet::new(), 0);
        for item in &items {
            match (text_at(item, &["Id", "SkillId"]), text_at(item, &["Name"])) {
                (Some(id), _) if !seen.insert(id) => {}
                (Some(id), _) if !self.allows(id) => hidden += 1,
                (Some(id), Some(name)) => listing.offer(
                    Resource::new(ResourceKind::Skill, format!("{}:{id}", self.id), name, description_of(item))
                        .with_version(version_of(item)),
                ),
                (id, name) => listing.note(id.or(name).unwrap_or("a skill"), "skipped: it has no id or no name"),
            }
        }
        if hidden > 0 {
            listing.note(&self.id, &format!("SKILL_SPACE_POLICY hides {hidden} of its skills"));
        }
        Ok(Arc::new(listing))
    }
}

fn version_of(item: &Value) -> Option<String> {
    let version = text_at(&item["RelatedSkillVersion"], &["Id"]);
    version.or_else(|| text_at(&item["LatestVersionStatus"], &["VersionId"])).map(|version| shorten(version, 100))
}

#[async_trait]
impl ResourceSource for Space {
    fn name(&self) -> &str {
        &self.name
    }

    fn owns(&self, reference: &str) -> bool {
        reference.split_once(':').is_some_and(|(space, _)| space == self.id)
    }

    async fn list(&self, search: &Search) -> Result<Arc<Listing>, Unlisted> {
        if !search.skill_source_ids.is_empty() && !search.skill_source_ids.contains(&self.id) {
            return Err(Unlisted::Skipped("skill_source_ids does not name it".to_owned()));
        }
        self.listing.get("", search.deadline, self.clone().load()).await.map_err(Unlisted::Failed)
    }

    async fn find(&self, reference: &str, search: &Search) -> Result<Arc<Resource>, String> {
        self.allowed_id(reference)?;
        self.list(search).await.map_err(|unlisted| unlisted.to_string())?.find(reference)
    }

    async fn open(&self, resource: &Resource) -> Result<Content, String> {
        let id = self.allowed_id(&resource.reference)?;
        let mut body = json!({"SkillId": id, "IsPreview": true});
        if let Some(version) = &resource.version {
            body["SkillVersionId"] = version.as_str().into();
        }
        let (cloud, limits) = (self.cloud.clone(), self.limits);
        let fetch = async move {
            let archive =
                cloud.download(&cloud.settings().skill_spaces, "/DownloadSkill", &body, limits.archive_bytes).await;
            archive.map_err(|error| download_failure(error, limits))
        };
        let endpoint = format!("{:?}", self.cloud.settings().skill_spaces.endpoint);
        Ok(Content::Skill(SkillFiles::download(&[&endpoint, &resource.reference], resource.version.as_deref(), fetch)))
    }
}
