//! The executor. It takes a run from its request to its output, replaying whatever the journal already has.

mod check;
mod looping;
mod node;
mod notes;
mod parallel;
mod schedule;
mod sequential;
mod workflow;

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;

use crate::engine::format::{EXECUTOR_VERSION, Request, budget};
use crate::{
    base::{Failure, FailureCode, Problem, Refusal, ToolSpec, Variables},
    blueprint::NodeKind,
    engine::{
        agent::{self, Assignment, Delegator, Equipment, Finished, Outfitter, OutputSchema},
        context::{Activity, Scope, Services, Stage},
        format::{Binding, Fact, Place, Team},
        journal::Journal,
    },
    model::Choice,
    resources::catalog::Unbindable,
    store::{self, Durable, RunHead},
};
use node::{Brief, Cast, execution};

pub struct Settings {
    max_model_calls: u32,
    timeout: Duration,
    max_history_bytes: usize,
    require_approval: Vec<String>,
}

impl Settings {
    pub fn read(variables: &Variables) -> Self {
        Self {
            max_model_calls: variables.count(budget::MAX_CALLS_SETTING, 100) as u32,
            timeout: variables.duration(budget::TIMEOUT_SETTING, Duration::from_secs(30 * 60)),
            max_history_bytes: variables.bytes("HANDOFF_MAX_HISTORY_BYTES", 64 << 10) as usize,
            require_approval: variables.list("HANDOFF_REQUIRE_APPROVAL"),
        }
    }
}

pub struct Executor {
    pub settings: Settings,
    pub services: Arc<Services>,
    pub delegator: Arc<dyn Delegator>,
}

/// Who goes first.
enum Lead {
    Team(Arc<Team>),
    /// With its instruction and tools.
    Coordinator(String, Vec<Arc<ToolSpec>>),
}

