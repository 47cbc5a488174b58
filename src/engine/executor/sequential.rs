//! Children in order. The last one gives the output and the route.

use super::node::{Brief, Container, Done};
use crate::base::Failure;

pub async fn run(container: &Container<'_>, children: &[usize], mut brief: Brief) -> Result<Done, Failure> {
    let Some((&last, earlier)) = children.split_last() else { return Ok(Done::default()) };
    for &child in earlier {
        let notes = std::mem::take(&mut brief.notes);
        let done = container.run_child(child, 0, brief.aside(notes)).await?;
        if done.exit_loop {
            return Ok(Done { notes: done.notes, exit_loop: true, ..Done::default() });
        }
        brief.notes = done.notes;
    }
    container.run_child(last, 0, brief).await
}
