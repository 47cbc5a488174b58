//! The documented grpcurl and curl commands, run as they are printed but for the address.

use serde_json::json;
use tonic_reflection::pb::v1alpha::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest,
};

use super::*;

/// What the page's commands print, in order.
async fn run_examples(page: &str, server: &Server) -> Vec<(String, String)> {
    let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let mut outputs = Vec::new();
    for block in blocks.filter(|block| block.starts_with("grpcurl") || block.starts_with("curl")) {
        let script = block.replace("127.0.0.1:50051", &server.address);
        let output =
            tokio::process::Command::new("bash").args(["-euc", &script]).env("no_proxy", "*").output().await.unwrap();
        assert!(output.status.success(), "{block}\n{}", String::from_utf8_lossy(&output.stderr));
        outputs.push((block.to_owned(), String::from_utf8(output.stdout).unwrap()));
    }
    outputs
}

#[tokio::test]
async fn every_rpc_has_an_example_that_works() {
    let model =
        Model::start(|request| match (request.tool_names().contains(&"weather"), request.tool_results().first()) {
            (true, None) => Reply::call("weather", json!({"city": "Oslo"})),
            (true, Some(result)) => Reply::text(format!("It is {}.", result["sky"].as_str().unwrap())),
            _ => Reply::text("a real reply"),
        })
        .await;
    let server = Server::with_model(&model).await;
    let outputs = run_examples(include_str!("../../../docs/api.md"), &server).await;
    let expected = [
        ("describe", "Lists the skills, knowledge bases and tools on offer"),
        ("Health/Check", "SERVING"),
        ("/CollectResources", "\"collectionId\": \"resources_"),
        ("/CreateAgents", "AGENT_STATUS_CREATED"),
        ("/RunHandoff", "\"output\": \"a real reply\""),
        ("/RunHandoff", "runSuspended"),
        ("/RunHandoff", "\"output\": \"It is clear.\""),
        ("/ListTools", "reuse_agent"),
        ("/CallTool", "\"handoffTo\": \"poet\""),
        ("/GetSession", "notes.txt"),
        ("/GetArtifact", "\"data\": \"aGVsbG8=\""),
        ("/CancelRun", "RUN_STATE_COMPLETED"),
        ("/DeleteSession", "{}"),
        ("/SaveTeam", "\"version\": 1"),
        ("/CheckTeam", "\"field\": \"nodes[0].resources[0]\""),
        ("/ListTeams", "Writes short poems."),
        ("/GetTeam", "You write short poems."),
        ("/RunHandoff", "\"output\": \"a real reply\""),
        ("/ListRuns", "\"team\": \"poet@1\""),
        ("/GetRun", "\"outputStart\": \"a real reply\""),
        ("/GetModelCall", "You write short poems."),
        ("/GetUsage", "\"key\": \"poet/write\""),
        ("/DeleteTeam", "\"versionCount\": 1"),
    ];
    assert_eq!(outputs.len(), expected.len());
    for ((command, output), (rpc, printed)) in outputs.iter().zip(expected) {
        assert!(command.contains(rpc) && output.contains(printed), "{command}\n{output}");
    }
    let readme = run_examples(include_str!("../../../README.md"), &server).await;
    let curl = run_examples(include_str!("../../../docs/protocols.md"), &server).await;
    for (command, output) in readme.iter().chain(&curl) {
        assert!(output.contains(r#""output":"a real reply""#), "{command}\n{output}");
    }
    assert_eq!((readme.len(), curl.len()), (1, 2));
}

#[tokio::test]
async fn the_older_reflection_protocol_is_served_too() {
    let server = Server::setup().start().await;
    let message_request = Some(MessageRequest::ListServices(String::new()));
    let requests = futures::stream::iter([ServerReflectionRequest { message_request, ..Default::default() }]);
    let mut responses =
        ServerReflectionClient::new(server.channel()).server_reflection_info(requests).await.unwrap().into_inner();
    assert!(format!("{:?}", responses.message().await.unwrap()).contains("handoff.v1.DelegationService"));
}
