//! Makes a team ready, and runs its root.

use std::sync::Arc;

use futures::FutureExt;

use super::{
    items::LIST_SCHEMA,
    node::{NodeInput, NodeOutput, PreparedTeam},
    preflight, remaining,
};
use crate::{
    base::{Failure, FailureCode, Problem, Refusal, step_aside},
    blueprint::{MapPlan, NodeKind, Over, Shape},
    engine::{
        agent::{NodePreparer, OutputSchema, PreparedNode, PreparedNodes, Reader, shown_task},
        context::{RunContext, Stop},
        format::{Binding, Execution, Team, llm_nodes},
    },
    resources::catalog::Unbindable,
};

/// A team with more LLM nodes than this may start so many at once that it is a heavy one.
const MAX_LIGHT_NODES: usize = 16;

/// `prepared` has the nodes that binding the team has just prepared.
/// `path` and `iteration` are those of the root's execution, and `schema` is for the node that answers the user.
pub async fn run(
    context: &RunContext,
    team: &Team,
    prepared: PreparedNodes,
    path: String,
    iteration: u32,
    schema: Option<&OutputSchema>,
    input: NodeInput,
) -> Result<NodeOutput, Stop> {
    let mut prepared = prepare(context, team, prepared, &path).boxed().await?;
    ask_for_lists(context, team, &mut prepared)?;
    for (reference, tool) in prepared.iter().flatten().flat_map(|node| &node.tool_refs) {
        context.require_approval.resolve(reference, tool);
    }
    if !context.journal.replay().executions.contains_key(&path) {
        preflight::check_team(context, team, &prepared);
    }
    let prepared_team = PreparedTeam {
        context,
        team,
        prepared,
        schema,
        task: shown_task(context, &team.blueprint.task),
        has_steps: input.reader == Reader::Lead
            || maps(team).next().is_some()
            || llm_nodes(&team.blueprint).count() > 1,
    };
    let root = Execution { agent: team.blueprint.name.clone(), node: team.node(0).id.clone(), path };
    Ok(prepared_team.run(0, Arc::new(root), iteration, input).await?)
}

/// Prepares every node before any starts, so that nothing is paid for if one cannot run. A node that will only replay
/// gets none of its resources, which may be down or gone by now.
async fn prepare(
    context: &RunContext,
    team: &Team,
    mut prepared: PreparedNodes,
    root_path: &str,
) -> Result<Vec<Option<PreparedNode>>, Stop> {
    let _work = context.activity.continue_work();
    if llm_nodes(&team.blueprint).count() > MAX_LIGHT_NODES {
        step_aside().await;
    }
    let preparer = NodePreparer {
        services: &context.services,
        tenant: &context.scope.tenant,
        blueprint: &team.blueprint,
        main_models: &context.main_models,
        client_tools: context.client_tools.len(),
    };
    let unbound = Binding::default();
    let mut nodes = Vec::with_capacity(team.plan.nodes.len());
    let has_work = remaining::nodes_with_work(&team.plan, root_path, context.journal.replay());
    for (planned, has_work) in team.plan.nodes.iter().zip(has_work) {
        let node = &team.blueprint.nodes[planned.declared];
        nodes.push(match &node.kind {
            NodeKind::Llm(llm) => {
                // In a guided run, a node's skills decide what its first reply is, so a replay needs them too.
                let binding = team
                    .bindings
                    .get(&planned.declared)
                    .filter(|_| has_work || context.is_guided())
                    .unwrap_or(&unbound);
                let ready = match prepared.remove(&planned.declared) {
                    Some(node) => preparer.recheck(llm, node),
                    None => preparer.prepare(planned.declared, llm, binding).await,
                };
                Some(ready.map_err(|fault| match fault {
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

/// A node that a map is over has to answer with a list, unless it has a schema of its own.
fn ask_for_lists(context: &RunContext, team: &Team, prepared: &mut [Option<PreparedNode>]) -> Result<(), Failure> {
    for map in maps(team) {
        if let Over::Output { node, .. } = map.over
            && let Some(PreparedNode { schema: schema @ None, .. }) = &mut prepared[node]
        {
            *schema = Some(OutputSchema::load(&context.services.schemas, LIST_SCHEMA)?);
        }
    }
    Ok(())
}

fn maps(team: &Team) -> impl Iterator<Item = &MapPlan> {
    team.plan.nodes.iter().filter_map(|node| match &node.shape {
        Shape::Map(map) => Some(map),
        _ => None,
    })
}

pub fn unavailable(subject: &str, problems: Vec<Problem>) -> Failure {
    FailureCode::ResourceUnavailable.because(format!("{subject}: {}", Refusal::malformed(problems)))
}
