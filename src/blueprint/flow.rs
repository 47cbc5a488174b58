//! Checks one workflow's edges and compiles them.

use std::collections::{HashMap, HashSet};

use super::{Condition, DEFAULT_ROUTE, Edge, Flow, FlowEdge, NodeKind, START, compile::Tree, report::quote};

pub fn compile<'a>(
    tree: &mut Tree<'a>,
    node: usize,
    edges: &'a [Edge],
    max_concurrency: Option<u32>,
    max_iterations: u32,
) -> Flow {
    let field = tree.path(node, "edges");
    let mut graph = Graph { tree, node, field, members: Vec::new(), positions: HashMap::new(), pairs: HashMap::new() };
    let links: Vec<_> = edges.iter().enumerate().filter_map(|(index, edge)| graph.link(index, edge)).collect();
    let mut exits = vec![Vec::new(); graph.members.len()];
    for link in &links {
        if let Some(from) = link.edge.from {
            exits[from].push(link);
        }
    }

    graph.check_routes(&exits);
    graph.check_cycles(&exits);
    // With an edge missing, what seems unreachable or endless may not be.
    if edges.iter().all(|edge| edge.from != START) {
        graph.tree.problems.add(&graph.field, "no edge leaves START; add one from START to the first node");
    } else if graph.positions.values().all(Option::is_some) {
        graph.check_reach(&links, &exits);
        graph.warn_of_forced_defaults(&exits);
    }

    let chooses: Vec<_> = exits.iter().map(|exits| has_choice(exits)).collect();
    let settle = |Link { edge, .. }: Link| match edge.from {
        Some(from) if !chooses[from] => FlowEdge { when: Condition::Always, ..edge },
        _ => edge,
    };
    Flow { members: graph.members, edges: links.into_iter().map(settle).collect(), max_concurrency, max_iterations }
}

/// An edge whose ends are members, and its index among the declared edges.
struct Link {
    index: usize,
    edge: FlowEdge,
}

struct Graph<'t, 'a> {
    tree: &'t mut Tree<'a>,
    node: usize,
    field: String,
    members: Vec<usize>,
    /// `None` for an id that cannot be a member, which is reported once.
    positions: HashMap<&'a str, Option<usize>>,
    /// The first edge between each two ends.
    pairs: HashMap<(Option<usize>, usize), usize>,
}

