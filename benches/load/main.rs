//! Measures and stresses a built `handoff` through its API. `benches/run` starts this; see docs/performance.md.
#![allow(clippy::unwrap_used)]

mod compare;
mod errands;
mod floor;
mod footprint;
mod latency;
mod limits;
mod maps;
mod model;
mod neighbours;
mod overload;
mod peer;
#[path = "../../tests/e2e/support/port.rs"]
mod port;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/e2e/support/postgres.rs"]
mod postgres;
mod process;
mod protocols;
mod recording;
mod rejoin;
mod replicas;
mod scaling;
mod server;
mod soak;
mod teams;
mod turn;

mod proto {
    #![allow(clippy::all, dead_code)]
    tonic::include_proto!("handoff.v1");
}

use std::{path::PathBuf, time::Duration};

use clap::{Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const SESSIONS: usize = 100_000;

#[derive(Parser)]
#[command(bin_name = "benches/run")]
struct Arguments {
    /// Without one: compare, startup, held, suspended, latency and growth.
    #[command(subcommand)]
    command: Option<Command>,
    /// Less of everything, for a first look.
    #[arg(long, global = true)]
    quick: bool,
    /// Cargo passes this.
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Command {
    /// CPU a turn and bytes sent to the model, beside VeADK, Agno, rig and the floor.
    Compare(compare::Options),
    /// What recording requests to models adds to a turn's CPU. Fails if that is over a tenth.
    Recording,
    /// Time to the ready line, and idle memory.
    Startup,
    /// Memory for each of 10,000 streaming runs.
    Held,
    /// Memory for suspended runs.
    Suspended,
    /// Time from a model's chunk to the client.
    Latency {
        /// Runs at once.
        #[arg(long, default_value_t = 200)]
        runs: usize,
    },
    /// Memory over many sessions.
    Growth {
        #[arg(long, default_value_t = SESSIONS)]
        sessions: usize,
    },
    /// Mixed teams, features and protocols, unruly clients and a faulty model. Fails on a wrong output or a leak.
    Soak {
        #[arg(long, default_value = "20m", value_parser = humantime::parse_duration)]
        time: Duration,
    },
    /// Twice the limit of live runs.
    Overload,
    /// Ten times the usual nodes, edges, history and stream length.
    Scaling,
    /// A map of 100 items and of 1,000
    Maps,
    /// Rejoining a long run and a short one for the last event.
    Rejoin,
    /// One tenant's turns beside the worst requests of another.
    Neighbours,
    /// Turns a second on one, two and four replicas of one PostgreSQL.
    Replicas,
    /// Input past each limit, under a cap on memory.
    Limits,
    /// The floor, as a peer.
    #[command(hide = true)]
    Floor { url: String, brief: PathBuf },
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let Arguments { command, quick, .. } = Arguments::parse();
    let all = || {
        let (compare, latency) = (Command::Compare(compare::Options::default()), Command::Latency { runs: 200 });
        vec![
            compare,
            Command::Startup,
            Command::Held,
            Command::Suspended,
            latency,
            Command::Growth { sessions: SESSIONS },
        ]
    };
    let scaled = |count: usize| if quick { count / 10 } else { count };
    for command in command.map_or_else(all, |command| vec![command]) {
        match command {
            Command::Compare(options) => compare::run(options, quick).await,
            Command::Recording => recording::run(scaled(1000)).await,
            Command::Startup => footprint::startup().await,
            Command::Held => footprint::held(scaled(10_000)).await,
            Command::Suspended => footprint::suspended(scaled(20_000)).await,
            Command::Latency { runs } => latency::run(runs, scaled(30)).await,
            Command::Growth { sessions } => footprint::growth(scaled(sessions)).await,
            Command::Soak { time } => soak::run(if quick { time / 20 } else { time }).await,
            Command::Overload => overload::run(scaled(10_000)).await,
            Command::Scaling => scaling::run().await,
            Command::Maps => maps::run().await,
            Command::Rejoin => rejoin::run().await,
            Command::Neighbours => neighbours::run(Duration::from_secs(scaled(20) as u64)).await,
            Command::Replicas => replicas::run(Duration::from_secs(scaled(20) as u64)).await,
            Command::Limits => limits::run().await,
            Command::Floor { url, brief } => return floor::serve(url, &brief).await,
        }
        println!("\nLoad average: {}\n", process::load_average());
    }
}
