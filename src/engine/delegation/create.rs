//! Turns blueprints into a session's agents, spending the collection that they were designed from.

use futures::{StreamExt, TryStreamExt, stream};

use super::{
    Delegation,
    binding::{Author, Binder, Refs, Verdict},
    snapshots::{self, Collection},
};
use crate::{
    base::{Problem, Refusal, RefusalKind, shorten},
    blueprint::{self, Blueprint, CreateRequest},
    engine::{
        agent::PreparedNodes,
        context::SessionScope,
        format::{AgentResult, AgentStatus, Created, Digest, Team},
    },
    store::{self, NewAgent, Registered, Spent},
};

const BLUEPRINTS_AT_ONCE: usize = 4;

impl Delegation {
    /// `request` must be well formed.
    pub async fn create(
        &self,
        scope: &SessionScope,
        request: &CreateRequest,
        author: Author<'_>,
    ) -> Result<Created, Refusal> {
        let id = request.collection_id.as_str();
        let snapshot = match id {
            "" => None,
            id => match self.snapshots.get(scope.session, id).await? {
                Collection::Open(snapshot) => Some(snapshot),
                Collection::Spent(spent) => return repeat(&spent, request),
            },
        };
        let binder = self.binder(scope, snapshot.as_deref().map_or(Refs::Offline, Refs::Collected), author);
        let fields: Vec<_> = (0..request.agents.len()).map(|index| format!("agents[{index}]")).collect();
        let verdicts: Vec<_> =
            request.agents.iter().zip(&fields).map(|(agent, field)| binder.bind(agent, field)).collect();
        let verdicts: Vec<Verdict> = stream::iter(verdicts).buffered(BLUEPRINTS_AT_ONCE).try_collect().await?;

        let teams = || verdicts.iter().filter_map(|verdict| verdict.team.as_ref());
        let is_target = |team: &Team| team.blueprint.name == request.handoff_to;
        let has_target = teams().any(is_target);
        let result = |(blueprint, verdict): (&Blueprint, &Verdict)| AgentResult {
            name: blueprint.name.clone(),
            status: match verdict.team {
                None => AgentStatus::Failed,
                Some(_) if has_target => AgentStatus::Created,
                Some(_) => AgentStatus::Skipped,
            },
            problems: verdict.problems.clone(),
            warnings: verdict.warnings.clone(),
        };
        let results = request.agents.iter().zip(&verdicts).map(result).collect();
        if !has_target {
            // Nothing is registered, so nothing else would notice that a cached collection is stale.
            if snapshot.is_some()
                && let Some(spent) = self.snapshots.spent(scope.session, id).await?
            {
                return repeat(&spent, request);
            }
            return Ok(Created { handoff_to: String::new(), results, team: None });
        }

        let created = Created { handoff_to: request.handoff_to.clone(), results, team: None };
        let agents = teams().map(new_agent).collect::<store::Result<_>>()?;
        let spent = |result| (id.to_owned(), Spent { request_digest: Digest::current_of_creation(request), result });
        let spend = snapshot.is_some().then(|| store::encode(&created).map(spent)).transpose()?;
        let registered = self.services.store.register(scope.session, spend, agents, scope.durable).await?;
        self.snapshots.forget(scope.session, id);
        match registered {
            Registered::Done => {
                let team = verdicts.into_iter().filter_map(|verdict| verdict.team).find(is_target);
                Ok(Created { team, ..created })
            }
            Registered::AlreadySpent(spent) => repeat(&spent, request),
            Registered::CollectionGone => Err(snapshots::unknown(id)),
        }
    }

    /// A caller's own well-formed blueprint, for one run.
    pub async fn saved_team(
        &self,
        scope: &SessionScope,
        blueprint: &Blueprint,
        main_models: &[String],
    ) -> Result<(Team, PreparedNodes), Refusal> {
        let Verdict { team, problems, prepared, .. } =
            self.binder(scope, Refs::Catalog, Author::Caller(main_models)).bind(blueprint, "blueprint").await?;
        Ok((team.ok_or_else(|| Refusal::malformed(problems))?, prepared))
    }

    /// Refuses a request that is not well formed, with `problems` from reading it first.
    pub fn check(&self, request: &CreateRequest, mut problems: Vec<Problem>) -> Result<(), Refusal> {
        problems.extend(blueprint::check_request(request, &self.limits));
        if problems.is_empty() { Ok(()) } else { Err(Refusal::malformed(problems)) }
    }

    pub(super) fn binder<'a>(&'a self, scope: &'a SessionScope, refs: Refs<'a>, author: Author<'a>) -> Binder<'a> {
        Binder { services: &self.services, limits: &self.limits, scope, refs, author }
    }
}

/// What an agent is for, in the words of its root node or else of its task.
pub fn purpose(blueprint: &Blueprint) -> &str {
    let root = blueprint.nodes.iter().find(|node| node.id == blueprint.root_node);
    let description = root.map(|node| node.description.trim()).filter(|description| !description.is_empty());
    description.unwrap_or(&blueprint.task)
}

pub fn describe(blueprint: &Blueprint) -> String {
    shorten(purpose(blueprint), 120)
}

pub fn new_agent(team: &Team) -> store::Result<NewAgent> {
    Ok(NewAgent {
        name: team.blueprint.name.clone(),
        description: describe(&team.blueprint),
        payload: store::encode(team)?,
    })
}

fn repeat(spent: &Spent, request: &CreateRequest) -> Result<Created, Refusal> {
    if !Digest::of_creation(request).matches(&spent.request_digest) {
        let message =
            "this collection has been used by a different call; collect resources again for a new collection_id";
        return Err(RefusalKind::FailedPrecondition.because(message));
    }
    Ok(store::decode(&spent.result)?)
}
