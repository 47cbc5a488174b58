//! `ListRuns`.

use std::time::{Duration, SystemTime};

use super::*;

fn passes(run: &Run, filter: &ListRunsRequest) -> bool {
    let time = |time: prost_types::Timestamp| SystemTime::try_from(time).unwrap();
    let started = time(run.start_time.unwrap());
    (filter.session_id.is_empty() || run.session_id == filter.session_id)
        && filter.labels.iter().all(|(key, value)| run.labels.get(key) == Some(value))
        && (filter.states.is_empty() || filter.states.contains(&run.state))
        && (filter.team.is_empty() || run.team == filter.team || run.team.starts_with(&format!("{}@", filter.team)))
        && filter.since.is_none_or(|since| started >= time(since))
        && filter.until.is_none_or(|until| started < time(until))
}

/// There are more runs with each common label than one page looks at.
#[tokio::test]
async fn every_filter_gives_just_the_runs_that_pass_it_newest_first() {
    let model = Model::start(obey).await;
    for (_, setup) in Database::each() {
        let server = setup.model(&model).start().await;
        save(&server, DESK).await;
        let (mut random, mut made) = (fastrand::Rng::with_seed(7), Vec::new());
        for index in 0..180 {
            let (message, state) =
                if random.u8(..9) == 0 { ("fail", RunState::Failed) } else { ("go", RunState::Completed) };
            let (mut start, team) = match random.u8(..9) {
                0 => (super::start(agent("Answer."), message), "solo"),
                _ => (from_library("desk", message), "desk@1"),
            };
            let rarely = |chance: u8| if chance == 0 { "rare" } else { "usual" };
            start = labelled(&[("a", rarely(random.u8(..9))), ("b", rarely(random.u8(..9)))], start);
            (start.session_id, start.run_id) = (format!("s{}", index / 6), format!("r{index}"));
            made.push((start.run_id.clone(), start.session_id.clone(), start.labels.clone(), team.to_owned(), state));
            assert_eq!(server.run(start).await.state(), state);
        }
        assert_eq!(server.run(with_ask(from_library("desk", "go"))).await.state(), RunState::Suspended);
        let mut waiting = server.open(with_ask(from_library("desk", "go"))).await;
        waiting.tool_call().await;

        let all = list(server.client(), ListRunsRequest::default()).await;
        assert_eq!((all[0].state(), all[1].state()), (RunState::Running, RunState::Suspended));
        let facts =
            |run: &Run| (run.run_id.clone(), run.session_id.clone(), run.labels.clone(), run.team.clone(), run.state());
        assert_eq!(all[2..].iter().rev().map(facts).collect::<Vec<_>>(), made);

        let mut found = 0;
        for _ in 0..60 {
            let mut filter = ListRunsRequest { page_size: random.u32(7..60), ..Default::default() };
            for key in ["a", "b"] {
                let value = random.choice([None, Some("usual"), Some("usual"), Some("rare")]).unwrap();
                filter.labels.extend(value.map(|value| (key.to_owned(), value.to_owned())));
            }
            filter.team = random.choice(["", "", "desk", "desk@1", "desk@2", "solo"]).unwrap().into();
            filter.session_id = random.choice(["", "", "", "", "s3"]).unwrap().into();
            filter.states = random.choice([&[][..], &[], &[3], &[1], &[2, 4], &[3, 4]]).unwrap().to_vec();
            filter.since = all[random.usize(100..all.len())].start_time.filter(|_| random.u8(..3) == 0);
            filter.until = all[random.usize(..100)].start_time.filter(|_| random.u8(..3) == 0);
            let expected: Vec<_> = all.iter().filter(|run| passes(run, &filter)).cloned().collect();
            found += expected.len();
            assert_eq!(list(server.client(), filter.clone()).await, expected, "{filter:?}");
        }
        assert!(found > 500, "{found}");
    }
}

#[tokio::test]
async fn a_deleted_sessions_runs_leave_the_list_at_once_and_the_index_soon() {
    let model = Model::start(obey).await;
    for (database, setup) in Database::each() {
        let server = setup.model(&model).start().await;
        for session in ["kept", "gone"] {
            let start = StartRun { session_id: session.into(), ..start(agent("Answer."), "go") };
            server.run(labelled(&[("secret", session)], start)).await.output();
        }
        server.client().delete_session(DeleteSessionRequest { session_id: "gone".into() }).await.unwrap();
        let runs = list(server.client(), ListRunsRequest::default()).await;
        assert_eq!(runs.iter().map(|run| run.session_id.as_str()).collect::<Vec<_>>(), ["kept"]);
        eventually("the sweep", async || database.number("SELECT COUNT(DISTINCT run) FROM run_terms") == 1).await;
        assert_eq!(database.count("run_terms", "value", "secret=kept"), 1);
    }
}

#[tokio::test]
async fn long_runs_make_a_page_shorter() {
    let server = Server::with_model(&Model::start(obey).await).await;
    for _ in 0..3 {
        server.run(start(agent("Answer."), &"a".repeat(900_000))).await.finished();
    }
    let page = server.client().list_runs(ListRunsRequest::default()).await.unwrap().into_inner();
    assert_eq!((page.runs.len(), page.next_page_token.is_empty()), (2, false));
    assert_eq!(list(server.client(), ListRunsRequest::default()).await.len(), 3);
}

