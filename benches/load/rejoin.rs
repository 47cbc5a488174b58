//! Rejoining a run for its last event must cost the same however many events came before.

use std::time::{Duration, Instant};

use crate::{
    model::Model,
    proto::{LlmNode, RunState, agent_blueprint::Body, node::Kind},
    server::{Client, Server},
    teams,
    turn::Run,
};

const SAMPLES: usize = 200;

pub async fn run() {
    let model = Model::start();
    let server = Server::start(&model, &[]);
    let client = server.client();
    let [short, long] = [median(&client, 100).await, median(&client, 100_000).await];
    println!("Rejoining a finished run for its last event, the median of {SAMPLES}");
    println!(
        "After 100 chunks: {short:.2?}. After 100,000: {long:.2?}, which is {:.1} times",
        long.div_duration_f64(short)
    );
}

async fn median(client: &Client, chunks: usize) -> Duration {
    // Only the first node is long, so that the last event, which has the output, is the same in both runs.
    let mut team = teams::sequential(2);
    let Some(Body::Graph(graph)) = &mut team.body else { unreachable!() };
    let long = LlmNode { instruction: format!("Work. [chunks={chunks}]"), ..teams::llm() };
    graph.nodes[1].kind = Some(Kind::Llm(long));
    let start = teams::start(team, "Go.".to_owned());
    let mut run = Run::to_end(client, start).await;
    let last = run.sequence;
    assert!(last > chunks as u64);
    let mut times = Vec::new();
    for _ in 0..SAMPLES {
        run.sequence = last - 1;
        let started = Instant::now();
        run = run.resume(client, Duration::ZERO).await;
        run.finish().await.unwrap();
        times.push(started.elapsed());
        assert_eq!((run.state(), run.sequence), (RunState::Completed, last));
    }
    times.sort();
    times[SAMPLES / 2]
}
