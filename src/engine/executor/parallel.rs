//! Children at once, none seeing a sibling.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, stream};

use super::{
    node::{Container, NodeInput, NodeOutput, halts_run},
    notes::labelled,
};
use crate::{base::Failure, blueprint::OnFailure};

pub async fn run(
    container: &Container<'_>,
    children: &[usize],
    on_failure: OnFailure,
    max_concurrency: Option<u32>,
    input: NodeInput,
) -> Result<NodeOutput, Failure> {
    let start = |position: usize| {
        let input = NodeInput { reader: input.reader.of_a_part(), ..input.aside(input.notes.clone()) };
        async move { (position, container.run_child(children[position], 0, input).await) }
    };
    let limit = max_concurrency.map_or(children.len(), |limit| limit as usize).max(1);
    let mut running = stream::iter(0..children.len()).map(start).buffer_unordered(limit);
    let mut results = BTreeMap::new();
    while let Some((position, result)) = running.next().await {
        match result {
            Err(failure) if on_failure == OnFailure::Fail || halts_run(&failure) => return Err(failure),
            result => drop(results.insert(position, result)),
        }
    }

    let mut all = NodeOutput { notes: input.notes.clone(), ..NodeOutput::default() };
    let mut outputs: Vec<(&str, Arc<str>)> = Vec::new();
    let (mut first_failure, mut has_output) = (None, false);
    for (position, result) in results {
        let (index, id) = (children[position], container.child_id(children[position]));
        match result {
            Ok(done) => {
                all.notes.merge(&done.notes);
                all.exit_loop |= done.exit_loop;
                has_output |= !done.output.is_empty();
                outputs.push((id, done.output));
            }
            Err(failure) => {
                all.notes.add_failure(index, id, &failure.message);
                outputs.push((id, format!("Failed: {}", failure.message).into()));
                first_failure.get_or_insert(failure);
            }
        }
    }
    // Errors with nothing beside them must not look like an answer.
    match first_failure {
        Some(failure) if !has_output && !all.exit_loop => Err(failure),
        _ if !has_output => Ok(all),
        _ => Ok(NodeOutput { output: labelled(outputs.iter().map(|(id, output)| (*id, output.as_ref()))), ..all }),
    }
}
