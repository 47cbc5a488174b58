//! Runs a workflow's members as the schedule allows.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, stream::FuturesUnordered};

use super::{
    node::{Container, NodeInput, NodeOutput},
    notes::labelled,
    schedule::Schedule,
};
use crate::{
    base::{Failure, FailureCode},
    blueprint::{Condition, Flow},
    engine::agent::{Reader, Round, Routes},
};

pub async fn run(container: &Container<'_>, flow: &Flow, input: NodeInput) -> Result<NodeOutput, Failure> {
    let mut schedule = Schedule::new(flow);
    let mut inputs = vec![input.notes.clone(); flow.members.len()];
    let mut all = NodeOutput { notes: input.notes.clone(), ..NodeOutput::default() };
    let has_one_end = (0..flow.members.len()).filter(|member| schedule.is_end(*member)).count() == 1;
    let mut ends = BTreeMap::new();
    let mut running = FuturesUnordered::new();
    let mut replaying = 0;
    let limit = flow.max_concurrency.map_or(usize::MAX, |limit| limit as usize);
    loop {
        // Members that an earlier holder of the run started go first. Under `max_concurrency`, a replay would otherwise
        // give their slots to other members.
        let mut ready: Vec<_> = (schedule.ready().into_iter())
            .map(|member| (member, container.child_ended_before(flow.members[member], schedule.starts(member))))
            .collect();
        ready.sort_by_key(|(_, ended_before)| ended_before.is_none());
        for (member, ended_before) in ready {
            if ended_before.is_none() && (replaying > 0 || running.len() >= limit) {
                break;
            }
            let (index, iteration) = (flow.members[member], schedule.starts(member));
            if iteration >= flow.max_iterations {
                return Err(FailureCode::IterationLimit.because(format!(
                    "{}: {} would start more than {iteration} times (max_iterations)",
                    container.id(),
                    container.child_id(index)
                )));
            }
            schedule.start(member);
            let gives_output = schedule.is_end(member) && ends.is_empty() && schedule.no_other_end_can_run(member);
            let reader = match schedule.is_end(member) {
                true if has_one_end => input.reader,
                true => input.reader.of_a_part(),
                false => Reader::LaterSteps,
            };
            let own_round = Round { number: iteration + 1, most: flow.max_iterations };
            let input = NodeInput {
                is_final: input.is_final && gives_output,
                reader,
                round: if schedule.is_in_cycle(member) { Some(own_round) } else { input.round },
                routes: routes(container, flow, member),
                ..input.aside(inputs[member].clone())
            };
            let replayed = usize::from(ended_before == Some(true));
            replaying += replayed;
            running.push(async move { (member, replayed, container.run_child(index, iteration, input).await) });
        }

        let Some((member, replayed, result)) = running.next().await else { break };
        let done = result?;
        replaying -= replayed;
        all.notes.merge(&done.notes);
        inputs[member].merge(&done.notes);
        if done.exit_loop {
            // It stays unfinished in the schedule, so nothing that it leads to starts.
            all.exit_loop = true;
        } else {
            for next in schedule.finish(member, &done.routes) {
                inputs[next].merge(&done.notes);
            }
        }
        if schedule.is_end(member) {
            ends.insert(member, done.output);
        }
    }
    all.output = match ends.first_key_value() {
        Some((_, only)) if ends.len() == 1 => only.clone(),
        _ => labelled(ends.iter().map(|(member, output)| (container.child_id(flow.members[*member]), output.as_ref()))),
    };
    Ok(all)
}

fn routes(container: &Container<'_>, flow: &Flow, member: usize) -> Option<Arc<Routes>> {
    let mut routes = Routes::default();
    for edge in flow.edges.iter().filter(|edge| edge.from == Some(member)) {
        let target = container.child(flow.members[edge.to]);
        match &edge.when {
            Condition::Always => {}
            Condition::Default => routes.add_edge(&[], target),
            Condition::Routes(names) => routes.add_edge(names, target),
        }
    }
    (!routes.is_empty()).then(|| Arc::new(routes))
}
