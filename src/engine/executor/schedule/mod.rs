//! Decides when a workflow's members start. It is pure, and its result never depends on finishing order.
//!
//! A member starts once nothing that is running or due can still reach it. Cycles would make members wait for each
//! other, so a back edge leads to its target's *gate*: a vertex of its own that waits in the same way, and then makes
//! the target due. From inside a cycle, paths stop at that cycle's gate. So a round ends before the next begins, and
//! what follows a cycle waits for its last round.

use crate::blueprint::{Condition, Flow};

/// Vertex `m` is member `m`, and vertex `members + m` is its gate.
pub struct Schedule<'a> {
    members: usize,
    /// For each member, its edges as target vertex and condition.
    outgoing: Vec<Vec<(usize, &'a Condition)>>,
    /// For each vertex, which vertices can reach it.
    reached_by: Vec<Vec<bool>>,
    /// For each member.
    in_cycle: Vec<bool>,
    due: Vec<bool>,
    running: Vec<bool>,
    starts: Vec<u32>,
}

impl<'a> Schedule<'a> {
    pub fn new(flow: &'a Flow) -> Self {
        let members = flow.members.len();
        let mut outgoing = vec![Vec::new(); members];
        let mut first = Vec::new();
        for edge in &flow.edges {
            match edge.from {
                Some(from) => outgoing[from].push((edge.to, &edge.when)),
                None => first.push(edge.to),
            }
        }
        let mut walk = Walk { outgoing, entered: vec![None; members], left: vec![None; members], clock: 0 };
        let mut due = vec![false; 2 * members];
        for member in first {
            due[member] = true;
            walk.visit(member);
        }
        let (reached_by, in_cycle) = walk.reachability();
        Self {
            members,
            outgoing: walk.outgoing,
            reached_by,
            in_cycle,
            due,
            running: vec![false; 2 * members],
            starts: vec![0; members],
        }
    }

    /// The members that may start now, in declared order.
    pub fn ready(&mut self) -> Vec<usize> {
        loop {
            let active: Vec<_> = self.active().collect();
            let is_free =
                |vertex: usize| active.iter().all(|&other| other == vertex || !self.reached_by[vertex][other]);
            let free: Vec<_> = active.iter().copied().filter(|&vertex| self.due[vertex] && is_free(vertex)).collect();
            match free.last() {
                Some(&gate) if gate >= self.members => (self.due[gate], self.due[gate - self.members]) = (false, true),
                _ => return free,
            }
        }
    }

    /// How often a member has started.
    pub fn starts(&self, member: usize) -> u32 {
        self.starts[member]
    }

    pub fn start(&mut self, member: usize) {
        (self.due[member], self.running[member]) = (false, true);
        self.starts[member] += 1;
    }

    /// Takes a member's edges, and gives the members that they lead to.
    pub fn finish(&mut self, member: usize, routes: &[String]) -> Vec<usize> {
        self.running[member] = false;
        let is_chosen = |when: &Condition| matches!(when, Condition::Routes(names) if names.iter().any(|name| routes.contains(name)));
        let edges = &self.outgoing[member];
        let any_chosen = edges.iter().any(|(_, when)| is_chosen(when));
        let mut targets = Vec::new();
        for &(vertex, when) in edges {
            if *when == Condition::Always || is_chosen(when) || (*when == Condition::Default && !any_chosen) {
                self.due[vertex] = true;
                targets.push(vertex % self.members);
            }
        }
        targets
    }

    pub fn is_in_cycle(&self, member: usize) -> bool {
        self.in_cycle[member]
    }

    pub fn is_end(&self, member: usize) -> bool {
        self.outgoing[member].is_empty()
    }

    pub fn no_other_end_can_run(&self, member: usize) -> bool {
        let active: Vec<_> = self.active().collect();
        (0..self.members)
            .filter(|&end| end != member && self.is_end(end))
            .all(|end| active.iter().all(|&vertex| !self.reached_by[end][vertex]))
    }

    fn active(&self) -> impl Iterator<Item = usize> {
        (0..2 * self.members).filter(|&vertex| self.due[vertex] || self.running[vertex])
    }
}

/// The depth-first walk from `START`, which points each back edge at its target's gate.
struct Walk<'a> {
    outgoing: Vec<Vec<(usize, &'a Condition)>>,
    entered: Vec<Option<usize>>,
    left: Vec<Option<usize>>,
    clock: usize,
}

impl Walk<'_> {
    fn visit(&mut self, root: usize) {
        let members = self.outgoing.len();
        let mut path = Vec::new();
        self.enter(root, &mut path);
        while let Some((member, edge)) = path.pop() {
            let Some((target, _)) = self.outgoing[member].get_mut(edge) else {
                self.left[member] = Some(self.clock);
                continue;
            };
            path.push((member, edge + 1));
            if self.entered[*target].is_some() && self.left[*target].is_none() {
                *target += members;
            } else {
                let target = *target;
                self.enter(target, &mut path);
            }
        }
    }

    fn enter(&mut self, member: usize, path: &mut Vec<(usize, usize)>) {
        if self.entered[member].is_none() {
            self.clock += 1;
            self.entered[member] = Some(self.clock);
            path.push((member, 0));
        }
    }

    /// For each vertex, which vertices can reach it; and for each member, whether it is in a cycle.
    fn reachability(&self) -> (Vec<Vec<bool>>, Vec<bool>) {
        let members = self.outgoing.len();
        let mut incoming = vec![Vec::new(); 2 * members];
        for (member, edges) in self.outgoing.iter().enumerate() {
            edges.iter().for_each(|&(vertex, _)| incoming[vertex].push(member));
            incoming[member].push(members + member);
        }
        // The cycle headed by a member is every vertex that can reach the member's gate, using only vertices that
        // the walk entered while it was inside that member.
        let is_below = |vertex: usize, head: usize| {
            (self.entered[head]..=self.left[head]).contains(&self.entered[vertex % members])
        };
        let cycles: Vec<_> =
            (0..members).map(|head| sources(&incoming, members + head, |vertex| is_below(vertex, head))).collect();
        let is_gate_around = |gate: usize, vertex: usize| gate >= members && cycles[gate - members][vertex];
        let reached_by =
            (0..2 * members).map(|vertex| sources(&incoming, vertex, |other| !is_gate_around(other, vertex)));
        (reached_by.collect(), (0..members).map(|member| cycles.iter().any(|cycle| cycle[member])).collect())
    }
}

/// Which vertices have a path to `target` through `allowed` ones. It counts as reaching itself.
fn sources(incoming: &[Vec<usize>], target: usize, allowed: impl Fn(usize) -> bool) -> Vec<bool> {
    let mut found = vec![false; incoming.len()];
    found[target] = true;
    let mut unvisited = vec![target];
    while let Some(vertex) = unvisited.pop() {
        for &source in &incoming[vertex] {
            if !found[source] && allowed(source) {
                found[source] = true;
                unvisited.push(source);
            }
        }
    }
    found
}

#[cfg(test)]
mod tests;
