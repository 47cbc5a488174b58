//! The RPCs.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream, stream::BoxStream};
use tonic::{Request, Response, Status, Streaming};

use super::gate::Deadline;
use crate::{
    api::wire::{self, blueprints, delegation_service_server::DelegationService, events, resources},
    base::{Cores, Problem, Refusal, RefusalKind, Tenant, Variables, new_id, shorten},
    blueprint::CreateRequest,
    engine::{
        context::SessionScope,
        delegation::{DEFAULT_MAX_RESOURCES, Delegation, guidance},
        supervisor::{Supervisor, state_of},
    },
    resources::catalog::Query,
    store::{Durable, RunKey, RunSummary, SessionKey},
};

const MAX_ID_BYTES: usize = 256;
pub const MAX_RESOURCES: u32 = 100_000;
const DEFAULT_PAGE_SIZE: usize = 20;
const MAX_PAGE_SIZE: usize = 100;

#[derive(Clone)]
pub struct Service {
    pub supervisor: Arc<Supervisor>,
    pub delegation: Arc<Delegation>,
    pub streams: StreamSettings,
    pub cores: Cores,
}

#[derive(Clone, Copy)]
pub struct StreamSettings {
    pub(super) heartbeat: Duration,
    pub(super) max_request_bytes: usize,
}

