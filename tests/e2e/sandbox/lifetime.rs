//! How workers are shared and bounded, and that nothing outlives its call or its server.

use std::{fs, time::Duration};

use rustix::process::Signal;
use serde_json::json;

use crate::support::{
    Server,
    events::Run,
    eventually,
    proto::{Budget, Cancel, RunState, StartRun},
    python::*,
    server::Setup,
};

/// Says that it has started, and ends when the test lets it.
const WAIT: &str = "import os, time
def f():
    open('started', 'w').close()
    while not os.path.exists('go'): time.sleep(0.01)";

fn without_spares() -> Setup {
    Server::setup().env("HANDOFF_SANDBOX_SPARES", "0").env("HANDOFF_SANDBOX_TIMEOUT", "10m")
}

fn waiting() -> StartRun {
    calling([tool(WAIT)], [call("f", json!({}))])
}

fn waiting_with_children() -> StartRun {
    running([json!({"language": "bash", "code": "(setsid sleep 200 &); nohup sleep 200 & : > started; wait"})])
}

/// Two tools with the same code, each of which counts the calls that its worker has seen.
fn counting(names: impl IntoIterator<Item = &'static str>) -> StartRun {
    let code = "calls = []\ndef count():\n    calls.append(1)\n    return len(calls)\nf = g = count";
    calling([tool(code), named_tool("g", code)], names.into_iter().map(|name| call(name, json!({}))))
}

#[tokio::test]
async fn a_worker_serves_one_tool_in_one_run_and_ends_with_it() {
    let lab = Lab::start(without_spares()).await;
    for _ in 0..2 {
        assert_eq!(lab.run(counting(["f", "f", "g"])).await, [1, 2, 1].map(|count| json!({"result": count})));
    }

    let meddle = "import json\nfrom textwrap import dedent as f\njson.marked = True";
    assert_eq!(lab.call(meddle, json!({"text": "  a"})).await, json!({"result": "a"}));
    let look = "import json, textwrap\ndef f(): return [hasattr(json, 'marked'), textwrap.dedent.__name__]";
    assert_eq!(lab.call(look, json!({})).await, json!({"result": [false, "dedent"]}));
    lab.nothing_is_left().await;
}

#[tokio::test]
async fn subprocesses_end_with_their_call() {
    let lab = Lab::start(without_spares()).await;
    let result = lab.run_code("bash", "(setsid sleep 200 &); nohup sleep 200 & echo done").await;
    assert_eq!(result["stdout"], "done\n");
    lab.nothing_is_left().await;
}

#[tokio::test]
async fn cancelling_or_a_deadline_leaves_nothing_behind() {
    let lab = Lab::start(without_spares()).await;
    for start in [waiting(), waiting_with_children()] {
        let run = lab.server.open(start.clone()).await;
        lab.folders_with("started", 1).await;
        assert!(!lab.processes().is_empty());
        run.send(Cancel {});
        assert_eq!(run.finish().await.state(), RunState::Cancelled);
        lab.nothing_is_left().await;

        let budget = Budget { timeout: Duration::from_secs(1).try_into().ok(), ..Default::default() };
        assert_eq!(lab.server.run(StartRun { budget: Some(budget), ..start }).await.state(), RunState::BudgetExceeded);
        lab.nothing_is_left().await;
    }
}

#[tokio::test]
async fn the_servers_end_leaves_nothing_behind() {
    for signal in [Signal::KILL, Signal::TERM] {
        let setup = without_spares().unset("HANDOFF_SANDBOX_SPARES").env("HANDOFF_DRAIN_TIMEOUT", "100ms");
        let mut lab = Lab::start(setup).await;
        // The first call leaves a stopped worker, which would never notice by itself that the server has gone.
        let tools = [named_tool("g", "def g(): pass"), tool(WAIT)];
        let _function = lab.server.open(calling(tools, [call("g", json!({})), call("f", json!({}))])).await;
        let _program = lab.server.open(waiting_with_children()).await;
        lab.folders_with("started", 2).await;
        lab.server.signal(signal);
        lab.server.exited().await;
        lab.nothing_is_left().await;
        let scratch = lab.server.setup.path("scratch");
        eventually("the root folder to go", async || fs::read_dir(&scratch).unwrap().next().is_none()).await;
    }
}

