//! What led to a node: the latest output of each earlier node.

use std::{collections::BTreeMap, sync::Arc};

use crate::engine::agent::{LlmOutput, Round, material::Tag};

/// By the node's index in the plan.
#[derive(Clone, Default)]
pub struct Notes(BTreeMap<usize, Note>);

#[derive(Clone)]
struct Note {
    /// One more than that of any note which its node had seen. So notes sort in the order in which they were made,
    /// and that order never depends on which of two unrelated nodes finished first.
    order: u64,
    /// `None` if the node has nothing to tell, which also withdraws what it told before.
    text: Option<Arc<str>>,
    is_trouble: bool,
    /// The skills that the node has loaded, which only it is shown.
    skills: Arc<[Arc<str>]>,
}

impl Notes {
    /// A node that said nothing and chose nothing leaves its earlier output in place.
    pub fn add_output(&mut self, index: usize, node: &str, round: Option<Round>, made: &LlmOutput) {
        let mut skills = self.skills(index).to_vec();
        for skill in &made.loaded_skills {
            if !skills.contains(skill) {
                skills.push(skill.clone());
            }
        }
        if !made.output.is_empty() || !made.routes.is_empty() {
            let mut tag = Tag::new("output").with("step", node);
            if let Some(round) = round {
                tag = tag.with("round", round.number);
            }
            if !made.routes.is_empty() {
                tag = tag.with("route", made.routes.join(", "));
            }
            self.write(index, Some(tag.around(&made.output)), false);
        } else if !skills.is_empty() && !self.0.contains_key(&index) {
            self.write(index, None, false);
        }
        if let Some(note) = self.0.get_mut(&index) {
            note.skills = skills.into();
        }
    }

    pub fn add_failure(&mut self, index: usize, node: &str, message: &str) {
        self.write(index, Some(Tag::new("failure").with("step", node).around(message)), true);
    }

    pub fn add_warning(&mut self, index: usize, node: &str, message: &str) {
        self.write(index, Some(Tag::new("warning").with("step", node).around(message)), true);
    }

    /// The node is starting again, so its failure or warning of an earlier round is no longer news.
    pub fn withdraw_trouble(&mut self, index: usize) {
        if self.0.get(&index).is_some_and(|note| note.is_trouble) {
            self.write(index, None, false);
        }
    }

    fn write(&mut self, index: usize, text: Option<String>, is_trouble: bool) {
        let order = self.0.values().map(|note| note.order + 1).max().unwrap_or_default();
        let skills = self.0.get(&index).map(|note| note.skills.clone()).unwrap_or_default();
        self.0.insert(index, Note { order, text: text.map(Arc::from), is_trouble, skills });
    }

    pub fn merge(&mut self, other: &Self) {
        for (index, note) in &other.0 {
            let is_newer = |own: &Note| (own.order, own.skills.len()) < (note.order, note.skills.len());
            if self.0.get(index).is_none_or(is_newer) {
                self.0.insert(*index, note.clone());
            }
        }
    }

    /// What the node at `index` is shown: the skills that it loaded in earlier rounds, and then every note.
    pub fn shown_to(&self, index: usize) -> Vec<Arc<str>> {
        let mut notes: Vec<_> = self.0.values().collect();
        notes.sort_by_key(|note| note.order);
        self.skills(index).iter().cloned().chain(notes.into_iter().filter_map(|note| note.text.clone())).collect()
    }

    fn skills(&self, index: usize) -> &[Arc<str>] {
        self.0.get(&index).map_or(&[], |note| &note.skills)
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
