//! Fixes what an agent binds, and turns it into a node's tools.

use std::sync::Arc;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::Catalog;
use crate::{
    base::ToolSpec,
    resources::{
        knowledge::{self, BoundBase},
        skills::{
            SkillFiles,
            tools::{self, BoundSkill},
        },
        source::{Content, Resource, ResourceKind},
        tool::Tool,
    },
    store::{self, SessionKey},
};

/// A resource as an agent holds it: a skill by its digest, a tool by its schema. The serde form is the stored one.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pin {
    Skill {
        reference: String,
        name: String,
        digest: String,
        /// What was mended in a skill that had to be fetched first, and so had no note in the collection.
        #[serde(skip)]
        warnings: Vec<String>,
    },
    KnowledgeBase {
        resource: Resource,
    },
    Tool {
        resource: Resource,
        spec: ToolSpec,
    },
}

impl Pin {
    /// What to tell whoever created the agent.
    pub fn warning(&self) -> Option<String> {
        match self {
            Self::Skill { reference, warnings, .. } if !warnings.is_empty() => {
                Some(format!("{reference} was loaded, but {}", warnings.join("; ")))
            }
            _ => None,
        }
    }

    fn reference(&self) -> &str {
        match self {
            Self::Skill { reference, .. } => reference,
            Self::KnowledgeBase { resource } | Self::Tool { resource, .. } => &resource.reference,
        }
    }
}

/// What a node's pins give it.
#[derive(Default)]
pub struct Mounted {
    pub tools: Vec<Arc<dyn Tool>>,
    /// The name and description of each skill.
    pub skills: Vec<(String, String)>,
    /// Each ref with the name of a tool that it gives. Skills share their tools, and knowledge bases theirs.
    pub tool_refs: Vec<(String, String)>,
}

/// Why a resource, or all that a node names, cannot be bound.
#[derive(Clone)]
pub enum Unbindable<Reason = String> {
    /// Trying again would not help.
    Because(Reason),
    /// Its source is down or slow, and may come back.
    NotNow(Reason),
    Store(store::Error),
}

impl From<String> for Unbindable {
    fn from(reason: String) -> Self {
        Self::Because(reason)
    }
}

impl From<store::Error> for Unbindable {
    fn from(error: store::Error) -> Self {
        Self::Store(error)
    }
}

enum Part {
    Skill(BoundSkill),
    KnowledgeBase(BoundBase),
    Tool(Arc<dyn Tool>),
}

impl Catalog {
    /// Fetches a resource and fixes its content, so that every replica can mount it while the session lasts.
    pub async fn pin(&self, resource: &Resource, session: SessionKey) -> Result<Pin, Unbindable> {
        self.in_time(async {
            match self.open(resource).await? {
                Content::Skill(files) => self.pin_skill(resource, files, session).await,
                Content::KnowledgeBase(_) => Ok(Pin::KnowledgeBase { resource: resource.clone() }),
                Content::Tool(tool) => Ok(Pin::Tool { resource: resource.clone(), spec: tool.spec().clone() }),
            }
        })
        .await
    }

    /// The tools for one node. It fails if a pin cannot be had as it was, or if two skills have one name.
    pub async fn mount(&self, pins: &[Pin]) -> Result<Mounted, Unbindable> {
        let parts = try_join_all(pins.iter().map(|pin| async move {
            self.in_time(self.restore(pin)).await.map_err(|fault| match fault {
                Unbindable::Because(reason) => format!("cannot use {}: {reason}", pin.reference()).into(),
                Unbindable::NotNow(reason) => {
                    Unbindable::NotNow(format!("cannot use {} now: {reason}", pin.reference()))
                }
                store => store,
            })
        }));
        let (mut tools, mut bases, mut shelf) = (Vec::new(), Vec::new(), Vec::<BoundSkill>::new());
        let mut tool_refs = Vec::new();
        let mut note = |reference: &str, tool: &Arc<dyn Tool>| {
            tool_refs.push((reference.to_owned(), tool.spec().name.clone()));
        };
        for (pin, part) in pins.iter().zip(parts.await?) {
            match part {
                Part::Skill(new) => match shelf.iter().find(|old| old.name == new.name) {
                    None => shelf.push(new),
                    Some(old) if old.reference == new.reference => {}
                    Some(BoundSkill { reference, name, .. }) => {
                        let other = new.reference;
                        return Err(format!("{reference} and {other} are both named {name:?}; bind only one").into());
                    }
                },
                Part::KnowledgeBase(base) => bases.push(base),
                Part::Tool(tool) => {
                    note(pin.reference(), &tool);
                    tools.push(tool);
                }
            }
        }
        if !bases.is_empty() {
            let search = knowledge::search_tool(bases);
            for pin in pins.iter().filter(|pin| matches!(pin, Pin::KnowledgeBase { .. })) {
                note(pin.reference(), &search);
            }
            tools.push(search);
        }
        let skills = shelf.iter().map(|bound| (bound.name.clone(), bound.skill.manifest.description.clone())).collect();
        if !shelf.is_empty() {
            for tool in tools::tools(shelf, &self.0.sandbox) {
                for pin in pins.iter().filter(|pin| matches!(pin, Pin::Skill { .. })) {
                    note(pin.reference(), &tool);
                }
                tools.push(tool);
            }
        }
        Ok(Mounted { tools, skills, tool_refs })
    }

