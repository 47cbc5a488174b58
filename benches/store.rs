//! Times the turns of one session as it grows, and a restart on the store that results.
//!
//! `cargo bench --bench store`, with PostgreSQL on `PATH`. `TURNS` sets the session's length.
#![allow(clippy::unwrap_used)]

#[path = "../tests/e2e/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;

use std::time::{Duration, Instant};

use support::{Model, Reply, Server, events::Run, postgres::Postgres, proto::StartRun, server::Setup, teams::*};

const SAMPLE: usize = 200;
/// About 40 turns fill this, so every sample has prompts of one size.
const HISTORY: &str = "8KiB";

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let turns = std::env::var("TURNS").map_or(10_000, |text| text.parse().unwrap()).max(3 * SAMPLE);
    println!("| Store | Median turn after {SAMPLE} | Median turn at {turns} | Restart |\n|---|--:|--:|--:|");
    measure("SQLite", Server::setup(), turns).await;
    let postgres = Postgres::new();
    measure("PostgreSQL, fsync off", Server::setup().env("HANDOFF_STORE", postgres.database()), turns).await;
}

async fn measure(name: &str, setup: Setup, turns: usize) {
    let model = Model::start(|_| Reply::text("a".repeat(100))).await;
    let mut server = setup.model(&model).env("HANDOFF_MAX_HISTORY_BYTES", HISTORY).start().await;
    let client = server.client();
    let request = StartRun { session_id: "long".into(), ..start(agent("Answer."), &"q".repeat(100)) };
    let mut times = Vec::new();
    for _ in 0..turns {
        let started = Instant::now();
        Run::open(client.clone(), request.clone(), &[]).await.finish().await.output();
        times.push(started.elapsed());
    }
    let (early, late) = (median(&times[SAMPLE..2 * SAMPLE]), median(&times[turns - SAMPLE..]));
    let started = Instant::now();
    server.restart().await;
    println!("| {name} | {early:.1?} | {late:.1?} | {:.1?} |", started.elapsed());
}

fn median(times: &[Duration]) -> Duration {
    let mut sorted = times.to_vec();
    sorted.sort();
    sorted[sorted.len() / 2]
}
