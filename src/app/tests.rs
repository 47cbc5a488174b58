//! What only a program built on the library can see.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;
use crate::{
    api::wire::{self, delegation_service_client::DelegationServiceClient, run_handoff_response::Event},
    engine::context::Leaf,
};

#[derive(Default)]
struct Counter(AtomicUsize);

#[async_trait::async_trait]
impl LeafFactory for Counter {
    async fn build(&self, leaf: Leaf) -> Result<Leaf, String> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Ok(leaf)
    }
}

#[tokio::test]
async fn a_saved_team_is_prepared_once_for_its_run() {
    // It takes connections and never answers, so the run waits in its node.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let settings = [
        ("HANDOFF_STORE", "memory"),
        ("MODEL_AGENT_NAME", "silent"),
        ("MODEL_AGENT_API_BASE", &url),
        ("HANDOFF_SKILL_HUB_URL", &url),
        ("HANDOFF_CLOUD_GATEWAY", &url),
        ("HANDOFF_IAM_FILE", "no-iam-file"),
    ];
    let variables = Variables::new(settings.map(|(name, value)| (name.into(), value.into())).into());
    let counter = Arc::new(Counter::default());
    let extensions = Extensions { leaf_factory: Some(counter.clone()), ..Extensions::default() };
    let app = App::embedded(variables, extensions).await.unwrap();

    let team = "{name: desk, root_node: only, nodes: [{id: only, type: llm, instruction: Help.}]}";
    let target = Some(wire::start_run::Target::BlueprintText(team.into()));
    let start = wire::StartRun { message: "Hello".into(), target, ..Default::default() };
    let request =
        wire::StreamRunRequest { request: Some(wire::stream_run_request::Request::Start(start)), listen_only: true };
    let mut events = DelegationServiceClient::new(app.routes()).stream_run(request).await.unwrap().into_inner();
    while !matches!(events.message().await.unwrap().unwrap().event, Some(Event::NodeStarted(_))) {}

    assert_eq!(counter.0.load(Ordering::Relaxed), 1);
    app.close().await;
}
