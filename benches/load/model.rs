//! A scripted chat-completions server, on a thread of its own. Markers in the user's message steer it:
//!
//! | Marker | Meaning |
//! |---|---|
//! | `[shape=par8]` | The team that the coordinator designs. |
//! | `[turn=7]` | Goes into every chunk, so that text in the wrong stream shows. |
//! | `[chunks=64]`, `[gap_ms=5]` | The length and pace of a leaf's reply. With no gap it is one write. |
//! | `[stamp=1]` | Each chunk is the time at which it was sent. |
//! | `[hold=1]` | A leaf stops after its first chunk, until [`Model::release`]. |
//! | `[fault=stall]`, `cut`, `busy` | What the turn's first leaf request meets. |

use std::{
    collections::{HashMap, HashSet},
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, SystemTime},
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::post,
    serve::ListenerExt,
};
use futures::{StreamExt, future, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpSocket, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::turn::{CHUNKS, Shape, chunk_text};

pub struct Model {
    pub url: String,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    request_bytes: AtomicUsize,
    faulted_turns: Mutex<HashSet<usize>>,
    released: CancellationToken,
    stopped: CancellationToken,
}

impl Model {
    pub fn start() -> Self {
        let shared = Arc::<Shared>::default();
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}/v1", socket.local_addr().unwrap());
        let listener = socket.listen(4096).unwrap().into_std().unwrap();
        let app = Router::new().route("/v1/chat/completions", post(reply)).layer(DefaultBodyLimit::disable());
        let app = app.with_state(shared.clone());
        let serve = shared.stopped.clone().run_until_cancelled_owned(async {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            axum::serve(listener.tap_io(|socket| drop(socket.set_nodelay(true))), app).await.unwrap();
        });
        std::thread::spawn(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(serve)
        });
        Self { url, shared }
    }

    /// Of all request bodies so far.
    pub fn request_bytes(&self) -> usize {
        self.shared.request_bytes.load(Ordering::Relaxed)
    }

    pub fn release(&self) {
        self.shared.released.cancel();
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.shared.stopped.cancel();
    }
}

/// The clock of stamped chunks, which other processes can read too.
pub fn micros() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}

fn text_of(message: &Value) -> String {
    match &message["content"] {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        content => content.as_str().unwrap_or_default().to_owned(),
    }
}

struct Markers(HashMap<String, String>);

