//! One tenant's turns, alone and while another tenant repeats the worst requests that the limits allow.

use std::time::{Duration, Instant};

use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::{
    model::Model,
    proto::{self, StartRun},
    server::{Client, Server, client_of},
    teams,
    turn::{Run, Shape, Turn, each},
};

/// How many of its requests the neighbour has under way.
const AT_ONCE: usize = 3;
const PAUSE: Duration = Duration::from_millis(10);

fn saved(team: proto::AgentBlueprint, markers: &str) -> StartRun {
    teams::start(team, Turn::new(0, Shape::Single, markers).message())
}

/// Each level doubles the work of applying it.
fn slow_schema() -> String {
    let nest = |inner, _| json!({"allOf": [inner], "unevaluatedProperties": false});
    (0..36).fold(json!({"properties": {"a": {}}}), nest).to_string()
}

fn worst_requests() -> [(&'static str, StartRun); 5] {
    let single = || saved(teams::alone(teams::llm()), "");
    let large = 15 << 20;
    // The record of a request would store a text that repeats only once.
    let mut random = fastrand::Rng::with_seed(0);
    let message: String = std::iter::repeat_with(|| random.alphanumeric()).take(large).collect();
    [
        ("A schema that never finishes", StartRun { output_schema_json: Some(slow_schema()), ..single() }),
        ("An attachment of 15 MiB", teams::attach("a.bin", vec![0; large], single())),
        ("A message of 15 MiB to 99 nodes", saved(teams::parallel(99), &message)),
        ("99 parallel nodes", saved(teams::parallel(99), "")),
        ("A reply of 100,000 chunks", saved(teams::alone(teams::llm()), "[chunks=100000]")),
    ]
}

pub async fn run(time: Duration) {
    // Each tenant has a model of its own, so that the scripted model's one thread is not what they wait for.
    let (model, neighbours_model) = (Model::start(), Model::start());
    let server = Server::start(
        &model,
        &[("HANDOFF_TRUST_TENANT_HEADER", "true"), ("HANDOFF_ENDPOINTS_OTHER_API_BASE", &neighbours_model.url)],
    );
    let client = server.client();
    // A server's first turn also finds out what its Python can do.
    turns(&client, PAUSE).await;
    let (median, alone) = turns(&client, time).await;
    println!("| The neighbour sends | Its requests | Median turn | p99 | Times p99 alone |\n|---|--:|--:|--:|--:|");
    println!("| Nothing | 0 | {median:.1?} | {alone:.1?} | 1.0 |");
    for (name, start) in worst_requests() {
        let start = StartRun { model_name: vec!["scripted@other".into()], ..start };
        let (address, stop) = (server.address.clone(), CancellationToken::new());
        let stopping = stop.clone().drop_guard();
        let neighbour = tokio::task::spawn_blocking(move || repeat(&address, &start, &stop));
        let (median, slow) = turns(&client, time).await;
        drop(stopping);
        let requests = neighbour.await.unwrap();
        println!("| {name} | {requests} | {median:.1?} | {slow:.1?} | {:.1} |", slow.div_duration_f64(alone));
    }
}

/// The median and the 99th percentile of the time of a turn.
async fn turns(client: &Client, time: Duration) -> (Duration, Duration) {
    let (turn, began, mut times) = (Turn::new(0, Shape::Single, ""), Instant::now(), Vec::new());
    while began.elapsed() < time {
        let started = Instant::now();
        let mut run = Run::open_as("quiet", client, turn.start()).await.unwrap();
        run.finish().await.unwrap();
        times.push(started.elapsed());
        turn.check(&run);
        tokio::time::sleep(PAUSE).await;
    }
    times.sort();
    (times[times.len() / 2], times[times.len() * 99 / 100])
}

/// Blocks, with a runtime of its own, so that its work does not count in the other tenant's times. Gives its number of requests.
fn repeat(address: &str, start: &StartRun, stop: &CancellationToken) -> usize {
    let one_at_a_time = async |_| {
        let (client, mut requests) = (client_of(address), 0);
        while !stop.is_cancelled() {
            // A refusal is as good as an answer: it is the cost of reaching it that matters.
            if let Ok(mut run) = Run::open_as("loud", &client, start.clone()).await {
                let _ = run.finish().await;
            }
            requests += 1;
        }
        requests
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(each(0..AT_ONCE, AT_ONCE, one_at_a_time)).into_iter().sum()
}