impl StreamSettings {
    pub fn read(variables: &Variables) -> Self {
        Self {
            heartbeat: variables.duration("HANDOFF_HEARTBEAT", Duration::from_secs(10)),
            max_request_bytes: variables.bytes("HANDOFF_MAX_REQUEST_BYTES", 16 << 20) as usize,
        }
    }
}

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl DelegationService for Service {
    type RunHandoffStream = BoxStream<'static, Result<wire::RunHandoffResponse, Status>>;
    type GetArtifactStream = BoxStream<'static, Result<wire::GetArtifactResponse, Status>>;

    async fn collect_resources(
        &self,
        request: Request<wire::CollectResourcesRequest>,
    ) -> Reply<wire::CollectResourcesResponse> {
        let (tenant, request) = split(request);
        let max_resources = match request.max_resources {
            None => DEFAULT_MAX_RESOURCES,
            Some(count @ 1..=MAX_RESOURCES) => count as usize,
            Some(_) => return Err(Refusal::invalid("max_resources", format!("must be 1 to {MAX_RESOURCES}")).into()),
        };
        let scope = self.open_session(tenant, request.session_id, Durable::Now).await?;
        let query =
            Query { keywords: request.skill_hub_keywords, max_resources, skill_source_ids: request.skill_source_ids };
        let (collected, python) =
            tokio::join!(self.delegation.collect(&scope, &query), self.delegation.services.sandbox.capability());
        let (collection_id, collected) = collected?;
        Ok(Response::new(wire::CollectResourcesResponse {
            session_id: scope.session_id.to_string(),
            collection_id,
            capabilities: Some(resources::capabilities(&self.delegation.limits, &python)),
            resources: collected.resources.iter().map(|resource| resources::resource(resource)).collect(),
            sources: collected.sources.into_iter().map(resources::source).collect(),
        }))
    }

    async fn create_agents(&self, request: Request<wire::CreateAgentsRequest>) -> Reply<wire::CreateAgentsResponse> {
        let (tenant, wire::CreateAgentsRequest { session_id, collection_id, agents, handoff_to }) = split(request);
        let mut problems = Vec::new();
        if session_id.is_empty() && !collection_id.is_empty() {
            problems.push(Problem::new("session_id", "is needed with a collection_id; CollectResources gave both"));
        }
        let limit = self.delegation.limits.max_blueprints;
        if agents.len() > limit {
            let message = format!("has {} blueprints, and {limit} is the limit (HANDOFF_MAX_BLUEPRINTS)", agents.len());
            return Err(Refusal::invalid("agents", message).into());
        }
        let read = |(index, agent)| blueprints::from_proto(agent, &format!("agents[{index}]"), &mut problems);
        let request =
            CreateRequest { collection_id, agents: agents.into_iter().enumerate().map(read).collect(), handoff_to };
        self.delegation.check(&request, problems)?;
        let scope = self.open_session(tenant, session_id, Durable::Now).await?;
        let created = self.delegation.create(&scope, &request, &[]).await?;
        Ok(Response::new(wire::CreateAgentsResponse {
            session_id: scope.session_id.to_string(),
            collection_id: request.collection_id,
            handoff_to: created.handoff_to,
            results: created.results.into_iter().map(resources::agent_result).collect(),
        }))
    }

    async fn run_handoff(&self, request: Request<Streaming<wire::RunHandoffRequest>>) -> Reply<Self::RunHandoffStream> {
        let deadline = request.extensions().get::<Deadline>().copied();
        let (tenant, requests) = split(request);
        Ok(Response::new(self.open_stream(tenant, requests, deadline)?.boxed()))
    }

    async fn list_tools(&self, request: Request<wire::ListToolsRequest>) -> Reply<wire::ListToolsResponse> {
        let (tenant, request) = split(request);
        let session = match optional_id("session_id", &request.session_id)? {
            Some(id) => self.supervisor.store().find_session(&tenant, id).await?,
            None => None,
        };
        let tools = self.delegation.tools(session).await?.iter().map(|tool| resources::tool(tool)).collect();
        Ok(Response::new(wire::ListToolsResponse { tools, instruction: guidance::INSTRUCTION.to_owned() }))
    }

    async fn call_tool(&self, request: Request<wire::CallToolRequest>) -> Reply<wire::CallToolResponse> {
        let (tenant, request) = split(request);
        let scope = self.open_session(tenant, request.session_id, Durable::Now).await?;
        let reply = self.delegation.call_tool(&scope, &request.name, &request.arguments_json).await?;
        let (handoff_to, task) =
            reply.handoff.map(|team| (team.blueprint.name, team.blueprint.task)).unwrap_or_default();
        let (session_id, result_json) = (scope.session_id.to_string(), reply.result.to_string());
        Ok(Response::new(wire::CallToolResponse {
            session_id,
            result_json,
            is_error: reply.is_error,
            handoff_to,
            task,
        }))
    }

    async fn cancel_run(&self, request: Request<wire::CancelRunRequest>) -> Reply<wire::CancelRunResponse> {
        let (tenant, request) = split(request);
        let session = self.existing_session(&tenant, &request.session_id).await?;
        let head = self.supervisor.find_run(session, optional_id("run_id", &request.run_id)?).await?;
        let state = self.supervisor.cancel(head.key).await?;
        Ok(Response::new(wire::CancelRunResponse { state: events::state(state).into() }))
    }

    async fn get_session(&self, request: Request<wire::GetSessionRequest>) -> Reply<wire::GetSessionResponse> {
        let (tenant, request) = split(request);
        let bad_token = |_| Refusal::invalid("page_token", "is not the next_page_token of an earlier response");
        let before = match request.page_token.as_str() {
            "" => None,
            token => Some(RunKey(token.parse().map_err(bad_token)?)),
        };
        let page_size =
            if request.page_size == 0 { DEFAULT_PAGE_SIZE } else { MAX_PAGE_SIZE.min(request.page_size as usize) };
        let (store, session) = (self.supervisor.store(), self.existing_session(&tenant, &request.session_id).await?);
        let (runs, has_more) = store.runs(session, before, page_size).await?;
        let mut response = wire::GetSessionResponse {
            next_page_token: runs.last().filter(|_| has_more).map(|run| run.head.key.0.to_string()).unwrap_or_default(),
            runs: runs.into_iter().map(run).collect(),
            ..Default::default()
        };
        if before.is_none() {
            response.artifacts = store.files(session).await?.into_iter().map(events::artifact).collect();
            for (name, _) in store.agents(session).await? {
                response.agents.push(blueprints::to_proto(&self.delegation.agent(session, &name).await?.blueprint));
            }
        }
        Ok(Response::new(response))
    }

    async fn delete_session(&self, request: Request<wire::DeleteSessionRequest>) -> Reply<wire::DeleteSessionResponse> {
        let (tenant, request) = split(request);
        if let Some(session) = self.supervisor.store().find_session(&tenant, required_id(&request.session_id)?).await? {
            self.supervisor.delete(session).await?;
        }
        Ok(Response::new(wire::DeleteSessionResponse {}))
    }

    async fn get_artifact(&self, request: Request<wire::GetArtifactRequest>) -> Reply<Self::GetArtifactStream> {
        let (tenant, wire::GetArtifactRequest { session_id, name }) = split(request);
        let (store, session) = (self.supervisor.store().clone(), self.existing_session(&tenant, &session_id).await?);
        let permit = self.supervisor.admit_stream(&tenant)?;
        let chunks = stream::try_unfold((0, store, name, permit), move |(index, store, name, permit)| async move {
            let missing = || {
                Status::not_found(format!("the session has no file {:?}; GetSession lists them", shorten(&name, 80)))
            };
            let data = store.file_chunk(session, &name, index).await?.ok_or_else(missing)?;
            Ok((!data.is_empty()).then_some((wire::GetArtifactResponse { data }, (index + 1, store, name, permit))))
        });
        Ok(Response::new(chunks.boxed()))
    }
}

