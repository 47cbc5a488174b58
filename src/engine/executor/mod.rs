//! The executor. It takes a run from its request to its output, replaying whatever the journal already has.

mod items;
mod looping;
mod map;
mod node;
mod notes;
mod parallel;
mod preflight;
mod remaining;
mod schedule;
mod sequential;
mod subteams;
mod team;
mod workflow;

use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;

pub use crate::engine::context::Stop;
use crate::{
    base::{Failure, FailureCode, ToolSpec, Variables},
    engine::{
        agent::{
            Coordination, Coordinator, LlmInput, LlmOutput, OutputSchema, PreparedNode, PreparedNodes, Reader,
            material::Tag, memory,
        },
        context::{Activity, Approvals, Halt, RunContext, RunFiles, Services, SessionScope},
        format::{Execution, Fact, Request, Team},
        journal::Journal,
    },
    model::Choice,
    store::{self, Durable, RunHead},
};
pub use items::MAX_ITEMS_SETTING;
use node::{NodeInput, run_recorded};
use subteams::UnderCoordinator;
use team::unavailable;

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
    coordinator: Arc<dyn Coordinator>,
}

/// Who goes first.
enum Target {
    Team(Arc<Team>),
    /// With its instruction and tools.
    Coordinator(String, Vec<Arc<ToolSpec>>),
}

impl Executor {
    pub fn new(settings: Settings, services: Arc<Services>, coordinator: Arc<dyn Coordinator>) -> Self {
        Self { settings, services, coordinator }
    }

    /// `prepared` has the nodes of the request's team that are already prepared. Dropping the future stops every model
    /// call and tool.
    pub async fn execute(
        &self,
        head: &RunHead,
        request: Box<Request>,
        prepared: PreparedNodes,
        journal: Arc<Journal>,
        activity: Arc<Activity>,
    ) -> Result<Arc<str>, Stop> {
        let schema = request.output_schema.as_deref().map(|text| OutputSchema::load(&self.services.schemas, text));
        let schema = schema.transpose()?;
        let (context, target) =
            self.load_context(head, *request, journal, activity).boxed().await.map_err(Stop::Store)?;
        tokio::select! {
            biased;
            output = self.answer(&context, target, prepared, schema.as_ref()) => output,
            stop = context.halt.wait() => Err(stop),
        }
    }

    async fn answer(
        &self,
        context: &RunContext,
        target: Target,
        prepared: PreparedNodes,
        schema: Option<&OutputSchema>,
    ) -> Result<Arc<str>, Stop> {
        let output = match target {
            Target::Team(team) => hand_off(context, &team, prepared, schema).await?,
            Target::Coordinator(instruction, tools) => {
                preflight::check_coordinator(context, &tools);
                match self.coordinate(context, instruction, tools, schema).boxed().await? {
                    LlmOutput { handoff: Some(team), .. } => {
                        hand_off(context, &team, PreparedNodes::new(), schema).await?
                    }
                    LlmOutput { output, .. } => output,
                }
            }
        };
        if output.is_empty() {
            return Err(FailureCode::EmptyOutput.because("the node that was to answer said nothing").into());
        }
        let Some(schema) = schema else { return Ok(output) };
        match schema.check(context, &output).await? {
            Ok(json) => Ok(json.into()),
            Err(_) => Ok(reformat(context, &output, schema).boxed().await?),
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
                    .coordinator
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
            interactive: request.interactive,
            halt: Halt::default(),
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
        let execution = Arc::new(Execution {
            agent: String::new(),
            node: "coordinator".to_owned(),
            path: Execution::COORDINATOR.to_owned(),
        });
        let prepared = on_main_model(context, instruction)?;
        let subteams = UnderCoordinator { context, coordinator: &execution };
        let coordination =
            Some(Coordination { coordinator: self.coordinator.as_ref(), tools: &tools, subteams: &subteams });
        let input = LlmInput { schema, coordination, ..LlmInput::new(&execution, &prepared) };
        let body = self.coordinator.coordinate(context, &input);
        Ok(run_recorded(&context.journal, &execution, 0, true, body, |finished| &finished.output).await?)
    }
}

/// Runs the team that answers the user.
async fn hand_off(
    context: &RunContext,
    team: &Team,
    prepared: PreparedNodes,
    schema: Option<&OutputSchema>,
) -> Result<Arc<str>, Stop> {
    if !context.journal.replay().handed_off {
        context.journal.record(Some(&team.execution()), Fact::Handoff(Box::new(team.blueprint.clone())));
    }
    let input = NodeInput { is_final: true, reader: Reader::User, ..NodeInput::default() };
    Ok(team::run(context, team, prepared, Execution::ROOT.to_owned(), 0, schema, input).await?.output)
}

/// No single node wrote a composite output, so one more is asked to put it in the schema's shape.
async fn reformat(context: &RunContext, output: &str, schema: &OutputSchema) -> Result<Arc<str>, Failure> {
    let execution = Arc::new(Execution { agent: String::new(), node: "formatter".to_owned(), path: "2".to_owned() });
    let prepared = on_main_model(context, "Restate the team's output as JSON. Add nothing of your own.".to_owned())?;
    let notes = vec![Tag::new("output").with("of", "the team").around(output).into()];
    let finished = run_alone(
        context,
        LlmInput { notes, schema: Some(schema), is_steered: false, ..LlmInput::new(&execution, &prepared) },
    )
    .await?;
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
