//! `run_code` and `coding` on AgentKit's sandbox.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{Bench, scope_of};
use crate::support::{
    cloud::{Answer, Provider, recorded_body},
    events::Run,
    proto::{DeleteSessionRequest, StartRun},
    skills::assert_has,
};

const FILE: &str = "agentkit-sandbox";
const TOOL_ID: (&str, &str) = ("AGENTKIT_TOOL_ID", "t-test");

fn payload(body: &Value) -> Value {
    serde_json::from_str(body["OperationPayload"].as_str().unwrap()).unwrap()
}

fn answer(result: Value) -> Answer {
    Answer::result(json!({"Result": result.to_string()}))
}

/// Checks the latest call against a capture's, but for the remote session's name.
fn assert_invoked_as(bench: &Bench, name: &str) {
    let comparable = |mut body: Value| {
        body["OperationPayload"] = payload(&body);
        body["UserSessionId"].take();
        body
    };
    let (wanted, sent) =
        (&bench.cloud.case(FILE, name)["exchanges"][0]["request"], bench.cloud.requests().pop().unwrap());
    assert_eq!((sent.url.as_str(), &sent.signed), (wanted["url"].as_str().unwrap(), &scope_of(wanted)));
    assert_eq!(sent.header("x-security-token"), "test-session-token");
    assert_eq!(comparable(sent.json), comparable(recorded_body(wanted)));
}

#[tokio::test]
async fn code_runs_in_the_remote_sandbox() {
    for provider in Provider::BOTH {
        let bench = Bench::start(provider, &[TOOL_ID]).await;
        assert_eq!(bench.replay(FILE, "run_python").await["data"]["outputs"][0]["text"], "2\n");
        assert_invoked_as(&bench, "run_python");
        if provider == Provider::BytePlus {
            continue;
        }
        assert_eq!(bench.replay(FILE, "run_bash").await, json!({"output": "2\n"}));
        assert_invoked_as(&bench, "run_bash");
        assert_has(&bench.replay(FILE, "run_error").await["error"], "InvalidResource.NotFound: no such tool");
        assert_has(&bench.replay(FILE, "run_bad_timeout").await["error"], "timeout is 301; give 1 to 300");

        let plot = json!({"code": "plot()", "language": "Python"});
        bench.cloud.on("InvokeTool", |_| Answer::bytes("").status(503));
        assert_has(&bench.call("run_code", plot.clone()).await["error"], "HTTP 503");
        assert_eq!(bench.cloud.requests().len(), 4, "code that may have run is not sent again");

        bench.cloud.on("InvokeTool", |_| answer(json!({"data": {"outputs": [{"data": {"image/png": "iVBORyEh\n"}}]}})));
        assert_eq!(bench.call("run_code", plot).await["data"]["outputs"][0]["data"]["image/png"]["file"], "plot.png");
        assert_eq!(bench.file("plot.png").await, b"\x89PNG!!");
        assert_eq!(payload(&bench.cloud.requests()[4].json)["kernel_name"], "python3");
    }
}

#[tokio::test]
async fn each_session_of_each_tenant_has_its_own_remote_session() {
    let bench = Bench::start(Provider::Volcengine, &[TOOL_ID, ("HANDOFF_TRUST_TENANT_HEADER", "true")]).await;
    bench.cloud.on("InvokeTool", |_| answer(json!({})));
    let remote_session = async |tenant: &str, session: &str| {
        let request = Bench::request("veadk_tool:run_code", "run_code", json!({"code": "1", "language": "python3"}));
        let request = StartRun { session_id: session.to_owned(), ..request };
        Run::open(bench.server.client(), request, &[("x-tenant-id", tenant)]).await.finish().await.output();
        bench.cloud.requests().pop().unwrap().json["UserSessionId"].as_str().unwrap().to_owned()
    };
    let first = remote_session("a", "b_c").await;
    assert_eq!(remote_session("a", "b_c").await, first);
    let mut all = HashSet::from([first, remote_session("a_b", "c").await, remote_session("z", "b_c").await]);

    let mut delete = tonic::Request::new(DeleteSessionRequest { session_id: "b_c".to_owned() });
    delete.metadata_mut().insert("x-tenant-id", "a".parse().unwrap());
    bench.server.client().delete_session(delete).await.unwrap();
    all.insert(remote_session("a", "b_c").await);
    assert_eq!(all.len(), 4);
}

/// Runs the latest launcher with a local Python, on a stand-in for the image's agent.
async fn launch(bench: &Bench, agent: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let home = folder.path().to_str().unwrap();
    std::fs::write(folder.path().join("agent.py"), agent).unwrap();
    let code = payload(&bench.cloud.requests().pop().unwrap().json)["code"].as_str().unwrap().to_owned();
    let code = code.replace("/home/gem/veadk_skills", home);
    let mut python = tokio::process::Command::new("python3");
    python
        .args(["-c", &code.replace(r#"["python","#, r#"["python3","#)])
        .env("SRV_PYTHONPATH", "/srv")
        .env("PYTHONUTF8", "1");
    let output = python.output().await.expect("this test needs python3");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn coding_starts_the_remote_agent_with_the_prompt_as_text() {
    let variables = [TOOL_ID, ("AGENTKIT_TOOL_ID_OPENCODE", "t-coder"), ("SKILL_SPACE_ID", "ss-1")];
    let bench = Bench::start(Provider::Volcengine, &variables).await;
    assert_eq!(bench.replay(FILE, "coding").await, json!({"result": "2"}));
    let sent = bench.cloud.requests().remove(0).json;
    assert_eq!(
        (&sent["ToolId"], &sent["Ttl"], &payload(&sent)["timeout"]),
        (&json!("t-coder"), &Value::Null, &json!(900))
    );

    let prompt = "写 \"\"\" ''' {0} $(echo) \\n\nend";
    bench.call("coding", json!({"workflow_prompt": prompt})).await;
    let agent = "import json, os, sys\n\
        names = ['SKILL_SPACE_ID', 'TOOL_USER_SESSION_ID', 'PYTHONPATH']\n\
        print(json.dumps(sys.argv[1:] + [os.environ[name].split(':')[0] for name in names]))";
    let seen: Value = serde_json::from_str(&launch(&bench, agent).await).unwrap();
    assert_eq!(seen, json!([prompt, "ss-1", sent["UserSessionId"], "/srv"]));
    assert_eq!(launch(&bench, "raise SystemExit('broken')").await, "broken\nThe agent ended with status 1.\n");

    let failure = json!({"success": false, "message": "error", "data": {"outputs": [{"ename": "FileNotFoundError"}]}});
    bench.cloud.on("InvokeTool", move |_| answer(failure.clone()));
    let result = bench.call("coding", json!({"workflow_prompt": "wait", "timeout": 11})).await;
    assert_eq!(result["error"], "the coding agent failed: error: FileNotFoundError");
    assert_eq!(launch(&bench, "import time; time.sleep(600)").await, "The agent ran out of time.\n");
}
