//! The server's memory: idle, with runs held open or suspended, and over many sessions.

use std::time::{Duration, Instant};

use crate::{
    model::Model,
    peer::Brief,
    proto,
    server::Server,
    turn::{Run, Shape, Turn, each},
};

const AT_ONCE: usize = 32;

pub async fn startup() {
    const STARTS: usize = 11;
    let model = Model::start();
    let mut times: Vec<_> = (0..STARTS).map(|_| Server::start(&model, &[]).startup).collect();
    times.sort();
    println!(
        "Ready line, with a new store: median {:.1?} of {STARTS} starts, slowest {:.1?}",
        times[STARTS / 2],
        times[STARTS - 1]
    );

    let server = Server::start(&model, &[]);
    let report = async |when: &str| {
        tokio::time::sleep(Duration::from_secs(2)).await;
        let children = server.process.descendants();
        let resident: f64 = children.iter().map(|child| child.resident_mib()).sum();
        let proportional: f64 = children.iter().map(|child| child.proportional_mib()).sum();
        let (own, count) = (server.process.resident_mib(), children.len());
        println!(
            "{when}: {own:.1} MiB resident; {count} child processes add {resident:.1} MiB ({proportional:.1} proportional)"
        );
    };
    report("Idle").await;
    Brief::of(&server).await;
    Turn::new(0, Shape::Single, "").run(&server.client()).await;
    report("After a turn").await;
    Turn::new(0, Shape::Pytool, "").run(&server.client()).await;
    report("After a turn with a Python tool").await;
}

async fn warm_server(model: &Model) -> Server {
    let server = Server::start(model, &[]);
    let client = server.client();
    each(0..200, AT_ONCE, async |number| Turn::new(number, Shape::Single, "").run(&client).await).await;
    server
}

pub async fn held(count: usize) {
    let model = Model::start();
    let server = warm_server(&model).await;
    let (clients, before) = (server.clients(count), server.process.resident_mib());
    let runs = each(0..count, AT_ONCE, async |number| {
        let turn = Turn::new(number, Shape::Single, "[hold=1]");
        let mut run = Run::open(&clients[number], turn.start()).await.unwrap();
        run.first_text().await.unwrap();
        (turn, run)
    })
    .await;
    let after = server.process.resident_mib();
    let each_kib = (after - before) * 1024.0 / count as f64;
    println!("{count} streaming runs: {before:.1} to {after:.1} MiB, {each_kib:.1} KiB each");

    let released = Instant::now();
    model.release();
    for (turn, mut run) in runs {
        run.finish().await.unwrap();
        turn.check(&run);
    }
    println!(
        "Released together, all finished in {:.1?}; peak {:.1} MiB",
        released.elapsed(),
        server.process.peak_mib()
    );
}

/// Each run waits for a client tool whose caller has gone.
pub async fn suspended(count: usize) {
    let model = Model::start();
    let server = warm_server(&model).await;
    let client = server.client();
    let suspend = async |number| {
        let client_tools = vec![proto::ToolDefinition { name: "add".into(), ..Default::default() }];
        let start = proto::StartRun { client_tools, ..Turn::new(number, Shape::Single, "").start() };
        let run = Run::to_end(&client, start).await;
        assert!(run.suspended);
    };
    in_steps(&server, "Suspended runs", count, 4, suspend).await;
}

pub async fn growth(count: usize) {
    let model = Model::start();
    let server = warm_server(&model).await;
    let client = server.client();
    in_steps(&server, "Sessions", count, 10, async |number| Turn::new(number, Shape::Single, "").run(&client).await)
        .await;
}

async fn in_steps(server: &Server, what: &str, count: usize, steps: usize, work: impl AsyncFn(usize)) {
    let (process, step) = (server.process, count / steps);
    println!("| {what} | Resident MiB | Of which data | CPU ms each | A second |\n|--:|--:|--:|--:|--:|");
    println!("| 0 | {:.1} | {:.1} | | |", process.resident_mib(), process.data_mib());
    for done in (step..=count).step_by(step) {
        let (cpu, started) = (process.cpu(), Instant::now());
        each(done - step..done, AT_ONCE, &work).await;
        let rate = step as f64 / started.elapsed().as_secs_f64();
        let cpu_ms = (process.cpu() - cpu).as_secs_f64() * 1e3 / step as f64;
        println!("| {done} | {:.1} | {:.1} | {cpu_ms:.2} | {rate:.0} |", process.resident_mib(), process.data_mib());
    }
}