    async fn pin_skill(&self, resource: &Resource, files: SkillFiles, session: SessionKey) -> Result<Pin, Unbindable> {
        let store = &self.0.store;
        let skill = self.0.library.load(files, &resource.name).await?;
        if !store.keep_blob(session, &skill.digest).await? {
            store.put_blob(session, &skill.digest, skill.archive.clone()).await?;
        }
        Ok(Pin::Skill {
            reference: resource.reference.clone(),
            name: resource.name.clone(),
            digest: skill.digest.clone(),
            warnings: skill.manifest.warnings.clone(),
        })
    }

    async fn restore(&self, pin: &Pin) -> Result<Part, Unbindable> {
        let changed = || "its schema has changed since the agent was created; create the agent again".to_owned().into();
        match pin {
            Pin::Skill { reference, name, digest, .. } => {
                let stored = async {
                    let blob = self.0.store.blob(digest).await?;
                    let gone = "the store no longer has its files; create the agent again";
                    blob.ok_or_else(|| Unbindable::Because(gone.to_owned()))
                };
                let skill = self.0.library.restore(digest, name, stored).await?;
                Ok(Part::Skill(BoundSkill { reference: reference.clone(), name: name.clone(), skill }))
            }
            Pin::KnowledgeBase { resource } => {
                let Content::KnowledgeBase(base) = self.reopen(resource).await? else { return Err(changed()) };
                let (reference, name) = (resource.reference.clone(), resource.name.clone());
                Ok(Part::KnowledgeBase(BoundBase { reference, name, base }))
            }
            Pin::Tool { resource, spec } => match self.reopen(resource).await? {
                Content::Tool(tool)
                    if (&tool.spec().name, &tool.spec().parameters) == (&spec.name, &spec.parameters) =>
                {
                    Ok(Part::Tool(tool))
                }
                _ => Err(changed()),
            },
        }
    }

    /// Opens a resource that an agent already binds, and tells one that is gone from one that is out of reach.
    async fn reopen(&self, resource: &Resource) -> Result<Content, Unbindable> {
        let reason = match self.open(resource).await {
            Ok(content) => return Ok(content),
            Err(reason) => reason,
        };
        match self.0.sources.iter().find(|source| source.name() == resource.source) {
            Some(source) if source.is_down(resource, &self.search(&[], &[])).await => Err(Unbindable::NotNow(reason)),
            _ => Err(Unbindable::Because(reason)),
        }
    }

    async fn open(&self, resource: &Resource) -> Result<Content, String> {
        if let (ResourceKind::KnowledgeBase, Some(factory)) = (resource.kind, &self.0.knowledge_factory)
            && let Some(base) = factory.mount(resource).await?
        {
            return Ok(Content::KnowledgeBase(base));
        }
        match self.0.sources.iter().find(|source| source.name() == resource.source) {
            Some(source) => source.open(resource).await,
            None => Err(format!("this server has no source named {}", resource.source)),
        }
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, Unbindable>>) -> Result<T, Unbindable> {
        let limit = self.0.open_timeout;
        let late = |_| {
            let limit = humantime::format_duration(limit);
            Err(Unbindable::NotNow(format!("it took over {limit} (HANDOFF_RESOURCE_TIMEOUT)")))
        };
        // Boxed, so that the future of every node that awaits this stays small.
        tokio::time::timeout(limit, Box::pin(work)).await.unwrap_or_else(late)
    }
}