impl<'a> Graph<'_, 'a> {
    fn link(&mut self, index: usize, edge: &'a Edge) -> Option<Link> {
        let field = format!("{}[{index}]", self.field);
        let from = (edge.from != START).then(|| self.member(&edge.from, &format!("{field}.from")));
        let to = self.member(&edge.to, &format!("{field}.to"));
        let when = self.condition(edge, &format!("{field}.route"));
        let (from, to) = (from.map_or(Some(None), |member| member.map(Some))?, to?);

        let first = *self.pairs.entry((from, to)).or_insert(index);
        if first != index {
            let (from, to) = (quote(&edge.from), quote(&edge.to));
            let advice = "keep one edge, with a list of routes if it needs several";
            self.tree.problems.add(field, format_args!("edges[{first}] already leads from {from} to {to}; {advice}"));
            return None;
        }
        Some(Link { index, edge: FlowEdge { from, to, when } })
    }

    fn member(&mut self, id: &'a str, field: &str) -> Option<usize> {
        if id == START {
            self.tree.problems.add(field, "no edge can lead to START; to go round again, lead back to the first node");
            return None;
        }
        *self.positions.entry(id).or_insert_with(|| {
            if id == "END" && !self.tree.indices.contains_key(id) {
                let advice =
                    "a workflow ends at nodes that no edge leaves, so remove this edge or lead it to a final node";
                self.tree.problems.add(field, format_args!("there is no END: {advice}"));
                return None;
            }
            self.members.push(self.tree.adopt(self.node, id, field)?);
            Some(self.members.len() - 1)
        })
    }

    fn condition(&mut self, edge: &Edge, field: &str) -> Condition {
        let mut seen = HashSet::new();
        let routes: Vec<_> = edge.routes.iter().filter(|route| seen.insert(route.as_str())).cloned().collect();
        if edge.from == START && !routes.is_empty() {
            let advice = "remove it, or start with an llm node that chooses";
            self.tree.problems.add(field, format_args!("an edge from START cannot have a route; {advice}"));
        } else if routes.len() > 1 && seen.contains(DEFAULT_ROUTE) {
            let advice = "alone, it already stands for every route that no other edge has";
            self.tree.problems.add(field, format_args!("{DEFAULT_ROUTE} cannot be listed with other routes; {advice}"));
        }
        match routes.as_slice() {
            [] => Condition::Always,
            [only] if only == DEFAULT_ROUTE => Condition::Default,
            _ => Condition::Routes(routes),
        }
    }

    fn check_routes(&mut self, exits: &[Vec<&Link>]) {
        for (member, exits) in exits.iter().enumerate() {
            let id = quote(self.id(member));
            for extra in exits.iter().filter(|link| link.edge.when == Condition::Default).skip(1) {
                let message = format_args!("{id} already has a {DEFAULT_ROUTE} edge; give this one a named route");
                self.tree.problems.add(format_args!("{}[{}].route", self.field, extra.index), message);
            }
            let routed = exits.iter().find(|link| matches!(link.edge.when, Condition::Routes(_)));
            if let Some(link) = routed.filter(|_| !self.can_route(member)) {
                let rule =
                    "only an llm node can, or a sequential node that ends in one; add an llm node after it to choose";
                let message = format_args!("{id} cannot choose a route: {rule}");
                self.tree.problems.add(format_args!("{}[{}].route", self.field, link.index), message);
            }
        }
    }

    /// A chain of last children that is broken or endless is reported by the check of the tree.
    fn can_route(&self, member: usize) -> bool {
        let nodes = self.tree.nodes;
        let last_child = |kind: &&'a NodeKind| match kind {
            NodeKind::Sequential { children } => Some(&nodes[*self.tree.indices.get(children.last()?.as_str())?].kind),
            _ => None,
        };
        let chain = std::iter::successors(Some(&nodes[self.members[member]].kind), last_child);
        chain
            .take(self.tree.limits.max_depth + 1)
            .all(|kind| matches!(kind, NodeKind::Llm(_) | NodeKind::Sequential { .. }))
    }

    /// Walks the edges without a route, depth first, and reports each one that leads back onto the path.
    fn check_cycles(&mut self, exits: &[Vec<&Link>]) {
        let mut unwalked: Vec<_> = exits.iter().map(|exits| exits.iter()).collect();
        let mut on_path = vec![false; exits.len()];
        for start in 0..exits.len() {
            let mut path = vec![start];
            while let Some(&member) = path.last() {
                on_path[member] = true;
                let Some(link) = unwalked[member].find(|link| link.edge.when == Condition::Always) else {
                    on_path[member] = false;
                    path.pop();
                    continue;
                };
                if on_path[link.edge.to] {
                    let (from, to) = (quote(self.id(member)), quote(self.id(link.edge.to)));
                    let advice = "give this edge a route, and add a routed edge that leaves the cycle";
                    let message =
                        format_args!("going from {from} back to {to} closes a cycle that never ends; {advice}");
                    self.tree.problems.add(format_args!("{}[{}]", self.field, link.index), message);
                } else {
                    path.push(link.edge.to);
                }
            }
        }
    }

    fn check_reach(&mut self, links: &[Link], exits: &[Vec<&Link>]) {
        let mut reached = vec![false; exits.len()];
        let mut pending: Vec<_> = links.iter().filter(|link| link.edge.from.is_none()).collect();
        while let Some(link) = pending.pop() {
            if !std::mem::replace(&mut reached[link.edge.to], true) {
                pending.extend(&exits[link.edge.to]);
            }
        }
        for member in (0..exits.len()).filter(|member| !reached[*member]) {
            let id = quote(self.id(member));
            let message = format_args!("no path leads from START to {id}, so it would never run; add an edge to it");
            self.tree.problems.add(&self.field, message);
        }
    }

    fn warn_of_forced_defaults(&mut self, exits: &[Vec<&Link>]) {
        let has_end = exits.iter().any(Vec::is_empty);
        let forced =
            |exits: &[&Link]| !has_choice(exits) && exits.iter().any(|link| link.edge.when == Condition::Default);
        // A workflow with no end is a flaw, which says more.
        for member in (0..exits.len()).filter(|member| has_end && forced(&exits[*member])) {
            let id = quote(self.id(member));
            let message =
                format_args!("{id} has no named route to choose, so its {DEFAULT_ROUTE} edge is always taken");
            self.tree.warnings.add(&self.field, message);
        }
    }

    fn id(&self, member: usize) -> &'a str {
        &self.tree.nodes[self.members[member]].id
    }
}

fn has_choice(exits: &[&Link]) -> bool {
    exits.iter().any(|link| matches!(link.edge.when, Condition::Routes(_)))
}
