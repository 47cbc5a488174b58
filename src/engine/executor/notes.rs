//! What led to a node: the latest output of each earlier node.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

/// By index in the plan, so their order never depends on which node finished first.
#[derive(Clone, Default)]
pub struct Notes(BTreeMap<usize, Note>);

#[derive(Clone)]
struct Note {
    /// Two starts of one node never overlap, so this orders its notes the same way in every replay.
    written: u64,
    /// `None` withdraws an earlier failure.
    text: Option<Arc<str>>,
    is_failure: bool,
}

impl Notes {
    pub fn add_output(&mut self, index: usize, node: &str, output: &str) {
        self.write(index, Some(format!("[Output of {node}]\n{output}").into()), false);
    }

    pub fn add_failure(&mut self, index: usize, node: &str, message: &str) {
        self.write(index, Some(format!("[{node} failed]\n{message}").into()), true);
    }

    /// The node has now completed, so its failure in an earlier round is no longer news.
    pub fn withdraw_failure(&mut self, index: usize) {
        if self.0.get(&index).is_some_and(|note| note.is_failure) {
            self.write(index, None, false);
        }
    }

    fn write(&mut self, index: usize, text: Option<Arc<str>>, is_failure: bool) {
        static CLOCK: AtomicU64 = AtomicU64::new(0);
        self.0.insert(index, Note { written: CLOCK.fetch_add(1, Ordering::Relaxed), text, is_failure });
    }

    pub fn merge(&mut self, other: &Self) {
        for (index, note) in &other.0 {
            if self.0.get(index).is_none_or(|own| own.written < note.written) {
                self.0.insert(*index, note.clone());
            }
        }
    }

    pub fn texts(&self) -> Vec<Arc<str>> {
        self.0.values().filter_map(|note| note.text.clone()).collect()
    }
}

/// Several nodes' outputs as one. It is empty if they all are, since labels alone are no answer.
pub fn labelled<'a>(outputs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Arc<str> {
    let outputs: Vec<_> = outputs.into_iter().collect();
    if outputs.iter().all(|(_, output)| output.is_empty()) {
        return Arc::default();
    }
    outputs.iter().map(|(node, output)| format!("## {node}\n\n{output}")).collect::<Vec<_>>().join("\n\n").into()
}
