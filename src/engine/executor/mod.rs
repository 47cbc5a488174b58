//! The executor. It takes a run from its request to its output, replaying whatever the journal already has.

mod looping;
mod node;
mod notes;
mod parallel;
mod preflight;
mod remaining;
mod schedule;
mod sequential;
mod workflow;

use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;

use crate::{
    base::{Failure, FailureCode, Problem, Refusal, ToolSpec, Variables},
    blueprint::NodeKind,
    engine::{
        agent::{
            Delegator, LlmInput, LlmOutput, NodePreparer, OutputSchema, PreparedNode, Reader, material::Tag, memory,
            shown_task,
        },
        context::{Activity, Approvals, RunContext, RunFiles, Services, SessionScope},
        format::{Binding, Execution, Fact, Request, Team, llm_nodes},
        journal::Journal,
    },
    model::Choice,
    resources::catalog::Unbindable,
    store::{self, Durable, RunHead},
};
use node::{NodeInput, PreparedTeam, run_recorded};

/// The execution path of a team's root node.
const ROOT_PATH: &str = "1";

pub struct Settings {
    max_history_bytes: usize,
    require_approval: Vec<String>,
}

impl Settings {
    pub fn read(variables: &Variables) -> Self {
        Self {
            max_history_bytes: variables.bytes("HANDOFF_MAX_HISTORY_BYTES", 64 << 10) as usize,
            require_approval: variables.list("HANDOFF_REQUIRE_APPROVAL"),
        }
    }
}

pub struct Executor {
    settings: Settings,
    services: Arc<Services>,
    delegator: Arc<dyn Delegator>,
}

/// Who goes first.
enum Target {
    Team(Arc<Team>),
    /// With its instruction and tools.
    Coordinator(String, Vec<Arc<ToolSpec>>),
}

