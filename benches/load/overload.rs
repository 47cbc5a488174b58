//! Twice the limit of live runs: the surplus is refused quickly, health answers, and the rest finish.

use std::time::Instant;

use tonic::Code;
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use crate::{
    model::Model,
    server::Server,
    turn::{Run, Shape, Turn, each},
};

const AT_ONCE: usize = 200;

pub async fn run(limit: usize) {
    let model = Model::start();
    let server = Server::start(&model, &[("HANDOFF_MAX_RUNS", &limit.to_string())]);
    let clients = server.clients(limit * 2);
    let starting = each(0..limit * 2, AT_ONCE, async |number| {
        let (turn, started) = (Turn::new(number, Shape::Single, "[hold=1]"), Instant::now());
        let opening = async {
            let mut run = Run::open(&clients[number], turn.start()).await?;
            run.first_text().await.map(|()| run)
        };
        opening.await.map(|run| (turn, run)).map_err(|status| (status, started.elapsed()))
    });
    let mut checks = Vec::new();
    let checking = async {
        let mut health = HealthClient::new(server.channel());
        loop {
            let asked = Instant::now();
            let answer = health.check(HealthCheckRequest::default()).await.unwrap();
            assert_eq!(answer.into_inner().status(), ServingStatus::Serving);
            checks.push(asked.elapsed());
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    let outcomes = tokio::select! {
        outcomes = starting => outcomes,
        never = checking => never,
    };

    model.release();
    let mut refusals = Vec::new();
    for outcome in outcomes {
        match outcome {
            Ok((turn, mut run)) => {
                run.finish().await.unwrap();
                turn.check(&run);
            }
            Err((status, took)) => {
                assert!(
                    status.code() == Code::ResourceExhausted && status.message().contains("HANDOFF_MAX_RUNS"),
                    "{status}"
                );
                refusals.push(took);
            }
        }
    }
    assert_eq!(refusals.len(), limit);
    refusals.sort();
    println!("Of {} starts, {AT_ONCE} at a time, {limit} ran to the end and {limit} were refused", limit * 2);
    println!("Refusals: median {:.1?}, slowest {:.1?}", refusals[limit / 2], refusals[limit - 1]);
    println!("Health: slowest of {} checks {:.1?}", checks.len(), checks.iter().max().unwrap());
}
