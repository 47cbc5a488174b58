//! Children in order, round after round.

use std::sync::Arc;

use super::node::{Container, NodeInput, NodeOutput};
use crate::base::Failure;

pub async fn run(
    container: &Container<'_>,
    children: &[usize],
    max_iterations: u32,
    output_child: usize,
    input: NodeInput,
) -> Result<NodeOutput, Failure> {
    let mut notes = input.notes;
    let mut output = Arc::<str>::default();
    'rounds: for round in 0..max_iterations {
        for &child in children {
            let gives_output = child == output_child;
            let input = NodeInput {
                notes,
                is_final: input.is_final && gives_output,
                in_loop: true,
                owes_output: gives_output && output.is_empty(),
                routes: None,
            };
            let done = container.run_child(child, round, input).await?;
            notes = done.notes;
            if gives_output && !done.output.is_empty() {
                output = done.output;
            }
            if done.exit_loop {
                break 'rounds;
            }
        }
    }
    Ok(NodeOutput { output, notes, ..NodeOutput::default() })
}
