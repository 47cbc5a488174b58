//! Collecting and creating as tools in VeADK's JSON, for the coordinator and for a caller's own main agent.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Map, Value, json};

use super::{
    Author, DEFAULT_MAX_RESOURCES, Delegation, catalog_view,
    create::describe,
    guidance::{self, COLLECT_RESOURCES, CREATE_AGENTS, REUSE_AGENT},
};
use crate::{
    base::{Failure, Refusal, RefusalKind, Tenant, ToolSpec, shorten},
    blueprint::{self, Blueprint},
    engine::{
        agent::{Coordinator, LlmInput, LlmOutput, wants_result},
        context::{RunContext, SessionScope},
        format::{AgentResult, AgentStatus, CallOutcome, Control, Team, llm_nodes},
    },
    model,
    resources::catalog::Query,
    store::{self, SessionKey},
};

pub struct ToolReply {
    pub result: Value,
    pub is_error: bool,
    /// The agent to run, with the task of this call.
    pub handoff: Option<Team>,
    /// The model wants that agent's output back.
    pub return_result: bool,
}

impl ToolReply {
    fn refused(refusal: &Refusal) -> Self {
        let error = if refusal.problems.is_empty() {
            &refusal.message
        } else {
            "the call was refused; correct every problem and call again"
        };
        Self {
            result: json!({"error": error, "problems": refusal.problems}),
            is_error: true,
            handoff: None,
            return_result: false,
        }
    }
}

impl Delegation {
    pub async fn tools(
        &self,
        tenant: &Tenant,
        session: Option<SessionKey>,
        may_return: bool,
    ) -> store::Result<Vec<Arc<ToolSpec>>> {
        let agents = async {
            match session {
                Some(session) => self.services.store.agents(session).await,
                None => Ok(Vec::new()),
            }
        };
        let (agents, has_library) = tokio::try_join!(agents, self.has_library(tenant))?;
        let mut tools = self.tools.offer(self.services.sandbox.capability().await.available, may_return, &agents);
        if has_library {
            guidance::offer_library(&mut tools, may_return);
        }
        Ok(tools)
    }

    /// A model's mistake is a reply. A refusal is for what the model cannot correct.
    pub async fn call_tool(
        &self,
        scope: &SessionScope,
        name: &str,
        arguments_json: &str,
    ) -> Result<ToolReply, Refusal> {
        let tools = self.tools.offer(true, true, &[]);
        let schema = tools.iter().find(|tool| tool.name == name).map(|tool| &tool.parameters);
        let reply = match model::decode_arguments(arguments_json, schema) {
            Ok(arguments) => self.dispatch(scope, name, &arguments, Author::MainAgent).await,
            Err(wrong) => Err(RefusalKind::InvalidArgument.because(wrong)),
        };
        reply.or_else(|refusal| match refusal.kind {
            RefusalKind::InvalidArgument | RefusalKind::NotFound | RefusalKind::FailedPrecondition => {
                Ok(ToolReply::refused(&refusal))
            }
            _ => Err(refusal),
        })
    }

    async fn dispatch(
        &self,
        scope: &SessionScope,
        name: &str,
        arguments: &Map<String, Value>,
        author: Author<'_>,
    ) -> Result<ToolReply, Refusal> {
        match name {
            COLLECT_RESOURCES => self.collect_tool(scope, arguments).await,
            CREATE_AGENTS => self.create_tool(scope, arguments, author).await,
            REUSE_AGENT => self.reuse_tool(scope, arguments, author).await,
            other => Err(RefusalKind::NotFound.because(format!(
                "there is no tool {:?}; the tools are {}",
                shorten(other, 80),
                guidance::TOOL_NAMES.join(", ")
            ))),
        }
    }

    async fn collect_tool(&self, scope: &SessionScope, arguments: &Map<String, Value>) -> Result<ToolReply, Refusal> {
        let query = Query {
            keywords: catalog_view::read_keywords(arguments)?,
            max_resources: DEFAULT_MAX_RESOURCES,
            skill_source_ids: Vec::new(),
        };
        let (collection_id, collected) = self.collect(scope, &query).await?;
        let mut capabilities =
            json!({"agent_types": self.limits.node_types, "max_orchestration_depth": self.limits.max_depth});
        let python = self.services.sandbox.capability().await;
        if python.available {
            let packages = catalog_view::python_packages(&python.packages, &query.keywords);
            capabilities["python_packages"] = json!(packages);
            if let others @ 1.. = python.packages.len() - packages.len() {
                capabilities["other_python_packages"] = others.into();
            }
        }
        let mut result = Map::from_iter([
            ("collection_id".to_owned(), collection_id.into()),
            ("capabilities".to_owned(), capabilities),
        ]);
        result.extend(catalog_view::view(&collected, !query.keywords.is_empty()));
        Ok(ToolReply { result: result.into(), is_error: false, handoff: None, return_result: false })
    }