#[tokio::test]
async fn bad_labels_and_filters_are_refused_by_name() {
    let model = Model::start(obey).await;
    let server = Server::with_model(&model).await;
    for label in [("a=b", "c"), ("", "c"), ("a", ""), ("a", "line\nbreak"), ("a", &"x".repeat(129))] {
        assert_has(server.run(labelled(&[label], ask("go"))).await.refusal().message(), &["labels["]);
    }
    let many = StartRun { labels: (0..9).map(|key| (key.to_string(), "x".into())).collect(), ..ask("go") };
    assert_has(server.run(many).await.refusal().message(), &["at most 8"]);

    let (now, any) = (SystemTime::now(), ListRunsRequest::default);
    let backwards =
        ListRunsRequest { since: Some(now.into()), until: Some((now - Duration::from_secs(1)).into()), ..any() };
    let token = ListRunsRequest { page_token: "next".into(), ..any() };
    for (filter, field) in
        [(backwards, "until"), (token, "page_token"), (ListRunsRequest { states: vec![0], ..any() }, "states")]
    {
        let refusal = server.client().list_runs(filter).await.unwrap_err();
        assert!(refusal.code() == Code::InvalidArgument && refusal.message().starts_with(field), "{refusal}");
    }

    let retried = StartRun { session_id: "s".into(), run_id: "r".into(), ..ask("go") };
    let labels = [("a", "1"), ("b", "2"), ("c", "3")];
    for _ in 0..2 {
        server.run(labelled(&labels, retried.clone())).await.output();
    }
    assert_eq!(model.count(), 1);
    assert_eq!(server.run(labelled(&labels[1..], retried)).await.refusal().code(), Code::AlreadyExists);
}

#[tokio::test]
async fn no_tenant_sees_anothers_runs_usage_or_teams() {
    fn of<T>(tenant: &str, message: T) -> tonic::Request<T> {
        let mut request = tonic::Request::new(message);
        request.metadata_mut().insert("authorization", format!("Bearer {tenant}-0123456789abcdef").parse().unwrap());
        request
    }
    let model = Model::start(obey).await;
    let tokens = "acme acme-0123456789abcdef\nglobex globex-0123456789abcdef\n";
    let server =
        Server::setup().model(&model).file("tokens", tokens).env("HANDOFF_TOKENS_FILE", "tokens").start().await;
    let mut client = server.client();
    client.save_team(of("acme", team_text(DESK))).await.unwrap();
    assert_eq!(
        client
            .delete_team(of("globex", DeleteTeamRequest { name: "desk".into() }))
            .await
            .unwrap()
            .get_ref()
            .version_count,
        0
    );

    for (tenant, count) in [("acme", 1), ("globex", 0)] {
        let start = StartRun { session_id: "s".into(), run_id: "r".into(), ..from_library("desk", "go") };
        let token = format!("Bearer {tenant}-0123456789abcdef");
        let events = Stream::open(server.client(), start, &[("authorization", &token)]).await.finish().await;
        let run = GetRunRequest { run_id: "r".into(), ..Default::default() };
        let collected = client.collect_resources(of(tenant, CollectResourcesRequest::default())).await.unwrap();
        let seen = [
            usize::from(events.status.is_none()),
            client.list_runs(of(tenant, ListRunsRequest::default())).await.unwrap().get_ref().runs.len(),
            client.get_run(of(tenant, run)).await.iter().count(),
            client.get_usage(of(tenant, GetUsageRequest::default())).await.unwrap().into_inner().total.unwrap().runs
                as usize,
            client.list_teams(of(tenant, ListTeamsRequest::default())).await.unwrap().get_ref().teams.len(),
            client.get_team(of(tenant, GetTeamRequest { name: "desk@1".into() })).await.iter().count(),
            collected.get_ref().resources.iter().filter(|resource| resource.r#ref == "team:desk").count(),
        ];
        assert_eq!(seen, [count; 7], "{tenant}");
    }
}

#[tokio::test]
async fn the_runs_of_a_released_store_are_listed_read_and_summed() {
    let fixture = |name| format!("{}/tests/data/stores/{name}", env!("CARGO_MANIFEST_DIR"));
    let on_file = Server::setup().file("store.db", std::fs::read(fixture("0.1.0.db")).unwrap());
    let postgres = Database::postgres();
    postgres.execute(&format!("\\include '{}'", fixture("0.1.0.sql")));
    for (database, setup) in [(Database::sqlite(&on_file), on_file), (postgres, Server::setup())] {
        let forever = [("HANDOFF_SESSION_RETENTION", "90years"), ("HANDOFF_EVENT_RETENTION", "90years")];
        let server = database.serve(setup).envs(forever).start().await;
        let all = list(server.client(), ListRunsRequest::default()).await;
        assert_eq!(all.len() as i64, database.number("SELECT COUNT(*) FROM runs"));

        let only = ListRunsRequest { states: vec![RunState::Completed.into()], ..Default::default() };
        let completed = list(server.client(), only).await;
        assert_eq!(completed.len() as i64, database.number("SELECT COUNT(*) FROM runs WHERE state = 2"));
        let Run { session_id, run_id, .. } = completed[0].clone();
        let details = server.client().get_run(GetRunRequest { session_id, run_id, ..Default::default() }).await;
        let details = details.unwrap().into_inner();
        assert!(details.blueprint.is_some() && details.executions.len() > 1, "{details:?}");

        let by_node = GetUsageRequest { group_by: UsageGrouping::Node.into(), ..Default::default() };
        let sums = server.client().get_usage(by_node).await.unwrap().into_inner();
        assert_eq!((sums.groups[0].key.as_str(), &sums.groups[0].usage), ("", &sums.total.unwrap().usage));
    }
}
