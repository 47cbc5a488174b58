//! Mixed teams, features and protocols for a long time, with clients that cancel, hang up and read slowly, and a model that fails.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    time::{Duration, Instant},
};

use clap::ValueEnum;
use fastrand::Rng;
use tokio::time::sleep;

use crate::{
    errands::Errand,
    model::Model,
    proto::{self, RunState},
    protocols::Protocol,
    server::{Client, Server},
    turn::{Run, Shape, Turn, each},
};

const CLIENTS: usize = 16;
const PERIODS: u32 = 10;
const GRACE: Duration = Duration::from_millis(500);
const LONGEST_TURN: Duration = Duration::from_secs(120);
/// Connections to the model are kept for reuse. Each is a descriptor and a task.
const POOLED_CONNECTIONS: usize = CLIENTS * 8;
/// A sandbox worker is a process, a few pipes and a few tasks.
const WORKERS: usize = 20;
const MOST_GROWTH_MIB: f64 = 8.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Conduct {
    Asks(Manner),
    Speaks(Protocol),
    Runs(Errand),
}

/// How a gRPC client of the coordinator treats its run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Manner {
    Reads,
    ReadsSlowly,
    Cancels,
    Deletes,
    Reconnects,
    /// After its run was suspended for lack of a listener.
    ReturnsLate,
    Vanishes,
}

/// What the server holds once its clients have stopped.
struct Rest {
    tasks: usize,
    descriptors: usize,
    processes: usize,
    resident_mib: f64,
}

pub async fn run(time: Duration) {
    let model = Model::start();
    let grace = humantime::format_duration(GRACE).to_string();
    let server = Server::start(&model, &[("HANDOFF_LISTENER_GRACE", &grace), ("HANDOFF_MODEL_IDLE_TIMEOUT", "2s")]);
    let (turns, tally) = (Cell::new(0), RefCell::new(BTreeMap::new()));
    let idle = rest(&server).await;
    println!("| Minutes | Turns | Tasks | Descriptors | Processes | Resident MiB |\n|--:|--:|--:|--:|--:|--:|");
    let mut resident = Vec::new();
    for period in 1..=PERIODS {
        let end = Instant::now() + time / PERIODS;
        each(0..CLIENTS, CLIENTS, async |_| {
            while Instant::now() < end {
                let number = turns.replace(turns.get() + 1);
                let played = tokio::time::timeout(LONGEST_TURN, play(&server, number)).await;
                *tally.borrow_mut().entry(played.unwrap_or_else(|_| panic!("turn {number} hangs"))).or_insert(0) += 1;
                sleep(Duration::from_millis(200)).await;
            }
        })
        .await;
        let Rest { tasks, descriptors, processes, resident_mib } = rest(&server).await;
        let minutes = (time * period / PERIODS).as_secs_f64() / 60.0;
        println!("| {minutes:.1} | {} | {tasks} | {descriptors} | {processes} | {resident_mib:.1} |", turns.get());
        assert!(processes <= idle.processes + WORKERS, "processes leak");
        assert!(tasks <= idle.tasks + POOLED_CONNECTIONS + 4 * processes, "tasks leak");
        assert!(descriptors <= idle.descriptors + POOLED_CONNECTIONS + 6 * processes, "descriptors leak");
        resident.push(resident_mib);
    }
    println!("\nClients: {:?}", tally.borrow());
    assert!(resident[resident.len() - 1] - resident[resident.len() / 2] < MOST_GROWTH_MIB, "memory keeps growing");
}

async fn rest(server: &Server) -> Rest {
    let deadline = Instant::now() + Duration::from_secs(30);
    while server.gauge("handoff_live_runs").await + server.gauge("handoff_open_streams").await > 0 {
        assert!(Instant::now() < deadline, "runs or streams outlive their clients");
        sleep(Duration::from_millis(100)).await;
    }
    sleep(Duration::from_millis(500)).await;
    Rest {
        tasks: server.gauge("handoff_tasks").await,
        descriptors: server.process.descriptors(),
        processes: server.process.descendants().len(),
        resident_mib: server.process.resident_mib(),
    }
}

/// The turn's number seeds all of its choices. Each turn has a connection of its own.
async fn play(server: &Server, number: usize) -> Conduct {
    use {Conduct::*, Manner::*};
    let mut random = Rng::with_seed(number as u64);
    let shape = *random.choice(Shape::value_variants()).unwrap();
    let plain = [Reads, Reads, Reads, ReadsSlowly, Cancels, Deletes, Reconnects, ReturnsLate, Vanishes].map(Asks);
    let conduct = random.choice([&plain[..], &Protocol::ALL.map(Speaks), &Errand::ALL.map(Runs)].concat()).unwrap();
    let fault = random.choice(["", "", "", "", "", "[fault=stall]", "[fault=cut]", "[fault=busy]"]).unwrap();
    let (gap_ms, chunks) = match conduct {
        // More than the server keeps in memory for a listener.
        Asks(ReadsSlowly) => (0, 3000),
        Asks(ReturnsLate | Vanishes) => (40, 24),
        // The model takes a tool's result for right only if it has a 5, which a delegate's has from its sixth chunk.
        Runs(Errand::Delegate) => (random.choice([0, 0, 5]).unwrap(), random.usize(6..100)),
        _ => (random.choice([0, 0, 5]).unwrap(), random.usize(2..100)),
    };
    let turn = Turn { chunks, ..Turn::new(number, shape, &format!("[gap_ms={gap_ms}]{fault}")) };
    match conduct {
        Speaks(protocol) => turn.check_output(&protocol.ask(server, &turn.message()).await),
        Runs(errand) => errand.run(server.client(), &turn).await,
        Asks(manner) => ask_coordinator(server.client(), &turn, manner, random).await,
    }
    conduct
}

async fn ask_coordinator(mut client: Client, turn: &Turn, manner: Manner, mut random: Rng) {
    use Manner::*;
    let mut run = Run::open(&client, turn.start()).await.unwrap();
    // Even the shortest run has more events than this.
    for _ in 0..random.usize(1..10) {
        run.next().await.unwrap();
    }
    let session_id = run.session_id.clone();
    match manner {
        Reads => {}
        ReadsSlowly => sleep(Duration::from_secs(1)).await,
        Reconnects => run = run.resume(&client, Duration::ZERO).await,
        ReturnsLate => run = run.resume(&client, GRACE * 2).await,
        Vanishes => return,
        Deletes => {
            client.delete_session(proto::DeleteSessionRequest { session_id }).await.unwrap();
            let _ = run.finish().await;
            return;
        }
        Cancels => {
            let cancel = proto::CancelRunRequest { session_id, ..Default::default() };
            let state = client.cancel_run(cancel).await.unwrap().into_inner().state();
            run.finish().await.unwrap();
            assert_eq!(run.state(), state, "{}", turn.message());
            if state == RunState::Cancelled {
                assert_eq!(run.finished.unwrap().output, "");
                return;
            }
        }
    }
    run.finish().await.unwrap();
    turn.check(&run);
}
