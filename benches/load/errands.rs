//! What users do besides asking the coordinator. Each errand panics unless all of its result is right.

use futures::TryStreamExt;

use crate::{
    proto::{self, RunState, StartRun, node::Kind, run_handoff_response::Event, send_input_request::Input},
    server::Client,
    teams,
    turn::{Run, Turn},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Errand {
    Map,
    Delegate,
    Question,
    Steering,
    LongFile,
    /// Runs a team of the library, finds that run, reads what a node was sent, and forks it.
    Inquiry,
}

impl Errand {
    pub const ALL: [Self; 6] =
        [Self::Map, Self::Delegate, Self::Question, Self::Steering, Self::LongFile, Self::Inquiry];

    pub async fn run(self, client: Client, turn: &Turn) {
        match self {
            Self::Map => map(client, turn).await,
            Self::Delegate => delegate(client, turn).await,
            Self::Question => question(client, turn).await,
            Self::Steering => steering(client, turn).await,
            Self::LongFile => long_file(client, turn).await,
            Self::Inquiry => inquiry(client, turn).await,
        }
    }
}

async fn send(client: &mut Client, run: &Run, input: Input) -> Result<(), tonic::Status> {
    let session_id = run.session_id.clone();
    client.send_input(proto::SendInputRequest { session_id, input: Some(input), ..Default::default() }).await.map(drop)
}

async fn map(client: Client, turn: &Turn) {
    const ITEMS: usize = 20;
    let start = teams::start_map((0..ITEMS).map(|item| format!("{item}\n")).collect(), turn.message());
    turn.check_leaves(&Run::to_end(&client, start).await, ITEMS);
}

async fn delegate(client: Client, turn: &Turn) {
    let lead = Kind::Llm(proto::LlmNode { delegates: teams::ids(1), ..teams::llm() });
    turn.check_leaves(&Run::to_end(&client, teams::start(teams::team(lead, 1), turn.message())).await, 2);
}

async fn question(mut client: Client, turn: &Turn) {
    let team = teams::alone(proto::LlmNode { ask_user: true, ..teams::llm() });
    let mut run = Run::to_end(&client, StartRun { interactive: true, ..teams::start(team, turn.message()) }).await;
    assert!(run.suspended);
    let about = proto::GetRunRequest { session_id: run.session_id.clone(), ..Default::default() };
    let pending = client.get_run(about).await.unwrap().into_inner().pending.remove(0);
    let Some(Event::Question(question)) = pending.event else { panic!("it waits for {pending:?}") };
    let answer = proto::ToolResult { call_id: question.call_id, result_json: "5".into(), is_error: false };
    send(&mut client, &run, Input::ToolResult(answer)).await.unwrap();
    run = run.resume(&client, Default::default()).await;
    run.finish().await.unwrap();
    turn.check_leaves(&run, 1);
}

async fn steering(mut client: Client, turn: &Turn) {
    let mut run = Run::open(&client, teams::start(teams::sequential(3), turn.message())).await.unwrap();
    run.first_text().await.unwrap();
    let message = proto::UserMessage { text: "Be brief.".into(), ..Default::default() };
    let sent = send(&mut client, &run, Input::Message(message)).await;
    let mut was_delivered = false;
    while let Some(event) = run.next().await.unwrap() {
        was_delivered |= matches!(event, Event::MessageDelivered(_));
    }
    // The message may come too late, but then the caller is told.
    let end = run.finished.unwrap();
    assert!(was_delivered || sent.is_err() || !end.warnings.is_empty(), "a message was lost: {}", turn.message());
    assert_eq!((end.state(), end.output.trim_end()), (RunState::Completed, turn.text().trim_end()));
}

async fn long_file(mut client: Client, turn: &Turn) {
    let mut data = vec![0; 1200 << 10];
    fastrand::Rng::with_seed(turn.number as u64).fill(&mut data);
    let start = teams::start(teams::alone(teams::llm()), turn.message());
    let run = Run::to_end(&client, teams::attach("a.bin", data.clone(), start)).await;
    turn.check_leaves(&run, 1);
    let session_id = run.session_id;
    let file = proto::GetArtifactRequest { session_id: session_id.clone(), name: "a.bin".into(), ..Default::default() };
    let parts: Vec<_> = client.get_artifact(file).await.unwrap().into_inner().try_collect().await.unwrap();
    assert!(parts.into_iter().flat_map(|part| part.data).eq(data), "the file has changed");
    client.delete_session(proto::DeleteSessionRequest { session_id }).await.unwrap();
}

async fn inquiry(mut client: Client, turn: &Turn) {
    let team = Some(proto::save_team_request::Team::Blueprint(teams::sequential(2)));
    let name = client.save_team(proto::SaveTeamRequest { team }).await.unwrap().into_inner().name;
    let labels: std::collections::HashMap<_, _> = [("turn".to_owned(), turn.number.to_string())].into();
    let labels = || labels.clone().into_iter().collect();
    let target = Some(proto::start_run::Target::Team(name));
    let run = Run::to_end(&client, StartRun { target, labels: labels(), ..turn.start() }).await;
    turn.check_leaves(&run, 2);

    let listed = client.list_runs(proto::ListRunsRequest { labels: labels(), ..Default::default() }).await.unwrap();
    let [proto::Run { session_id, .. }] = &listed.get_ref().runs[..] else { panic!("{listed:?}") };
    let execution_id = run.deltas.into_keys().next().unwrap();
    let call = proto::GetModelCallRequest { session_id: session_id.clone(), execution_id, ..Default::default() };
    assert!(client.get_model_call(call).await.unwrap().get_ref().request_json.contains(&turn.message()));

    let fork = Some(proto::Fork { session_id: session_id.clone(), from_node: "n1".into(), ..Default::default() });
    turn.check_leaves(&Run::to_end(&client, StartRun { fork, ..Default::default() }).await, 2);
    let usage = client.get_usage(proto::GetUsageRequest { labels: labels(), ..Default::default() }).await.unwrap();
    assert_eq!(usage.into_inner().total.unwrap().runs, 2);
}
