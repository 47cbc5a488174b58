//! Seeded random teams: every one that is accepted ends, and the same way in whatever order its nodes finish.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use fastrand::Rng;
use futures::future::join_all;
use serde_json::json;

use super::*;

struct Designer {
    random: Rng,
    nodes: Vec<Node>,
}

impl Designer {
    fn node(&mut self, depth: u32) -> String {
        let (position, id) = (self.nodes.len(), format!("n{}", self.nodes.len()));
        self.nodes.push(leaf(&id));
        if depth == 0 || (position > 0 && self.random.u8(..3) > 0) {
            return id;
        }
        let children: Vec<_> = (0..self.random.usize(1..5)).map(|_| self.node(depth - 1)).collect();
        let limit = self.random.bool().then(|| self.random.u32(1..3));
        self.nodes[position] = match self.random.u8(..5) {
            0 => sequential(&id, children),
            1 => parallel(&id, children).with_parallel(|node| {
                node.max_concurrency = limit;
                node.set_on_failure(OnFailure::Continue);
            }),
            2 => looped(&id, children, 2),
            _ => workflow(&id, self.edges(&children))
                .with_workflow(|node| (node.max_concurrency, node.max_iterations) = (limit, Some(4))),
        };
        id
    }

    fn edges(&mut self, members: &[String]) -> Vec<Edge> {
        let count = members.len();
        let mut pairs: BTreeSet<_> = (0..count).map(|to| (self.random.usize(..=to).checked_sub(1), to)).collect();
        pairs.extend((0..count).map(|_| (Some(self.random.usize(..count)), self.random.usize(..count))));
        let can_route =
            |id: &str| self.nodes.iter().any(|node| node.id == id && matches!(node.kind, Some(node::Kind::Llm(_))));
        let mut edges = Vec::new();
        for (from, to) in pairs {
            match from {
                None => edges.push(edge("START", &members[to])),
                Some(from) if can_route(&members[from]) && (to + from) % 2 == 1 => {
                    edges.push(routed(&members[from], &members[to], [format!("to_{to}")]));
                }
                Some(from) if from < to => edges.push(edge(&members[from], &members[to])),
                Some(_) => {}
            }
        }
        edges
    }
}

/// It follows from the prompt alone, so any difference in what a node is shown changes all that comes after.
fn reply(request: &Request) -> Reply {
    let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one((request.system(), request.user_text()));
    let (mut random, tools) = (Rng::with_seed(digest), request.tool_names());
    let text = Reply::text(format!("{digest:x}"));
    if random.u8(..40) == 0 {
        Reply::error(400, "refused")
    } else if tools.contains(&"exit_loop") && random.u8(..6) == 0 {
        text.and_call("exit_loop", json!({}))
    } else if tools.contains(&"choose_route") {
        let routes = request.tool("choose_route")["parameters"]["properties"]["route"]["enum"].as_array().unwrap();
        text.and_call("choose_route", json!({"route": random.choice(routes)}))
    } else {
        text
    }
}

#[tokio::test]
async fn random_teams_end_the_same_way_in_any_finishing_order() {
    let model = Model::start_async(async |request| {
        tokio::time::sleep(Duration::from_millis(Rng::with_seed(request.index as u64).u64(..12))).await;
        reply(&request)
    })
    .await;
    let server = Server::setup().model(&model).env("MODEL_AGENT_MAX_LLM_CALLS", "5000").start().await;
    let (mut completed, mut orders_differed) = (0, 0);
    for seed in 0..60 {
        let mut designer = Designer { random: Rng::with_seed(seed), nodes: Vec::new() };
        designer.node(3);
        let team = team(designer.nodes);
        let runs = join_all((0..3).map(|_| server.run(start(team.clone(), "go")))).await;
        let order =
            |events: &Events| events.finished_nodes().iter().map(|(node, _)| node.to_string()).collect::<Vec<_>>();
        for events in &runs {
            assert_eq!(events.state(), runs[0].state(), "seed {seed}");
            assert_eq!(events.finished().output, runs[0].finished().output, "seed {seed}");
            let ended = events.finished_nodes().into_iter().filter(|(_, end)| end.state() != NodeState::Skipped);
            assert_eq!(ended.count(), events.started_nodes().len(), "seed {seed}");
        }
        completed += usize::from(runs[0].state() == RunState::Completed);
        orders_differed += usize::from(order(&runs[0]) != order(&runs[1]));
    }
    assert!(
        completed >= 25 && orders_differed >= 3,
        "{completed} completed; {orders_differed} finished in another order"
    );
}
