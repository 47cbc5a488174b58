//! The library: teams that outlive their sessions. A tenant's own are in the store, and the operator's are files.
//!
//! A team is kept as the JSON of a blueprint file, with nothing resolved, and is bound each time that it runs.

mod folders;

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Author, Delegation,
    binding::{Refs, Verdict},
    create::{new_agent, purpose},
};
use crate::{
    base::{Problem, Refusal, RefusalKind, Tenant, nearest, new_id, one_line, shorten},
    blueprint::{self, Blueprint, Limits, MAX_TEXT_BYTES},
    engine::{agent::PreparedNodes, context::SessionScope, format::Team},
    resources::source::{Listing, Resource, ResourceKind},
    store::{self, Durable, TeamVersion},
};
pub use folders::Folders;

/// What a team's ref begins with.
pub const REF_PREFIX: &str = "team:";
const SOURCE: &str = "teams";
const MAX_DESCRIPTION_CHARS: usize = 300;

#[derive(Clone)]
pub struct SavedTeam {
    pub about: TeamVersion,
    pub blueprint: Arc<Blueprint>,
}

pub struct Saving {
    pub name: String,
    pub version: u32,
    pub created: bool,
    pub warnings: Vec<Problem>,
}

#[derive(Default)]
pub struct TeamList {
    pub teams: Vec<TeamVersion>,
    /// Each file that was skipped, and why.
    pub notes: Vec<(String, String)>,
}

impl Delegation {
    /// Saves a well-formed blueprint, if it could run now.
    pub async fn save_team(&self, tenant: &Tenant, blueprint: &Blueprint) -> Result<Saving, Refusal> {
        let name = blueprint.name.clone();
        if self.team_folders.scan(&self.limits).await.teams.contains_key(&name) {
            return Err(read_only(&name));
        }
        let json = store::encode(&blueprint::to_json(blueprint))?;
        if json.len() > MAX_TEXT_BYTES {
            return Err(Refusal::invalid("blueprint", "is larger than 1 MiB"));
        }
        let (problems, warnings) = self.check_team(tenant, blueprint).await?;
        if !problems.is_empty() {
            return Err(Refusal::malformed(problems));
        }
        let (version, created) = self.services.store.save_team(tenant, &name, summary(blueprint), json).await?;
        Ok(Saving { name, version, created, warnings })
    }

    /// The problems and the warnings of a well-formed blueprint, with paths under `blueprint`.
    pub async fn check_team(
        &self,
        tenant: &Tenant,
        blueprint: &Blueprint,
    ) -> store::Result<(Vec<Problem>, Vec<Problem>)> {
        let Verdict { problems, mut warnings, .. } = self.try_binding(tenant, blueprint).await?;
        // A run may name the model, so saving needs none.
        let (of_models, problems): (Vec<_>, Vec<_>) =
            problems.into_iter().partition(|problem| problem.field.ends_with(".model_name"));
        warnings.extend(of_models.into_iter().take(1));
        Ok((problems, warnings))
    }

    /// Binding pins skills to a session, so this borrows one.
    async fn try_binding(&self, tenant: &Tenant, blueprint: &Blueprint) -> store::Result<Verdict> {
        let (store, id, durable) = (&self.services.store, new_id("check"), Durable::WithJournal);
        let session = store.open_session(tenant, &id, durable).await?;
        let scope = SessionScope { tenant: tenant.clone(), session_id: id.into(), session, durable };
        let verdict = self.binder(&scope, Refs::Catalog, Author::Caller(&[])).bind(blueprint, "blueprint").await;
        store.delete_session(session).await?;
        verdict
    }

    /// `wanted` is a name, perhaps with `@` and a version. A file hides the latest saved version of its name.
    pub async fn find_team(&self, tenant: &Tenant, wanted: &str) -> Result<SavedTeam, Refusal> {
        let (name, version) = split(wanted)?;
        let scan = self.team_folders.scan(&self.limits).await;
        if let Some(team) = scan.teams.get(name).filter(|_| version.is_none()) {
            return Ok(team.clone());
        }
        if let Some((about, json)) = self.services.store.team(tenant, name, version).await? {
            let unknown = |problems| store::Error::Newer(Refusal::malformed(problems).message);
            let blueprint = blueprint::read_text(&String::from_utf8_lossy(&json), &Limits::widest());
            return Ok(SavedTeam { about, blueprint: Arc::new(blueprint.map_err(unknown)?) });
        }
        let TeamList { teams, notes } = self.list_teams(tenant, "", usize::MAX).await?;
        let skipped = notes.iter().find(|(file, _)| file.split('.').next() == Some(name));
        let advice = match (skipped, nearest(name, teams.iter().map(|team| team.name.as_str()))) {
            (Some((file, fault)), _) => format!("; the file {file} was skipped: {fault}"),
            (None, Some(other)) => format!("; did you mean {other}?"),
            (None, None) => String::new(),
        };
        Err(RefusalKind::NotFound.because(format!("the library has no team {:?}{advice}", shorten(wanted, 80))))
    }