/// Why a run has no output.
pub enum Stop {
    Failed(Failure),
    /// The run itself is sound, and can be resumed.
    Store(store::Error),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Executor {
    /// Dropping the future stops every model call and tool.
    pub async fn execute(
        &self,
        head: &RunHead,
        request: Request,
        journal: Arc<Journal>,
        activity: Arc<Activity>,
    ) -> Result<Arc<str>, Stop> {
        if request.executor != EXECUTOR_VERSION {
            let reason =
                format!("the run needs executor {}, and this release has {EXECUTOR_VERSION}", request.executor);
            return Err(FailureCode::ResourceUnavailable.because(reason).into());
        }
        let schema = request.output_schema.as_deref().map(OutputSchema::parse).transpose();
        let schema =
            schema.map_err(|wrong| FailureCode::InvalidOutput.because(format!("the output schema {wrong}")))?;
        let (stage, lead) = self.set_stage(head, request, journal, activity).boxed().await.map_err(Stop::Store)?;
        let output = match lead {
            Lead::Team(team) => run_team(&stage, &team, schema.as_ref()).await?,
            Lead::Coordinator(instruction, tools) => {
                match self.coordinate(&stage, instruction, tools, schema.as_ref()).boxed().await? {
                    Finished { handoff: Some(team), .. } => run_team(&stage, &team, schema.as_ref()).await?,
                    Finished { output, .. } => output,
                }
            }
        };
        if output.is_empty() {
            return Err(FailureCode::EmptyOutput.because("the node that was to answer said nothing").into());
        }
        match schema.as_ref().map(|schema| (schema, schema.check(&output))) {
            None => Ok(output),
            Some((_, Ok(json))) => Ok(json.into()),
            Some((schema, Err(_))) => Ok(reformat(&stage, &output, schema).boxed().await?),
        }
    }

    async fn set_stage(
        &self,
        head: &RunHead,
        request: Request,
        journal: Arc<Journal>,
        activity: Arc<Activity>,
    ) -> store::Result<(Stage, Lead)> {
        let max_bytes = self.settings.max_history_bytes;
        let work = activity.continue_work();
        let (tenant, session_id) = (head.tenant.clone(), head.session_id.as_str().into());
        let scope = Scope { tenant, session_id, session: head.session, durable: Durable::WithJournal };
        let lead = async {
            match request.team {
                Some(team) => Ok(Lead::Team(team)),
                None => {
                    self.delegator.brief(&scope).await.map(|(instruction, tools)| Lead::Coordinator(instruction, tools))
                }
            }
        };
        // With all reading done before the first event, that event shares the first node's commit.
        let (lead, context) = tokio::try_join!(lead, self.services.store.run_context(head, max_bytes))?;
        drop(work);
        if journal.begin(head) {
            for (artifact, _) in context.files.iter().filter(|(_, attached)| *attached) {
                journal.record(None, Fact::Artifact(Box::new(artifact.clone())));
            }
        }
        let files = context.files.into_iter().map(|(artifact, attached)| (artifact.name, attached));
        let stage = Stage {
            services: self.services.clone(),
            scope,
            run_id: head.run_id.as_str().into(),
            journal,
            activity,
            budget: request.budget,
            main_models: request.main_models,
            conversation: agent::conversation(request.history.unwrap_or(context.conversation), max_bytes),
            message: request.message.into(),
            files: Arc::new(Mutex::new(files.collect())),
            client_tools: request.client_tools,
            require_approval: request
                .require_approval
                .into_iter()
                .chain(self.settings.require_approval.clone())
                .collect(),
        };
        Ok((stage, lead))
    }

    async fn coordinate(
        &self,
        stage: &Stage,
        instruction: String,
        tools: Vec<Arc<ToolSpec>>,
        schema: Option<&OutputSchema>,
    ) -> Result<Finished, Stop> {
        let place = Arc::new(Place { agent: String::new(), node: "coordinator".to_owned(), execution: "0".to_owned() });
        let equipment = on_main_model(stage, instruction)?;
        let delegator = Some((self.delegator.as_ref(), tools.as_slice()));
        Ok(run_alone(stage, Assignment { schema, delegator, ..Assignment::new(&place, &equipment) }).await?)
    }
}

async fn run_team(stage: &Stage, team: &Team, schema: Option<&OutputSchema>) -> Result<Arc<str>, Stop> {
    let (agent, node) = (team.blueprint.name.clone(), team.node(0).id.clone());
    let handed_off = stage.journal.past().handed_off;
    if !handed_off {
        let place = Arc::new(Place { agent: agent.clone(), node: String::new(), execution: String::new() });
        stage.journal.record(Some(&place), Fact::Handoff(Box::new(team.blueprint.clone())));
    }
    let equipment = equip(stage, team).boxed().await?;
    let cast = Cast { stage, team, equipment, schema };
    let root = Arc::new(Place { agent, node, execution: "1".to_owned() });
    Ok(cast.run(0, root, 0, Brief { answer: true, ..Brief::default() }).await?.output)
}

/// Equips every node before any starts, so that nothing is paid for if one cannot run.
async fn equip(stage: &Stage, team: &Team) -> Result<Vec<Option<Equipment>>, Stop> {
    let _work = stage.activity.continue_work();
    let outfitter = Outfitter {
        services: &stage.services,
        tenant: &stage.scope.tenant,
        blueprint: &team.blueprint,
        main_models: &stage.main_models,
        client_tools: stage.client_tools.len(),
    };
    let unbound = Binding::default();
    let mut all = Vec::with_capacity(team.plan.nodes.len());
    for planned in &team.plan.nodes {
        let node = &team.blueprint.nodes[planned.declared];
        all.push(match &node.kind {
            NodeKind::Llm(llm) => {
                let binding = team.bindings.get(&planned.declared).unwrap_or(&unbound);
                let equipped = outfitter.equip(planned.declared, llm, binding).await;
                Some(equipped.map_err(|fault| match fault {
                    Unbindable::Because(problems) => Stop::Failed(unavailable(&node.id, problems)),
                    Unbindable::Store(error) => Stop::Store(error),
                })?)
            }
            _ => None,
        });
    }
    Ok(all)
}

/// No single node wrote a composite output, so one more is asked to put it in the schema's shape.
async fn reformat(stage: &Stage, output: &str, schema: &OutputSchema) -> Result<Arc<str>, Failure> {
    let place = Arc::new(Place { agent: String::new(), node: "formatter".to_owned(), execution: "2".to_owned() });
    let equipment = on_main_model(stage, "Restate the team's output as JSON. Add nothing of your own.".to_owned())?;
    let notes = vec![format!("[Output of the team]\n{output}").into()];
    let finished =
        run_alone(stage, Assignment { notes, schema: Some(schema), ..Assignment::new(&place, &equipment) }).await?;
    if finished.output.is_empty() {
        return Err(FailureCode::InvalidOutput.because("formatter: the model gave no JSON"));
    }
    Ok(finished.output)
}

/// Runs a node that no blueprint has.
async fn run_alone(stage: &Stage, assignment: Assignment<'_>) -> Result<Finished, Failure> {
    execution(&stage.journal, assignment.place, 0, true, assignment.run(stage).boxed(), |finished| &finished.output)
        .await
}

fn on_main_model(stage: &Stage, instruction: String) -> Result<Equipment, Failure> {
    let model = stage.services.models.select(&Choice::default(), &stage.main_models);
    Ok(Equipment::bare(instruction, model.map_err(|problems| unavailable("the main model", problems))?))
}

fn unavailable(subject: &str, problems: Vec<Problem>) -> Failure {
    FailureCode::ResourceUnavailable.because(format!("{subject}: {}", Refusal::malformed(problems)))
}
