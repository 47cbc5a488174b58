//! Indexing and search in a folder of documents: `cargo bench --bench knowledge -- [DOCUMENTS]...`
//!
//! A search is timed at the model, from its tool call to the request that has the result, so the time includes the
//! journal's commits and HTTP. The row "no match" shows how much that is.
#![allow(clippy::unwrap_used)]

#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

use std::{
    fs,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::json;
use support::{
    Model, Reply, Server,
    probe::Probe,
    proto::{CollectResourcesRequest, StartRun},
};

const VOCABULARY: f64 = 50_000.0;
const SEARCHES: usize = 100;

/// A rank by Zipf's law, as words have in real text, from `commonest` on.
fn rank(random: &mut Rng, commonest: f64) -> u32 {
    (commonest * (VOCABULARY / commonest).powf(random.f64())) as u32
}

fn word(rank: u32, chinese: bool) -> String {
    let character = |seed: u32| char::from_u32(0x4e00 + seed % 3001).unwrap();
    if chinese { String::from_iter([character(rank), character(rank / 3001 + rank * 7)]) } else { format!("w{rank}x ") }
}

fn words(random: &mut Rng, count: usize, commonest: f64, chinese: bool) -> String {
    (0..count).map(|_| word(rank(random, commonest), chinese)).collect()
}

/// Three sections of 100 words each. Every fourth document is Chinese.
fn write_documents(folder: &Path, count: usize, random: &mut Rng) {
    for number in 0..count {
        let chinese = number % 4 == 0;
        let section = |_| format!("## {}\n\n{}\n\n", words(random, 3, 50.0, chinese), words(random, 100, 1.0, chinese));
        let text: String = (0..3).map(section).collect();
        let folder = folder.join((number / 500).to_string());
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(format!("{number}.md")), text).unwrap();
    }
}

async fn until_indexed(server: &Server, count: usize) -> Duration {
    let began = Instant::now();
    loop {
        let found = server.client().collect_resources(CollectResourcesRequest::default()).await.unwrap().into_inner();
        let report = found.sources.iter().find(|report| report.source == "local_kb").unwrap();
        if found.resources.iter().any(|resource| resource.description.contains(&format!("({count})"))) {
            return began.elapsed();
        }
        assert!(report.notes.iter().all(|note| note.message.contains("being indexed")), "{report:?}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn measure(count: usize) {
    let mut random = Rng::with_seed(1);
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let recorded = arrivals.clone();
    let model = Model::start(move |request| {
        recorded.lock().push(Instant::now());
        match request.tool_results().pop() {
            None => Reply::call("search_selected_knowledge", request.contents("user").last().unwrap()),
            Some(result) => Reply::text(result[0]["entries"].as_array().unwrap().len().to_string()),
        }
    })
    .await;
    let setup = Server::setup().model(&model).env("HANDOFF_KNOWLEDGE_DIRS", "docs").env("HANDOFF_STORE", "memory");
    write_documents(&setup.path("docs"), count, &mut random);
    let mut server = setup.start().await;
    println!("{count} documents\n  first scan       {:.2?}", until_indexed(&server, count).await);
    server.restart().await;
    println!("  after a restart  {:.2?}", until_indexed(&server, count).await);

    type Query = fn(&mut Rng) -> String;
    let kinds: [(&str, Query); 5] = [
        ("no match", |_| "absent".to_owned()),
        ("3 keywords", |random| words(random, 3, 50.0, false)),
        ("12-word question", |random| words(random, 12, 1.0, false)),
        ("Chinese question", |random| words(random, 8, 1.0, true)),
        ("commonest words", |_| (1..=3).map(|rank| word(rank, false)).collect()),
    ];
    for (kind, query) in kinds {
        let (mut times, mut hits) = (Vec::new(), 0);
        for _ in 0..SEARCHES {
            let request = Probe::request(&["local_kb:docs"], &json!({"query": query(&mut random)}));
            hits +=
                server.run(StartRun { session_id: String::new(), ..request }).await.output().parse::<usize>().unwrap();
            let arrivals = std::mem::take(&mut *arrivals.lock());
            times.push(arrivals[1] - arrivals[0]);
        }
        times.sort();
        let (median, slow, hits) = (times[SEARCHES / 2], times[SEARCHES * 95 / 100], hits as f64 / SEARCHES as f64);
        println!("  {kind:16} median {median:.2?}, 95th percentile {slow:.2?}, {hits:.1} hits");
    }
}

#[tokio::main]
async fn main() {
    let counts: Vec<usize> = std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    for count in if counts.is_empty() { vec![10_000, 100_000] } else { counts } {
        measure(count).await;
    }
}