impl Markers {
    /// The system message counts, since a leaf may get its task only there. The newest marker wins.
    fn read(messages: &[Value]) -> Self {
        let texts: Vec<_> =
            messages.iter().filter(|m| m["role"] == "system" || m["role"] == "user").map(text_of).collect();
        let pairs =
            texts.iter().flat_map(|text| text.split('[')).filter_map(|rest| rest.split_once(']')?.0.split_once('='));
        Self(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    fn number(&self, name: &str) -> Option<usize> {
        self.text(name)?.parse().ok()
    }
}

/// The coordinator collects and then creates. A leaf that is offered `add`, `ask_user` or `delegate` calls it once.
fn next_call(request: &Value, messages: &[Value], markers: &Markers) -> Option<(&'static str, Value)> {
    let offers =
        |name: &str| request["tools"].as_array().into_iter().flatten().any(|tool| tool["function"]["name"] == name);
    let asked = messages.iter().rposition(|message| message["role"] == "user").unwrap();
    let result = messages[asked..].iter().rfind(|message| message["role"] == "tool");
    match result {
        None if offers("collect_resources") => Some(("collect_resources", json!({}))),
        Some(collected) if offers("create_agents") => {
            // Frameworks nest and escape their tool results in different ways.
            let collected = text_of(collected);
            let mut words =
                collected.split(|c: char| !(c.is_alphanumeric() || "_-".contains(c))).filter(|w| !w.is_empty());
            let id = words.find(|word| *word == "collection_id").and_then(|_| words.next());
            let shape: Shape = clap::ValueEnum::from_str(markers.text("shape")?, false).unwrap();
            let agent = json!({"name": "worker", "task": text_of(&messages[asked]), "root_node": "root", "nodes": shape.nodes()});
            Some(("create_agents", json!({"collection_id": id, "agents": [agent], "handoff_to": "worker"})))
        }
        None if offers("add") => Some(("add", json!({"a": 2, "b": 3}))),
        None if offers("ask_user") => Some(("ask_user", json!({"question": "What is 2 and 3?"}))),
        None if offers("delegate") => Some(("delegate", json!({"node": "n0", "task": text_of(&messages[asked])}))),
        // A leaf whose tool failed has nothing to say, so that its turn does not count.
        Some(sum) if !text_of(sum).contains('5') || text_of(sum).contains("error") => Some(("wrong_sum", json!({}))),
        _ => None,
    }
}

fn event(rest: &str) -> String {
    format!(
        "data: {{\"id\":\"chatcmpl-1\",\"created\":1700000000,\"model\":\"scripted\",\"object\":\"chat.completion.chunk\",{rest}}}\n\n"
    )
}

fn delta(delta: &str, finish_reason: &str) -> String {
    event(&format!(r#""choices":[{{"index":0,"delta":{delta},"finish_reason":{finish_reason}}}]"#))
}

fn ending(finish_reason: &str) -> String {
    let usage = r#""choices":[],"usage":{"prompt_tokens":1000,"completion_tokens":64,"total_tokens":1064}"#;
    delta("{}", &format!("{finish_reason:?}")) + &event(usage) + "data: [DONE]\n\n"
}

async fn reply(State(shared): State<Arc<Shared>>, body: Bytes) -> Response {
    shared.request_bytes.fetch_add(body.len(), Ordering::Relaxed);
    let request: Value = serde_json::from_slice(&body).unwrap();
    let messages = request["messages"].as_array().unwrap();
    let markers = Markers::read(messages);
    let events = |body: Body| ([("content-type", "text/event-stream")], body).into_response();
    if let Some((name, arguments)) = next_call(&request, messages, &markers) {
        let function = json!({"name": name, "arguments": arguments.to_string()});
        let call =
            json!({"index": 0, "id": format!("call_{}", messages.len()), "type": "function", "function": function});
        let call = json!({"role": "assistant", "tool_calls": [call]}).to_string();
        return events((delta(&call, "null") + &ending("tool_calls")).into());
    }

    let (turn, chunks) = (markers.number("turn").unwrap_or(0), markers.number("chunks").unwrap_or(CHUNKS));
    let gap = Duration::from_millis(markers.number("gap_ms").unwrap_or(0) as u64);
    let (stamp, hold) = (markers.text("stamp").is_some(), markers.text("hold").is_some());
    let chunk = move |index: usize| {
        let text = if stamp { format!("{} ", micros()) } else { chunk_text(turn, index) };
        let role = if index == 0 { r#""role":"assistant","# } else { "" };
        let event = delta(&format!(r#"{{{role}"content":"{text}"}}"#), "null");
        if index + 1 == chunks { event + &ending("stop") } else { event }
    };
    let half = || stream::iter([Ok((0..chunks / 2).map(chunk).collect::<String>())]);
    match markers.text("fault").filter(|_| shared.faulted_turns.lock().insert(turn)) {
        Some("busy") => (StatusCode::TOO_MANY_REQUESTS, r#"{"error":{"message":"slow down"}}"#).into_response(),
        Some("stall") => events(Body::from_stream(half().chain(stream::pending::<io::Result<String>>()))),
        Some(_) => {
            let cut = async {
                tokio::time::sleep(Duration::from_millis(10)).await;
                Err(io::Error::other("cut off"))
            };
            events(Body::from_stream(half().chain(stream::once(cut))))
        }
        None if hold => {
            let rest = async move {
                shared.released.cancelled().await;
                io::Result::Ok((1..chunks).map(chunk).collect())
            };
            events(Body::from_stream(stream::once(future::ok(chunk(0))).chain(stream::once(rest))))
        }
        None if gap.is_zero() => events((0..chunks).map(chunk).collect::<String>().into()),
        None => {
            let started = Instant::now();
            events(Body::from_stream(stream::iter(0..chunks).then(move |index| async move {
                tokio::time::sleep_until(started + gap * index as u32).await;
                io::Result::Ok(chunk(index))
            })))
        }
    }
}
