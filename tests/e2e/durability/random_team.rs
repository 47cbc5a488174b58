//! Random teams, and a model whose every reply follows from its prompt alone.

use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;
use serde_json::json;

use super::{
    ledger::{CHARGE, Ledger, REFUND},
    named, with_ask,
};
use crate::support::{Reply, model::Request, proto::*, teams::*};

/// A run whose output depends on every node, route and answer before it. Its message is the seed.
pub fn random_run(session: &str, seed: u64) -> StartRun {
    let mut designer = Designer { rng: Rng::with_seed(seed), nodes: Vec::new() };
    let (body, last) = (designer.container(2), designer.leaf("speaks"));
    designer.nodes.insert(0, sequential("root", [body, last]));
    let start = start(team(designer.nodes), &format!("seed {seed}"));
    StartRun { require_approval: strings([REFUND]), ..with_ask(named(session, start)) }
}

struct Designer {
    rng: Rng,
    nodes: Vec<Node>,
}

impl Designer {
    fn add(&mut self, node: impl FnOnce(&str) -> Node) -> String {
        let id = format!("n{}", self.nodes.len());
        self.nodes.push(node(&id));
        id
    }

    fn leaf(&mut self, habit: &str) -> String {
        self.add(|id| llm(id, &format!("{id} {habit}")).with_llm(Ledger::bind))
    }

    fn any(&mut self, depth: u32) -> String {
        if depth > 0 && self.rng.u8(..5) < 2 {
            return self.container(depth - 1);
        }
        let habit = self.rng.choice(["speaks", "speaks", CHARGE, REFUND, "ask"]).unwrap();
        self.leaf(habit)
    }

    fn container(&mut self, depth: u32) -> String {
        let (a, b) = (self.any(depth), self.any(depth));
        match self.rng.u8(..5) {
            0 => self.add(|id| sequential(id, [a, b])),
            1 => self.add(|id| parallel(id, [a, b])),
            2 => {
                let judge = self.leaf("exits");
                self.add(|id| looped(id, [a, b, judge], 2))
            }
            3 => {
                let join = self.leaf("speaks");
                self.add(|id| workflow(id, [edge("START", &a), edge("START", &b), edge(&a, &join), edge(&b, &join)]))
            }
            _ => {
                let router = self.leaf("routes");
                let edges = [edge("START", &router), routed(&router, &a, ["left"]), routed(&router, &b, ["right"])];
                self.add(|id| workflow(id, edges))
            }
        }
    }
}

fn digest(request: &Request) -> u64 {
    let mut hasher = DefaultHasher::new();
    (request.instruction(), request.user_text(), request.round()).hash(&mut hasher);
    hasher.finish()
}

/// Names one model call of a run. The reply carries it, so wherever it turns up, that call had finished.
pub fn token(request: &Request) -> String {
    format!("{:016x}", digest(request))
}

pub fn reply(request: &Request) -> Reply {
    let (token, heads) = (token(request), digest(request).is_multiple_of(2));
    let speech = Reply::chunks([&token[..5], &token[5..11], &token[11..]]);
    match (request.instruction().split_once(' ').unwrap().1, request.round()) {
        (tool @ (CHARGE | REFUND | "ask"), 0) => Reply::call(tool, json!({"item": token})),
        ("ask", _) => speech.and_text(request.tool_results()[0].to_string()),
        ("exits", _) if heads => speech.and_call("exit_loop", json!({})),
        ("routes", _) => speech.and_call("choose_route", json!({"route": if heads { "left" } else { "right" }})),
        _ => speech,
    }
}
