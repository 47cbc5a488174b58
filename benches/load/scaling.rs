//! Ten times the job must cost about ten times as much.

use std::time::{Duration, Instant};

use crate::{
    model::Model,
    proto::{self, Role},
    server::Server,
    teams,
    turn::{CHUNKS, Run, Shape, Turn},
};

const WINDOW: Duration = Duration::from_secs(1);
const MOST_GROWTH: f64 = 30.0;

struct Job {
    turn: Turn,
    start: proto::StartRun,
    leaves: usize,
}

fn job(blueprint: proto::AgentBlueprint, leaves: usize, chunks: usize) -> Job {
    let turn = Turn { chunks, ..Turn::new(0, Shape::Single, "") };
    Job { start: teams::start(blueprint, turn.message()), turn, leaves }
}

fn with_history(turns: usize) -> Job {
    let said = |role: Role| proto::HistoryMessage { role: role.into(), text: "Some words. ".repeat(8) };
    let messages = (0..turns).flat_map(|_| [said(Role::User), said(Role::Assistant)]).collect();
    let mut job = job(teams::alone(teams::llm()), 1, CHUNKS);
    job.start.history = Some(proto::History { messages });
    job
}

pub async fn run() {
    type Case = (&'static str, usize, fn(usize) -> Job);
    let cases: [Case; 7] = [
        ("Parallel nodes", 25, |count| job(teams::parallel(count), count, CHUNKS)),
        ("Sequential nodes", 25, |count| job(teams::sequential(count), count, CHUNKS)),
        ("Workflow nodes in a chain", 25, |count| job(teams::workflow(count, 1), count, CHUNKS)),
        ("Edges from each of 100 nodes", 4, |reach| job(teams::workflow(100, reach), 100, CHUNKS)),
        ("Loop rounds", 10, |rounds| job(teams::looping(rounds as u32), rounds, CHUNKS)),
        ("Turns of history", 30, with_history),
        ("Chunks of one reply", 10_000, |chunks| job(teams::alone(teams::llm()), 1, chunks)),
    ];
    let model = Model::start();
    let server = Server::start(&model, &[("MODEL_AGENT_MAX_LLM_CALLS", "1000")]);
    let client = server.client();
    let cpu_ms = async |job: Job| {
        let (cpu, started, mut runs) = (server.process.own_cpu(), Instant::now(), 0);
        while started.elapsed() < WINDOW {
            let run = Run::to_end(&client, job.start.clone()).await;
            job.turn.check_leaves(&run, job.leaves);
            runs += 1;
        }
        (server.process.own_cpu() - cpu).as_secs_f64() * 1e3 / f64::from(runs)
    };
    cpu_ms(with_history(1)).await;
    println!("| What grows | From, to | CPU ms a run | Growth |\n|---|--:|--:|--:|");
    let mut too_steep = Vec::new();
    for (name, size, job) in cases {
        let (small, large) = (cpu_ms(job(size)).await, cpu_ms(job(size * 10)).await);
        println!("| {name} | {size}, {} | {small:.1}, {large:.1} | {:.1} |", size * 10, large / small);
        too_steep.extend((large / small > MOST_GROWTH).then_some(name));
    }
    assert!(too_steep.is_empty(), "cost grew more than {MOST_GROWTH} times: {too_steep:?}");
}
