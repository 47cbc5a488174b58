//! The RPCs: each converts its request, calls the service, and converts the result.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use tonic::{Request, Response, Status, Streaming};

use super::{
    gate::{Deadline, Inbox},
    run_stream,
};
use crate::{
    api::wire::{
        self, blueprints, check_team_request, delegation_service_server::DelegationService, events, model_calls,
        records, requests, resources, save_team_request,
    },
    base::Refusal,
    blueprint::{self, CreateRequest},
    engine::format::sent::CallAt,
    service::{Caller, CollectResources, Collection, Paging, Room, Service, WhenAsked},
};

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl DelegationService for Service {
    type RunHandoffStream = BoxStream<'static, Result<wire::RunHandoffResponse, Status>>;
    type StreamRunStream = Self::RunHandoffStream;
    type GetArtifactStream = BoxStream<'static, Result<wire::GetArtifactResponse, Status>>;

    async fn collect_resources(
        &self,
        request: Request<wire::CollectResourcesRequest>,
    ) -> Reply<wire::CollectResourcesResponse> {
        let (caller, request) = split(request)?;
        let request = CollectResources {
            session_id: request.session_id,
            keywords: request.skill_hub_keywords,
            max_resources: request.max_resources,
            skill_source_ids: request.skill_source_ids,
        };
        let Collection { session_id, id, collected, python, main_models } = self.collect(&caller, request).await?;
        Ok(Response::new(wire::CollectResourcesResponse {
            session_id,
            collection_id: id,
            capabilities: Some(resources::capabilities(self.blueprint_limits(), &python, main_models)),
            resources: collected.resources.iter().map(|resource| resources::resource(resource)).collect(),
            sources: collected.sources.into_iter().map(resources::source).collect(),
        }))
    }

    async fn create_agents(&self, request: Request<wire::CreateAgentsRequest>) -> Reply<wire::CreateAgentsResponse> {
        let (caller, wire::CreateAgentsRequest { session_id, collection_id, agents, handoff_to }) = split(request)?;
        let mut problems = Vec::new();
        let read = |(index, agent)| blueprints::from_proto(agent, &format!("agents[{index}]"), &mut problems);
        let request =
            CreateRequest { collection_id, agents: agents.into_iter().enumerate().map(read).collect(), handoff_to };
        let (session_id, created) = Service::create_agents(self, &caller, &session_id, &request, problems).await?;
        Ok(Response::new(wire::CreateAgentsResponse {
            session_id,
            collection_id: request.collection_id,
            handoff_to: created.handoff_to,
            results: created.results.into_iter().map(resources::agent_result).collect(),
        }))
    }

    async fn run_handoff(&self, request: Request<Streaming<wire::RunHandoffRequest>>) -> Reply<Self::RunHandoffStream> {
        let deadline = request.extensions().get::<Deadline>().copied();
        let messages = request.extensions().get::<Inbox>().and_then(|inbox| inbox.0.lock().take());
        let requests = messages.ok_or_else(|| Status::internal("the call was not admitted"))?;
        let (caller, _) = split(request)?;
        Ok(Response::new(run_stream::open(self, caller, requests, deadline)?.boxed()))
    }

    async fn stream_run(&self, mut request: Request<wire::StreamRunRequest>) -> Reply<Self::StreamRunStream> {
        let deadline = request.extensions().get::<Deadline>().copied();
        let room = request.extensions_mut().remove::<Arc<Room>>();
        let room = room.ok_or_else(|| Status::internal("the call was not admitted"))?;
        let last_event = request.metadata().get("last-event-id").cloned();
        let (caller, request) = split(request)?;
        let when_asked = if request.listen_only { WhenAsked::Suspend } else { WhenAsked::Wait };
        let opening = requests::opening(request, last_event.as_ref().map(|id| id.to_str().unwrap_or_default()))?;
        let events = self.open_run(&caller, opening, room, when_asked).await?;
        Ok(Response::new(run_stream::responses(events, self.settings().heartbeat, deadline).boxed()))
    }

    async fn send_input(&self, request: Request<wire::SendInputRequest>) -> Reply<wire::SendInputResponse> {
        let (caller, wire::SendInputRequest { session_id, run_id, input }) = split(request)?;
        self.send(&caller, &session_id, &run_id, requests::sent_input(input)?).await?;
        Ok(Response::new(wire::SendInputResponse {}))
    }

    async fn list_tools(&self, request: Request<wire::ListToolsRequest>) -> Reply<wire::ListToolsResponse> {
        let (caller, request) = split(request)?;
        let (instruction, tools) =
            Service::list_tools(self, &caller, &request.session_id, request.allow_return).await?;
        let tools = tools.iter().map(|tool| resources::tool(tool)).collect();
        Ok(Response::new(wire::ListToolsResponse { tools, instruction }))
    }

    async fn call_tool(&self, request: Request<wire::CallToolRequest>) -> Reply<wire::CallToolResponse> {
        let (caller, wire::CallToolRequest { session_id, name, arguments_json }) = split(request)?;
        let (session_id, reply) = Service::call_tool(self, &caller, &session_id, &name, &arguments_json).await?;
        let (handoff_to, task) =
            reply.handoff.map(|team| (team.blueprint.name, team.blueprint.task)).unwrap_or_default();
        Ok(Response::new(wire::CallToolResponse {
            session_id,
            result_json: reply.result.to_string(),
            is_error: reply.is_error,
            handoff_to,
            task,
            return_result: reply.return_result,
        }))
    }

    async fn cancel_run(&self, request: Request<wire::CancelRunRequest>) -> Reply<wire::CancelRunResponse> {
        let (caller, request) = split(request)?;
        let state = self.cancel(&caller, &request.session_id, &request.run_id).await?;
        Ok(Response::new(wire::CancelRunResponse { state: events::state(state).into() }))
    }

    async fn get_session(&self, request: Request<wire::GetSessionRequest>) -> Reply<wire::GetSessionResponse> {
        let (caller, request) = split(request)?;
        let page = self.session(&caller, &request.session_id, request.page_size, &request.page_token).await?;
        Ok(Response::new(wire::GetSessionResponse {
            agents: page.agents.iter().map(blueprints::to_proto).collect(),
            artifacts: page.files.into_iter().map(events::artifact).collect(),
            runs: page.runs.into_iter().map(events::run).collect(),
            next_page_token: page.next_page_token,
        }))
    }

    async fn list_runs(&self, request: Request<wire::ListRunsRequest>) -> Reply<wire::ListRunsResponse> {
        let (caller, request) = split(request)?;
        let (filter, paging) = records::list_request(request)?;
        let (runs, next_page_token) = self.runs(&caller, filter, paging).await?;
        Ok(Response::new(wire::ListRunsResponse { runs: runs.into_iter().map(events::run).collect(), next_page_token }))
    }

    async fn get_run(&self, request: Request<wire::GetRunRequest>) -> Reply<wire::GetRunResponse> {
        let (caller, wire::GetRunRequest { session_id, run_id, page_size, page_token }) = split(request)?;
        let paging = Paging { size: page_size, token: page_token };
        Ok(Response::new(records::run_details(self.run_details(&caller, &session_id, &run_id, paging).await?)))
    }

    async fn get_usage(&self, request: Request<wire::GetUsageRequest>) -> Reply<wire::GetUsageResponse> {
        let (caller, request) = split(request)?;
        let (filter, grouping, paging) = records::usage_request(request)?;
        Ok(Response::new(records::usage_page(self.usage(&caller, filter, grouping, paging).await?)))
    }

    async fn save_team(&self, request: Request<wire::SaveTeamRequest>) -> Reply<wire::SaveTeamResponse> {
        let (caller, request) = split(request)?;
        let mut problems = Vec::new();
        let team = match request.team {
            Some(save_team_request::Team::Blueprint(team)) => blueprints::from_proto(team, "blueprint", &mut problems),
            Some(save_team_request::Team::BlueprintText(text)) => self.read_blueprint(text).await?,
            None => return Err(Refusal::invalid("blueprint", "is required, or else blueprint_text").into()),
        };
        let saving = Service::save_team(self, &caller, &team, problems).await?;
        Ok(Response::new(wire::SaveTeamResponse {
            name: saving.name,
            version: saving.version,
            created: saving.created,
            warnings: resources::problems(saving.warnings),
        }))
    }

    async fn check_team(&self, request: Request<wire::CheckTeamRequest>) -> Reply<wire::CheckTeamResponse> {
        let (caller, request) = split(request)?;
        let mut problems = Vec::new();
        let checked = match request.team {
            Some(check_team_request::Team::Blueprint(team)) => {
                let team = blueprints::from_proto(team, "blueprint", &mut problems);
                Service::check_team(self, &caller, team, problems).await?
            }
            Some(check_team_request::Team::BlueprintText(text)) => self.check_team_text(&caller, text).await?,
            None => return Err(Refusal::invalid("blueprint", "is required, or else blueprint_text").into()),
        };
        let text = checked.team.as_ref().map(blueprint::to_yaml).transpose().map_err(Status::internal)?;
        Ok(Response::new(wire::CheckTeamResponse {
            problems: resources::problems(checked.problems),
            warnings: resources::problems(checked.warnings),
            blueprint: checked.team.as_ref().map(blueprints::to_proto),
            blueprint_text: text.unwrap_or_default(),
        }))
    }

    async fn get_team(&self, request: Request<wire::GetTeamRequest>) -> Reply<wire::GetTeamResponse> {
        let (caller, request) = split(request)?;
        let saved = self.team(&caller, &request.name).await?;
        let blueprint = Some(blueprints::to_proto(&saved.blueprint));
        let blueprint_text = blueprint::to_yaml(&saved.blueprint).map_err(Status::internal)?;
        let versions = self.team_versions(&caller, &saved.about.name).await?;
        let team = Some(records::team(saved.about));
        Ok(Response::new(wire::GetTeamResponse { team, blueprint, blueprint_text, versions }))
    }

    async fn list_teams(&self, request: Request<wire::ListTeamsRequest>) -> Reply<wire::ListTeamsResponse> {
        let (caller, request) = split(request)?;
        let (page, next_page_token) = self.teams(&caller, request.page_size, &request.page_token).await?;
        Ok(Response::new(wire::ListTeamsResponse {
            teams: page.teams.into_iter().map(records::team).collect(),
            next_page_token,
            notes: page.notes.into_iter().map(|(subject, message)| wire::SourceNote { subject, message }).collect(),
        }))
    }

    async fn delete_team(&self, request: Request<wire::DeleteTeamRequest>) -> Reply<wire::DeleteTeamResponse> {
        let (caller, request) = split(request)?;
        let version_count = Service::delete_team(self, &caller, &request.name).await? as u32;
        Ok(Response::new(wire::DeleteTeamResponse { version_count }))
    }

    async fn get_model_call(&self, request: Request<wire::GetModelCallRequest>) -> Reply<wire::GetModelCallResponse> {
        let (caller, wire::GetModelCallRequest { session_id, run_id, execution_id, index }) = split(request)?;
        let record = self.model_call(&caller, &session_id, &run_id, CallAt(execution_id, index)).await?;
        Ok(Response::new(model_calls::response(record)))
    }

    async fn delete_session(&self, request: Request<wire::DeleteSessionRequest>) -> Reply<wire::DeleteSessionResponse> {
        let (caller, request) = split(request)?;
        Service::delete_session(self, &caller, &request.session_id).await?;
        Ok(Response::new(wire::DeleteSessionResponse {}))
    }

    async fn get_artifact(&self, request: Request<wire::GetArtifactRequest>) -> Reply<Self::GetArtifactStream> {
        let (caller, request) = split(request)?;
        let chunks = self.file(&caller, &request.session_id, request.name, &request.path).await?;
        Ok(Response::new(chunks.map_ok(|data| wire::GetArtifactResponse { data }).err_into().boxed()))
    }
}

/// The gate leaves the admitted caller in the request.
fn split<T>(mut request: Request<T>) -> Result<(Caller, T), Status> {
    let caller = request.extensions_mut().remove().ok_or_else(|| Status::internal("the call was not admitted"))?;
    Ok((caller, request.into_inner()))
}
