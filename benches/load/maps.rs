//! A map of ten times the items must cost about ten times as much.

use crate::{
    model::Model,
    server::Server,
    teams,
    turn::{Run, Shape, Turn},
};

const SIZES: [usize; 2] = [100, 1000];
const RUNS: usize = 5;
const MOST_GROWTH: f64 = 15.0;

/// For one run: milliseconds of CPU, MiB of memory above the idle server's, and kB sent to the model.
async fn cost(items: usize) -> [f64; 3] {
    let model = Model::start();
    let server = Server::start(&model, &[("MODEL_AGENT_MAX_LLM_CALLS", "1000")]);
    let (client, turn) = (server.client(), Turn::new(0, Shape::Single, ""));
    let run = async |items: usize| {
        let lines: String =
            (0..items).map(|number| format!("{{\"number\": {number}, \"topic\": \"some words\"}}\n")).collect();
        let run = Run::to_end(&client, teams::start_map(lines, turn.message())).await;
        turn.check_leaves(&run, items);
    };
    run(1).await;
    let (cpu, idle, sent) = (server.process.own_cpu(), server.process.peak_mib(), model.request_bytes());
    run(items).await;
    let memory = server.process.peak_mib() - idle;
    for _ in 1..RUNS {
        run(items).await;
    }
    let (cpu, sent) = (server.process.own_cpu() - cpu, model.request_bytes() - sent);
    [cpu.as_secs_f64() * 1e3 / RUNS as f64, memory, sent as f64 / 1e3 / RUNS as f64]
}

pub async fn run() {
    let (small, large) = (cost(SIZES[0]).await, cost(SIZES[1]).await);
    println!("| A map of | {} items | {} items | Growth |\n|---|--:|--:|--:|", SIZES[0], SIZES[1]);
    let names = ["CPU ms a run", "Peak MiB above idle", "kB sent to the model"];
    for ((name, small), large) in names.into_iter().zip(small).zip(large) {
        println!("| {name} | {small:.1} | {large:.1} | {:.1} |", large / small);
        assert!(large / small <= MOST_GROWTH, "{name} grew more than {MOST_GROWTH} times");
    }
}