impl Service {
    pub(super) async fn open_session(&self, tenant: Tenant, id: String, durable: Durable) -> Result<SessionScope, Refusal> {
        let id = session_id_or_new(&id)?;
        let session = self.supervisor.store().open_session(&tenant, &id, durable).await?;
        Ok(SessionScope { tenant, session_id: id.into(), session, durable })
    }

    pub(super) async fn existing_session(&self, tenant: &Tenant, id: &str) -> Result<SessionKey, Refusal> {
        let session = self.supervisor.store().find_session(tenant, required_id(id)?).await?;
        session.ok_or_else(|| RefusalKind::NotFound.because(format!("there is no session {id:?}")))
    }
}

/// The gate leaves the caller's tenant in the request.
fn split<T>(request: Request<T>) -> (Tenant, T) {
    (request.extensions().get::<Tenant>().cloned().unwrap_or_default(), request.into_inner())
}

pub(super) fn check_id(field: &str, id: &str) -> Option<Problem> {
    let is_bad = id.len() > MAX_ID_BYTES || id.contains(char::is_control);
    is_bad.then(|| Problem::new(field, format!("must have at most {MAX_ID_BYTES} bytes and no control characters")))
}

pub(super) fn optional_id<'a>(field: &str, id: &'a str) -> Result<Option<&'a str>, Refusal> {
    check_id(field, id)
        .map_or(Ok(Some(id).filter(|id| !id.is_empty())), |problem| Err(Refusal::malformed(vec![problem])))
}

/// An empty id begins a new session.
pub(super) fn session_id_or_new(id: &str) -> Result<String, Refusal> {
    Ok(optional_id("session_id", id)?.map_or_else(|| new_id("session"), str::to_owned))
}

fn required_id(session_id: &str) -> Result<&str, Refusal> {
    optional_id("session_id", session_id)?.ok_or_else(|| Refusal::invalid("session_id", "is required"))
}

fn run(summary: RunSummary) -> wire::Run {
    wire::Run {
        state: events::state(state_of(&summary.head)).into(),
        run_id: summary.head.run_id,
        message: summary.message,
        output: summary.outcome.output,
        error: summary.outcome.failure.as_ref().map(events::error),
        usage: Some(events::usage(&summary.outcome.usage)),
        start_time: Some(summary.started.into()),
        finish_time: summary.finished.map(Into::into),
    }
}