    async fn create_tool(
        &self,
        scope: &SessionScope,
        arguments: &Map<String, Value>,
        author: Author<'_>,
    ) -> Result<ToolReply, Refusal> {
        let request =
            blueprint::read_request(&Value::Object(arguments.clone()), &self.limits).map_err(Refusal::malformed)?;
        let created = self.create(scope, &request, author).await?;
        let target = request.agents.iter().find(|agent| agent.name == created.handoff_to);
        let results: Vec<_> =
            request.agents.iter().zip(&created.results).map(|(agent, result)| result_json(agent, result)).collect();
        let team = match (created.team, target) {
            (None, Some(agent)) => Some(self.assigned(scope, &agent.name, &agent.task).await?),
            (team, _) => team,
        };
        Ok(ToolReply {
            result: json!({"collection_id": request.collection_id, "handoff_to": target.map(|agent| &agent.name), "results": results}),
            is_error: target.is_none(),
            return_result: team.is_some() && wants_result(arguments),
            handoff: team,
        })
    }

    async fn reuse_tool(
        &self,
        scope: &SessionScope,
        arguments: &Map<String, Value>,
        author: Author<'_>,
    ) -> Result<ToolReply, Refusal> {
        let text = |field: &str| {
            arguments
                .get(field)
                .and_then(Value::as_str)
                .ok_or_else(|| Refusal::invalid(field, "is required, as a string"))
        };
        let (name, task) = (text("agent_name")?, text("task")?);
        let mut team = self.reusable(scope, name, author).await?;
        team.blueprint.task = task.to_owned();
        Ok(ToolReply {
            result: json!({"handoff_to": team.blueprint.name}),
            is_error: false,
            handoff: Some(team),
            return_result: wants_result(arguments),
        })
    }

    async fn assigned(&self, scope: &SessionScope, name: &str, task: &str) -> Result<Team, Refusal> {
        let mut team = self.agent(scope.session, name).await?;
        team.blueprint.task = task.to_owned();
        Ok(team)
    }
}

#[async_trait]
impl Coordinator for Delegation {
    async fn guidance(&self, scope: &SessionScope) -> store::Result<(String, Vec<Arc<ToolSpec>>)> {
        Ok((guidance::instruction(true), self.tools(&scope.tenant, Some(scope.session), true).await?))
    }

    async fn coordinate(&self, context: &RunContext, input: &LlmInput<'_>) -> Result<LlmOutput, Failure> {
        self.design(context, input).await
    }

    async fn call(&self, context: &RunContext, name: &str, arguments: &Map<String, Value>) -> CallOutcome {
        let reply = self.dispatch(&context.scope, name, arguments, Author::Coordinator(context)).await;
        let reply = reply.unwrap_or_else(|refusal| ToolReply::refused(&refusal));
        let control = reply.handoff.map(|team| Control::Handoff(Arc::new(team)));
        CallOutcome { control, ..CallOutcome::new(reply.result.to_string(), reply.is_error) }
    }
}

fn result_json(blueprint: &Blueprint, result: &AgentResult) -> Value {
    let root = blueprint.nodes.iter().find(|node| node.id == blueprint.root_node);
    let nodes = || llm_nodes(blueprint).map(|(_, llm)| llm);
    let (status, error) = match result.status {
        AgentStatus::Created => ("completed", None),
        AgentStatus::Failed => ("failed", Some("it was not created; correct every problem and call again")),
        AgentStatus::Skipped => ("skipped", Some("it is sound, but was not created because the target failed")),
    };
    without_nulls(json!({
        "name": result.name,
        "runtime_name": result.name,
        "description": describe(blueprint),
        "root_type": root.map(|node| node.kind.node_type()),
        "status": status,
        "resources": nodes().flat_map(|llm| &llm.resources).map(|reference| json!({"ref": reference})).collect::<Vec<_>>(),
        "python_tools": nodes().flat_map(|llm| &llm.python_tools).map(|tool| json!({"name": tool.name})).collect::<Vec<_>>(),
        "error": error,
        "problems": Some(&result.problems).filter(|problems| !problems.is_empty()),
        "warnings": Some(&result.warnings).filter(|warnings| !warnings.is_empty()),
    }))
}

/// What says nothing is not worth a model's tokens.
fn without_nulls(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