    /// The first teams whose names come after this one.
    pub async fn list_teams(&self, tenant: &Tenant, after: &str, limit: usize) -> store::Result<TeamList> {
        let scan = self.team_folders.scan(&self.limits).await;
        let saved = self.services.store.teams(tenant, after, limit).await?;
        let files = scan.teams.values().map(|team| &team.about).filter(|team| team.name.as_str() > after);
        let by_name: BTreeMap<_, _> =
            saved.into_iter().chain(files.take(limit).cloned()).map(|team| (team.name.clone(), team)).collect();
        Ok(TeamList { teams: by_name.into_values().take(limit).collect(), notes: scan.notes.clone() })
    }

    /// Returns how many versions it deleted.
    pub async fn delete_team(&self, tenant: &Tenant, wanted: &str) -> Result<usize, Refusal> {
        let (name, version) = split(wanted)?;
        let deleted = self.services.store.delete_team(tenant, name, version).await?;
        if deleted == 0 && self.team_folders.scan(&self.limits).await.teams.contains_key(name) {
            return Err(read_only(name));
        }
        Ok(deleted)
    }

    /// A team of the library, bound for one run.
    pub async fn library_team(
        &self,
        scope: &SessionScope,
        wanted: &str,
        author: Author<'_>,
    ) -> Result<(Team, PreparedNodes), Refusal> {
        let SavedTeam { about, blueprint } = self.find_team(&scope.tenant, wanted).await?;
        // The server's limits may have changed since it was saved.
        let mut problems = blueprint::check_form(&blueprint, "", &self.limits);
        if problems.is_empty() {
            let verdict = self.binder(scope, Refs::Catalog, author).bind(&blueprint, "team").await?;
            match verdict.team {
                Some(team) => {
                    let library_version = (about.version > 0).then_some(about.version);
                    return Ok((Team { library_version, ..team }, verdict.prepared));
                }
                None => problems = verdict.problems,
            }
        }
        let cause = Refusal::malformed(problems).message;
        Err(RefusalKind::FailedPrecondition.because(format!("the team {} cannot run: {cause}", about.name)))
    }

    /// The agent that a main agent names: the session's, or a team of the library, which becomes one of the session's.
    pub(super) async fn reusable(&self, scope: &SessionScope, name: &str, author: Author<'_>) -> Result<Team, Refusal> {
        let (team, _) = match name.strip_prefix(REF_PREFIX) {
            Some(name) => self.library_team(scope, name, author).await?,
            None => match self.agent(scope.session, name).await {
                // Models also give a team's name in place of its ref.
                Err(unknown) if unknown.kind == RefusalKind::NotFound => {
                    let found = self.library_team(scope, name, author).await;
                    found.map_err(|other| if other.kind == unknown.kind { unknown } else { other })?
                }
                known => return known,
            },
        };
        self.services.store.register(scope.session, None, vec![new_agent(&team)?], scope.durable).await?;
        Ok(team)
    }

    /// The library as a source of resources. An empty one is not worth a line in every collection.
    pub(super) async fn library_listing(&self, tenant: &Tenant) -> store::Result<Option<Listing>> {
        let TeamList { teams, notes } = self.list_teams(tenant, "", usize::MAX).await?;
        let mut listing = Listing::new(SOURCE);
        for TeamVersion { name, version, description, .. } in &teams {
            let resource = Resource::new(ResourceKind::Team, format!("{REF_PREFIX}{name}"), name, description);
            listing.offer(resource.with_version((*version > 0).then(|| version.to_string())));
        }
        notes.iter().for_each(|(file, fault)| listing.note(file, fault));
        Ok((!teams.is_empty() || !notes.is_empty()).then_some(listing))
    }

    pub(super) async fn has_library(&self, tenant: &Tenant) -> store::Result<bool> {
        Ok(!self.list_teams(tenant, "", 1).await?.teams.is_empty())
    }
}

fn summary(blueprint: &Blueprint) -> String {
    shorten(&one_line(purpose(blueprint)), MAX_DESCRIPTION_CHARS)
}

/// The name and the version in `desk@3`. A team's ref is taken too.
fn split(wanted: &str) -> Result<(&str, Option<u32>), Refusal> {
    let wanted = wanted.strip_prefix(REF_PREFIX).unwrap_or(wanted);
    let malformed = || {
        let message = format!("{:?} is not a team's name, such as desk or desk@3", shorten(wanted, 80));
        RefusalKind::InvalidArgument.because(message)
    };
    match wanted.split_once('@') {
        Some((name, version)) => Ok((name, Some(version.parse().map_err(|_| malformed())?))),
        None if wanted.is_empty() => Err(malformed()),
        None => Ok((wanted, None)),
    }
}

fn read_only(name: &str) -> Refusal {
    RefusalKind::FailedPrecondition
        .because(format!("the team {name} is a file of the server's (HANDOFF_TEAMS_DIRS), and only changes with it"))
}
