//! Children in order, round after round.

use std::sync::Arc;

use super::node::{Brief, Container, Done};
use crate::base::Failure;

pub async fn run(
    container: &Container<'_>,
    children: &[usize],
    max_iterations: u32,
    output_child: usize,
    brief: Brief,
) -> Result<Done, Failure> {
    let mut notes = brief.notes;
    let mut output = Arc::<str>::default();
    'rounds: for round in 0..max_iterations {
        for &child in children {
            let gives_output = child == output_child;
            let brief = Brief {
                notes,
                answer: brief.answer && gives_output,
                in_loop: true,
                owes_output: gives_output && output.is_empty(),
                routes: None,
            };
            let done = container.run_child(child, round, brief).await?;
            notes = done.notes;
            if gives_output && !done.output.is_empty() {
                output = done.output;
            }
            if done.exit_loop {
                break 'rounds;
            }
        }
    }
    Ok(Done { output, notes, ..Done::default() })
}
