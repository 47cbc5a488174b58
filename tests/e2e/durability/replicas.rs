//! Two replicas on one PostgreSQL, behind a round-robin proxy.

use std::collections::BTreeSet;

use futures::future::join_all;
use rustix::process::Signal;
use tonic::Code;

use super::{
    crashes::story,
    ledger::{CHARGE, Ledger},
    random_team::{self, random_run},
    rider::{Seen, ride},
    *,
};
use crate::support::{
    Model,
    model::Gate,
    port::quiet_port,
    postgres::{Postgres, psql},
    proxy::Proxy,
    server::Setup,
    within,
};

/// They share the database and nothing else.
async fn replicas(database: &str, model: &Model, customise: impl Fn(Setup) -> Setup) -> [Server; 2] {
    let start = || {
        let setup = Server::setup().model(model).env("HANDOFF_STORE", database).env("HANDOFF_LEASE_TIME", "3s");
        customise(setup.env("HANDOFF_DRAIN_TIMEOUT", "200ms"))
            .flag("--listen", format!("127.0.0.1:{}", quiet_port()))
            .start()
    };
    tokio::join!(start(), start()).into()
}

/// Runs random teams through the proxy undisturbed, and then again while `disturb` happens in the middle of them.
async fn rides_through(database: &str, disturb: impl AsyncFnOnce(&mut [Server; 2], &Gate)) {
    const RUNS: u64 = 6;
    let ledger = Ledger::start().await;
    // Each disturbed run waits at its third model call, so that none can end early.
    let (gate, waiting) = (Gate::default(), tokio::sync::watch::Sender::new(None::<Vec<String>>));
    let (held, arrivals) = (gate.clone(), waiting.clone());
    let model = Model::start_async(move |request| {
        let message = request.user_text().lines().next().unwrap().to_owned();
        let mut count = 0;
        arrivals.send_modify(|arrivals| {
            if let Some(arrivals) = arrivals {
                arrivals.push(message.clone());
                count = arrivals.iter().filter(|other| **other == message).count();
            }
        });
        let gate = held.clone();
        async move {
            if count >= 3 {
                gate.opened().await;
            }
            random_team::reply(&request)
        }
    })
    .await;
    let mut servers =
        replicas(database, &model, |setup| ledger.offer(setup).env("MODEL_AGENT_MAX_LLM_CALLS", "1000")).await;
    let proxy = Proxy::start(&[&servers[0].address, &servers[1].address]).await;
    let seen = Seen::default();
    let ride_all = async |prefix: &str| {
        let run = |seed| StartRun { detach: seed % 3 == 0, ..random_run(&format!("{prefix}{seed}"), seed) };
        within("the runs to end", join_all((0..RUNS).map(|seed| ride(|| proxy.client(), run(seed), &seen)))).await
    };
    let calm = ride_all("calm").await;

    let first_item = ledger.items().len();
    assert!(first_item > 0, "no team uses an unsafe tool");
    waiting.send_replace(Some(Vec::new()));
    let disturbance = async {
        let all_wait = |arrivals: &Option<Vec<String>>| {
            let count = |seed| arrivals.iter().flatten().filter(|other| **other == format!("seed {seed}")).count();
            (0..RUNS).all(|seed| count(seed) >= 3)
        };
        drop(within("the runs to get under way", waiting.subscribe().wait_for(all_wait)).await);
        disturb(&mut servers, &gate).await;
        gate.open();
    };
    let (disturbed, ()) = tokio::join!(ride_all("disturbed"), disturbance);

    assert!(disturbed.iter().any(|events| events.last_sequence() >> 32 > 0), "no run was taken over");
    for (calm, disturbed) in calm.iter().zip(&disturbed) {
        assert_eq!(disturbed.output(), calm.output());
        assert_eq!(story(disturbed), story(calm));
    }
    let items = &ledger.items()[first_item..];
    assert_eq!(items.iter().collect::<BTreeSet<_>>().len(), items.len(), "a tool ran twice");
}

#[tokio::test]
async fn runs_outlive_a_killed_replica() {
    rides_through(&Postgres::shared().database(), async |[first, _], _| first.kill()).await;
}

#[tokio::test]
async fn runs_outlive_a_frozen_replica() {
    let database = Postgres::shared().database();
    rides_through(&database, async |[first, _], gate| {
        first.signal(Signal::STOP);
        gate.open();
        let taken_over = || psql(&database, "SELECT COUNT(*) FROM runs WHERE epoch > 0") != "0";
        eventually("a takeover", async || taken_over()).await;
        first.signal(Signal::CONT);
    })
    .await;
}