/// Why a run has no output.
pub enum Stop {
    Failed(Failure),
    /// Something that a node binds is out of reach. The run can be resumed.
    NotNow(String),
    /// The run itself is sound, and can be resumed.
    Store(store::Error),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Executor {
    pub fn new(settings: Settings, services: Arc<Services>, delegator: Arc<dyn Delegator>) -> Self {
        Self { settings, services, delegator }
    }

    /// Dropping the future stops every model call and tool.
    pub async fn execute(
        &self,
        head: &RunHead,
        request: Request,
        journal: Arc<Journal>,
        activity: Arc<Activity>,
    ) -> Result<Arc<str>, Stop> {
        let schema = request.output_schema.as_deref().map(|text| OutputSchema::load(&self.services.schemas, text));
        let schema = schema.transpose()?;
        let (context, target) =
            self.load_context(head, request, journal, activity).boxed().await.map_err(Stop::Store)?;
        let output = match target {
            Target::Team(team) => run_team(&context, &team, schema.as_ref()).await?,
            Target::Coordinator(instruction, tools) => {
                preflight::check_coordinator(&context, &tools);
                match self.coordinate(&context, instruction, tools, schema.as_ref()).boxed().await? {
                    LlmOutput { handoff: Some(team), .. } => run_team(&context, &team, schema.as_ref()).await?,
                    LlmOutput { output, .. } => output,
                }
            }
        };
        if output.is_empty() {
            return Err(FailureCode::EmptyOutput.because("the node that was to answer said nothing").into());
        }
        let Some(schema) = &schema else { return Ok(output) };
        match schema.check(&context, &output).await? {
            Ok(json) => Ok(json.into()),
            Err(_) => Ok(reformat(&context, &output, schema).boxed().await?),
        }
    }

    async fn load_context(
        &self,
        head: &RunHead,
        request: Request,
        journal: Arc<Journal>,
        activity: Arc<Activity>,
    ) -> store::Result<(RunContext, Target)> {
        let max_bytes = self.settings.max_history_bytes;
        let rules = request.rules();
        let work = activity.continue_work();
        let (tenant, session_id) = (head.tenant.clone(), head.session_id.as_str().into());
        let scope = SessionScope { tenant, session_id, session: head.session, durable: Durable::WithJournal };
        let target = async {
            match request.team {
                Some(team) => Ok(Target::Team(team)),
                None => self
                    .delegator
                    .guidance(&scope)
                    .await
                    .map(|(instruction, tools)| Target::Coordinator(instruction, tools)),
            }
        };
        // With all reading done before the first event, that event shares the first node's commit.
        let (target, contents) = tokio::try_join!(target, self.services.store.session_contents(head, max_bytes))?;
        drop(work);
        if journal.begin(head) {
            for artifact in &contents.files.attachments {
                journal.record(None, Fact::Artifact(Box::new(artifact.clone())));
            }
        }
        let context = RunContext {
            services: self.services.clone(),
            scope,
            run_id: head.run_id.as_str().into(),
            journal,
            activity,
            rules,
            designer: Mutex::new(request.designer),
            budget: request.budget,
            main_models: request.main_models,
            house_rules: request.house_rules,
            earlier_turns: memory::recall(match request.history {
                Some(history) => memory::from_caller(history, max_bytes),
                None => contents.earlier_turns,
            }),
            message: memory::user_message(&request.message),
            files: Arc::new(RunFiles::new(contents.files)),
            client_tools: request.client_tools,
            require_approval: Approvals::new(request.require_approval, self.settings.require_approval.clone()),
        };
        Ok((context, target))
    }

    async fn coordinate(
        &self,
        context: &RunContext,
        instruction: String,
        tools: Vec<Arc<ToolSpec>>,
        schema: Option<&OutputSchema>,
    ) -> Result<LlmOutput, Stop> {
        let execution =
            Arc::new(Execution { agent: String::new(), node: "coordinator".to_owned(), path: "0".to_owned() });
        let prepared = on_main_model(context, instruction)?;
        let delegator = Some((self.delegator.as_ref(), tools.as_slice()));
        let input = LlmInput { schema, delegator, ..LlmInput::new(&execution, &prepared) };
        let body = self.delegator.coordinate(context, &input);
        Ok(run_recorded(&context.journal, &execution, 0, true, body, |finished| &finished.output).await?)
    }
}

async fn run_team(context: &RunContext, team: &Team, schema: Option<&OutputSchema>) -> Result<Arc<str>, Stop> {
    let (agent, node) = (team.blueprint.name.clone(), team.node(0).id.clone());
    let handed_off = context.journal.replay().handed_off;
    if !handed_off {
        let execution = Arc::new(Execution { agent: agent.clone(), node: String::new(), path: String::new() });
        context.journal.record(Some(&execution), Fact::Handoff(Box::new(team.blueprint.clone())));
    }
    let prepared = prepare(context, team).boxed().await?;
    for (reference, tool) in prepared.iter().flatten().flat_map(|node| &node.tool_refs) {
        context.require_approval.resolve(reference, tool);
    }
    if !context.journal.replay().executions.contains_key(ROOT_PATH) {
        preflight::check_team(context, team, &prepared);
    }
    let prepared_team = PreparedTeam {
        context,
        team,
        prepared,
        schema,
        task: shown_task(context, &team.blueprint.task),
        has_steps: llm_nodes(&team.blueprint).count() > 1,
    };
    let root = Arc::new(Execution { agent, node, path: ROOT_PATH.to_owned() });
    Ok(prepared_team
        .run(0, root, 0, NodeInput { is_final: true, reader: Reader::User, ..NodeInput::default() })
        .await?
        .output)
}

/// Prepares every node before any starts, so that nothing is paid for if one cannot run. A node that will only replay
/// gets none of its resources, which may be down or gone by now.
async fn prepare(context: &RunContext, team: &Team) -> Result<Vec<Option<PreparedNode>>, Stop> {
    let _work = context.activity.continue_work();
    let preparer = NodePreparer {
        services: &context.services,
        tenant: &context.scope.tenant,
        blueprint: &team.blueprint,
        main_models: &context.main_models,
        client_tools: context.client_tools.len(),
    };
    let unbound = Binding::default();
    let mut nodes = Vec::with_capacity(team.plan.nodes.len());
    let has_work = remaining::nodes_with_work(&team.plan, ROOT_PATH, context.journal.replay());
    for (planned, has_work) in team.plan.nodes.iter().zip(has_work) {
        let node = &team.blueprint.nodes[planned.declared];
        nodes.push(match &node.kind {
            NodeKind::Llm(llm) => {
                let binding = team.bindings.get(&planned.declared).filter(|_| has_work).unwrap_or(&unbound);
                let prepared = preparer.prepare(planned.declared, llm, binding).await;
                Some(prepared.map_err(|fault| match fault {
                    Unbindable::Because(problems) => Stop::Failed(unavailable(&node.id, problems)),
                    Unbindable::NotNow(problems) => Stop::NotNow(unavailable(&node.id, problems).message),
                    Unbindable::Store(error) => Stop::Store(error),
                })?)
            }
            _ => None,
        });
    }
    Ok(nodes)
}

/// No single node wrote a composite output, so one more is asked to put it in the schema's shape.
async fn reformat(context: &RunContext, output: &str, schema: &OutputSchema) -> Result<Arc<str>, Failure> {
    let execution = Arc::new(Execution { agent: String::new(), node: "formatter".to_owned(), path: "2".to_owned() });
    let prepared = on_main_model(context, "Restate the team's output as JSON. Add nothing of your own.".to_owned())?;
    let notes = vec![Tag::new("output").with("of", "the team").around(output).into()];
    let finished =
        run_alone(context, LlmInput { notes, schema: Some(schema), ..LlmInput::new(&execution, &prepared) }).await?;
    if finished.output.is_empty() {
        return Err(FailureCode::InvalidOutput.because("formatter: the model gave no JSON"));
    }
    Ok(finished.output)
}

/// Runs a node that no blueprint has.
async fn run_alone(context: &RunContext, input: LlmInput<'_>) -> Result<LlmOutput, Failure> {
    run_recorded(&context.journal, input.execution, 0, true, input.run(context).boxed(), |finished| &finished.output)
        .await
}

fn on_main_model(context: &RunContext, instruction: String) -> Result<PreparedNode, Failure> {
    let model = context.services.models.select(&Choice::default(), &context.main_models);
    Ok(PreparedNode::bare(instruction, model.map_err(|problems| unavailable("the main model", problems))?))
}

fn unavailable(subject: &str, problems: Vec<Problem>) -> Failure {
    FailureCode::ResourceUnavailable.because(format!("{subject}: {}", Refusal::malformed(problems)))
}
