//! The time from the model sending a chunk to the client having it, while many paced runs stream.

use std::time::Duration;

use crate::{
    model::{Model, micros},
    peer::{self, Brief, Peer},
    proto::{RunState, run_handoff_response::Event},
    server::Server,
    turn::{CHUNKS, Run, Shape, Turn, each},
};

const GAP: Duration = Duration::from_millis(5);

/// Streams for the length of `turns` usual turns: first as one long reply for each run, then as that many new sessions.
pub async fn run(runs: usize, turns: usize) {
    println!("| {runs} paced runs, ms | p50 | p90 | p99 | p99.9 | Chunks a second |\n|---|--:|--:|--:|--:|--:|");
    measure(runs, 1, CHUNKS * turns).await;
    measure(runs, turns, CHUNKS).await;
}

/// Keeps `runs` turns going, `rounds` times over. They start spread over the length of a usual one.
async fn measure(runs: usize, rounds: usize, chunks: usize) {
    let model = Model::start();
    let server = Server::start(&model, &[]);
    let turn = Turn { chunks, ..Turn::new(0, Shape::Single, &format!("[gap_ms={}][stamp=1]", GAP.as_millis())) };
    let spacing = GAP * CHUNKS as u32 / runs as u32;
    let mut floor = Peer::start(peer::floor(), &model, &Brief::of(&server).await);

    let (clients, started) = (server.clients(runs), micros());
    let delays = each(0..runs, runs, async |index| {
        tokio::time::sleep(spacing * index as u32).await;
        let mut delays = Vec::new();
        for _ in 0..rounds {
            let mut run = Run::open(&clients[index], turn.start()).await.unwrap();
            while let Some(event) = run.next().await.unwrap() {
                if let Event::TextDelta(delta) = event {
                    delays.extend(
                        delta.text.split_whitespace().map(|sent| micros().saturating_sub(sent.parse().unwrap())),
                    );
                }
            }
            assert_eq!(run.state(), RunState::Completed);
        }
        assert_eq!(delays.len(), rounds * chunks);
        delays
    })
    .await;
    report(&format!("Replies of {chunks} chunks: handoff, to its gRPC client"), delays.concat(), started);

    let (mut delays, started) = (Vec::new(), micros());
    let mut starts = tokio::time::interval(spacing);
    for _ in 0..runs {
        starts.tick().await;
        floor.begin(&turn).await;
    }
    for ended in 0..runs * rounds {
        delays.extend(floor.end(&turn).await.delays);
        if ended < runs * (rounds - 1) {
            floor.begin(&turn).await;
        }
    }
    report(&format!("Replies of {chunks} chunks: floor, to itself"), delays, started);
}

fn report(name: &str, mut delays: Vec<u64>, started: u64) {
    let rate = delays.len() as u64 * 1_000_000 / (micros() - started);
    delays.sort_unstable();
    let figures = [500, 900, 990, 999].map(|rank| format!("{:.2}", delays[delays.len() * rank / 1000] as f64 / 1e3));
    println!("| {name} | {} | {rate} |", figures.join(" | "));
}