#[tokio::test]
async fn runs_outlive_a_rolling_restart() {
    rides_through(&Postgres::shared().database(), async |servers, _| {
        for server in servers {
            server.signal(Signal::TERM);
            assert!(server.exited().await.success());
            server.restart().await;
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn runs_outlive_a_restart_of_postgres() {
    let postgres = Postgres::new();
    rides_through(&postgres.database(), async |[first, second], gate| {
        postgres.stop();
        gate.open();
        let refusal = get_session(first.client(), "calm0").await.unwrap_err();
        assert_eq!(refusal.code(), Code::Unavailable);
        assert!(refusal.message().contains("PostgreSQL"), "{refusal:?}");
        eventually("the failure to be noticed", async || first.logs().contains("the store has failed")).await;
        // Runs would ride out an outage shorter than the lease where they are.
        let has_let_go = || (first.logs() + &second.logs()).contains("run interrupted");
        eventually("a run to be let go", async || has_let_go()).await;
        postgres.start();
    })
    .await;
}

#[tokio::test]
async fn a_replica_that_wakes_after_its_lease_can_write_nothing() {
    let (ledger, gate) = (Ledger::start().await, Gate::default());
    let stale = Reply::text("stale").wait(&gate).and_call(CHARGE, json!({"item": "stale"}));
    let finish = Gate::default();
    let model = Model::script([stale, Reply::text("fresh").wait(&finish)]).await;
    let [mut frozen, other] = replicas(&Postgres::shared().database(), &model, |setup| ledger.offer(setup)).await;
    let mut old = frozen.open(named("s", start(agent_with("Pay.", Ledger::bind), "go"))).await;
    old.until(is_delta).await;
    frozen.signal(Signal::STOP);
    gate.open();
    let new = other.open(from_start("s")).await;
    model.wait_for(2).await;

    frozen.signal(Signal::CONT);
    let old = old.finish().await;
    assert_eq!(old.refusal().code(), Code::Unavailable);
    assert!(old.tool_calls().is_empty());
    finish.open();
    assert_eq!(new.finish().await.output(), "fresh");
    let stored = frozen.run(watch("s")).await;
    assert_eq!((stored.text().as_str(), stored.tool_calls().len()), ("fresh", 0));
    assert_eq!((ledger.items().len(), model.count()), (0, 2));
}

#[tokio::test]
async fn any_replica_takes_listeners_answers_and_cancels() {
    let model = Model::start(|request| match request.tool_results().as_slice() {
        [] => Reply::call("ask", "{}"),
        [answer, ..] => Reply::text(answer.to_string()).and_hang(),
    })
    .await;
    let [holder, other] = replicas(&Postgres::shared().database(), &model, |setup| setup).await;
    let mut near = holder.open(with_ask(named("s", start(agent("Ask."), "go")))).await;
    let call = near.tool_call().await;
    let mut far = other.open(from_start("s")).await;
    assert_eq!(far.tool_call().await, call);
    far.answer(&call.call_id, json!(42));
    far.until(is_delta).await;
    assert_eq!(far.text(), "42");

    let busy = other.run(StartRun { session_id: "s".into(), ..start(agent("Say."), "more") }).await;
    assert_eq!(busy.refusal().code(), Code::FailedPrecondition);
    let cancelled = other.client().cancel_run(CancelRunRequest { session_id: "s".into(), ..Default::default() }).await;
    assert_eq!(cancelled.unwrap().into_inner().state(), RunState::Cancelled);
    model.request(1).dropped().await;
    assert_eq!(far.finish().await.all, near.finish().await.all);
}

#[tokio::test]
async fn deleting_a_session_stops_its_run_on_another_replica() {
    let model = Model::start(|_| Reply::hang()).await;
    let [holder, other] = replicas(&Postgres::shared().database(), &model, |setup| setup).await;
    let _run = holder.open(named("s", start(agent("Work."), "go"))).await;
    let request = model.wait_for(1).await;
    other.client().delete_session(DeleteSessionRequest { session_id: "s".into() }).await.unwrap();
    request.dropped().await;
    assert_eq!(get_session(holder.client(), "s").await.unwrap_err().code(), Code::NotFound);
}

#[tokio::test]
async fn collections_files_and_pinned_skills_reach_the_other_replica() {
    let model = Model::start(|request| match request.tool_results().as_slice() {
        [] => Reply::call("load_skill", json!({"skill_name": "greeting"})),
        [skill, ..] => Reply::text(skill.to_string()),
    })
    .await;
    let skill = "---\nname: greeting\ndescription: How to greet.\n---\nAlways say ahoy.\n";
    let with_skill = |setup: Setup| setup.file("skills/greeting/SKILL.md", skill).flag("--skills-dir", "skills");
    let [first, mut second] = replicas(&Postgres::shared().database(), &model, with_skill).await;
    let collect = CollectResourcesRequest { session_id: "s".into(), ..Default::default() };
    let collection_id = second.client().collect_resources(collect).await.unwrap().into_inner().collection_id;
    let agents = vec![agent_with("Greet.", |llm| llm.resources = strings(["local:greeting"]))];
    let create = CreateAgentsRequest { session_id: "s".into(), collection_id, agents, handoff_to: "solo".into() };
    let created = first.client().create_agents(create.clone()).await.unwrap().into_inner();
    assert_eq!(created.handoff_to, "solo");

    // The second replica's cache still has the collection as unspent.
    let unsound = vec![agent_with("Greet.", |llm| llm.resources = strings(["local:none"]))];
    let different = second.client().create_agents(CreateAgentsRequest { agents: unsound, ..create.clone() }).await;
    assert_eq!(different.unwrap_err().code(), Code::FailedPrecondition);
    assert_eq!(second.client().create_agents(create).await.unwrap().into_inner(), created);

    std::fs::remove_dir_all(second.setup.path("skills/greeting")).unwrap();
    second.restart().await;
    let data: Vec<u8> = (0..3_000_000).map(|index| (index % 251) as u8).collect();
    let events = second.run(attach("data.bin", data.clone(), start_agent("s", "solo", "hello"))).await;
    assert!(events.output().contains("Always say ahoy."), "{}", events.output());
    second.kill();
    assert!(artifact(first.client(), "s", "data.bin").await == data);
}

#[tokio::test]
async fn a_replica_that_wakes_lets_go_of_a_run_that_was_only_waiting() {
    let model = Model::start(ask_and_tell).await;
    let [mut frozen, other] = replicas(&Postgres::shared().database(), &model, |setup| setup).await;
    let mut old = frozen.open(with_ask(named("s", start(agent("Ask."), "go")))).await;
    let call = old.tool_call().await;
    frozen.signal(Signal::STOP);
    let new = other.open(old.resume()).await;
    new.answer(&call.call_id, json!(1));
    assert_eq!(new.finish().await.output(), "told 1");

    frozen.signal(Signal::CONT);
    let old = old.finish().await;
    assert_eq!(old.refusal().code(), Code::Unavailable);
    assert_eq!(frozen.run(old.resume()).await.output(), "told 1");
}

#[tokio::test]
async fn a_run_is_steered_and_joined_through_a_replica_that_does_not_hold_it() {
    let model = Model::start(|request| match request.round() {
        0 | 1 => Reply::call("ask_user", json!({"question": "Which?"})),
        _ => Reply::text("done"),
    })
    .await;
    let [holder, other] = replicas(&Postgres::shared().database(), &model, |setup| setup).await;
    let asker = agent_with("Ask.", |llm| llm.ask_user = true);
    let mut run = holder.open(StartRun { interactive: true, ..named("s", start(asker, "go")) }).await;
    let first = run.question().await;

    let remote = other.open(run.resume()).await;
    remote.say("m", "be brief");
    remote.answer(&first.call_id, json!("one"));
    run.question().await;
    let joined = other.run(StartRun { session_id: "s".into(), if_busy: IfBusy::Join.into(), ..ask("two") }).await;
    assert_eq!((joined.output(), run.finish().await.last_sequence() >> 32), ("done", 0));
    assert_eq!(model.request(1).user_text().matches("be brief").count(), 1);
    assert_eq!(model.request(2).tool_results(), [json!({"answer": "two"})]);
}

#[tokio::test]
async fn messages_that_the_holder_has_yet_to_take_count_once_towards_the_limit() {
    let model = Model::script([Reply::call("ask", json!({})), Reply::text("done")]).await;
    let patient = |setup: Setup| setup.env("HANDOFF_LEASE_TIME", "10m");
    let [mut holder, other] = replicas(&Postgres::shared().database(), &model, patient).await;
    let mut run = holder.open(with_ask(named("s", start(agent("Ask."), "go")))).await;
    let call = run.tool_call().await;
    let join = StartRun { session_id: "s".into(), if_busy: IfBusy::Join.into(), ..ask("<0>") };
    let mut remote = other.open(join).await;
    remote.tool_call().await;

    holder.signal(Signal::STOP);
    // With the join's message, `m100` is one too many. `m1` is sent three times.
    for number in [1, 1].into_iter().chain(1..=100) {
        remote.say(&format!("m{number}"), &format!("<{number}>"));
    }
    assert!(remote.finish().await.refusal().message().contains("at most 100 messages"));

    holder.signal(Signal::CONT);
    let remote = other.open(run.resume()).await;
    remote.answer(&call.call_id, json!(1));
    assert_eq!(remote.finish().await.output(), "done");
    let prompt = model.request(1).user_text();
    let read: Vec<_> = (0..=100).filter_map(|number| prompt.find(&format!("<{number}>"))).collect();
    assert!(read.len() == 100 && read.is_sorted() && !prompt.contains("<100>"), "{prompt}");
}