#[tokio::test]
async fn the_folder_of_a_server_that_is_long_gone_is_removed() {
    let setup = Server::setup().file("scratch/handoff-sandbox-gone/a", "").file("scratch/handoff-sandbox-live/a", "");
    let [gone, live] = ["gone", "live"].map(|name| setup.path(format!("scratch/handoff-sandbox-{name}")));
    let folders = [&gone, &live].map(|path| fs::File::open(path).unwrap());
    folders.iter().for_each(|folder| folder.set_modified(std::time::UNIX_EPOCH).unwrap());
    folders[1].lock().unwrap();
    let lab = Lab::start(setup).await;
    assert!(lab.capability().await.available);
    eventually("the folder to go", async || !gone.exists()).await;
    assert!(live.exists());
}

#[tokio::test]
async fn a_call_that_gets_no_worker_in_time_names_the_limit() {
    for limit in ["HANDOFF_SANDBOX_WORKERS", "HANDOFF_SANDBOX_TENANT_WORKERS"] {
        let lab = Lab::start(without_spares().env(limit, "1").env("HANDOFF_SANDBOX_WAIT", "100ms")).await;
        let first = lab.server.open(waiting()).await;
        let folder = lab.folders_with("started", 1).await.remove(0);
        assert_error(&lab.run_code("bash", "echo 1").await, &[limit]);
        fs::write(folder.join("go"), "").unwrap();
        first.finish().await.output();
        assert_eq!(lab.run_code("bash", "echo 1").await["stdout"], "1\n");

        // A suspended worker counts too, and has to give way.
        assert_eq!(lab.run(counting(["f", "f", "g", "f"])).await, [1, 2, 1, 1].map(|count| json!({"result": count})));
    }
}

#[tokio::test]
async fn a_tenant_at_its_limit_does_not_hold_up_another() {
    let setup = without_spares().env("HANDOFF_SANDBOX_TENANT_WORKERS", "1").env("HANDOFF_SANDBOX_WAIT", "100ms");
    let lab = Lab::start(setup.env("HANDOFF_TRUST_TENANT_HEADER", "true")).await;
    let open = async |tenant, start| Run::open(lab.server.client(), start, &[("x-tenant-id", tenant)]).await;
    let quick = async |tenant| results(&open(tenant, running([json!({"code": "print(1)"})])).await.finish().await);

    let _busy = open("a", waiting()).await;
    lab.folders_with("started", 1).await;
    assert_error(&quick("a").await[0], &["HANDOFF_SANDBOX_TENANT_WORKERS"]);
    assert_eq!(quick("b").await[0]["stdout"], "1\n");
}

#[tokio::test]
async fn more_calls_than_workers_all_finish() {
    let lab = Lab::start(without_spares().env("HANDOFF_SANDBOX_WORKERS", "2")).await;
    let code = "seen = set()\ndef f(n: int):\n    seen.add(n)\n    return sorted(seen)";
    let session =
        async |n| lab.run(calling([tool(code)], [call("f", json!({"n": n})), call("f", json!({"n": n}))])).await;
    for (n, results) in futures::future::join_all((0..8).map(session)).await.into_iter().enumerate() {
        assert_eq!(results, [json!({"result": [n]}), json!({"result": [n]})]);
    }
    lab.nothing_is_left().await;
}

#[tokio::test]
async fn calls_that_were_still_queued_at_a_shutdown_run_after_it() {
    use crate::support::{Model, Reply, teams::*};

    let code = "import time\ndef f(seconds: int) -> int:\n    time.sleep(seconds)\n    return seconds";
    let call = json!({"seconds": 0});
    let model = Model::start(move |request| match request.round() {
        0 => Reply::call("f", json!({"seconds": 600})).and_call("f", &call).and_call("f", &call),
        _ => Reply::text("Done."),
    })
    .await;
    let limits = [("HANDOFF_SANDBOX_WORKERS", "1"), ("HANDOFF_DRAIN_TIMEOUT", "100ms")];
    let mut server = without_spares().model(&model).envs(limits).start().await;
    let team = agent_with("Call.", |llm| llm.python_tools.push(tool(code)));
    let mut run = server.open(start(team, "go")).await;
    run.tool_call().await;
    server.signal(rustix::process::Signal::TERM);
    let resume = run.finish().await.resume();
    server.exited().await;

    server.restart().await;
    assert_eq!(server.run(resume).await.output(), "Done.");
    let results = model.request(1).tool_results();
    assert_error(&results[0], &["outcome is unknown"]);
    assert_eq!(results[1..], [json!({"result": 0}), json!({"result": 0})]);
}
