//! An MCP server whose tools, `charge` and `refund`, must never run twice. It records each item as the call arrives.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use axum::{Json, Router, response::IntoResponse, routing::post};
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{model::Gate, proto::LlmNode, server::Setup, teams::strings};

/// The tools as a model knows them.
pub const CHARGE: &str = "ledger__charge";
pub const REFUND: &str = "ledger__refund";

pub struct Ledger {
    url: String,
    items: Arc<Mutex<Vec<String>>>,
    /// A call for the item `slow` is answered only once this is open.
    pub gate: Gate,
    is_down: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl Ledger {
    pub async fn start() -> Self {
        let (items, gate) = (Arc::new(Mutex::new(Vec::new())), Gate::default());
        let (record, held) = (items.clone(), gate.clone());
        let is_down = Arc::new(AtomicBool::new(false));
        let refuses = is_down.clone();
        let handler = move |Json(request): Json<Value>| async move {
            if refuses.load(Ordering::Relaxed) {
                return StatusCode::SERVICE_UNAVAILABLE.into_response();
            }
            let tool = |name| json!({"name": name, "description": "Moves money.", "inputSchema": {"type": "object"}});
            let (key, value) = match request["method"].as_str().unwrap() {
                _ if request["id"].is_null() => return StatusCode::ACCEPTED.into_response(),
                "initialize" => (
                    "result",
                    json!({
                        "protocolVersion": "2025-06-18",
                        "capabilities": {"tools": {}},
                        "serverInfo": {"name": "ledger", "version": "1"},
                    }),
                ),
                "tools/list" => ("result", json!({"tools": [tool("charge"), tool("refund")]})),
                "tools/call" => {
                    let item = request["params"]["arguments"]["item"].as_str().unwrap();
                    record.lock().push(item.to_owned());
                    if item == "slow" {
                        held.opened().await;
                    }
                    ("result", json!({"content": [{"type": "text", "text": "booked"}]}))
                }
                _ => ("error", json!({"code": -32601, "message": "Method not found"})),
            };
            Json(json!({"jsonrpc": "2.0", "id": request["id"], key: value})).into_response()
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let router = Router::new().route("/mcp", post(handler));
        let task = tokio::spawn(async move { axum::serve(listener, router).await.unwrap() });
        Self { url, items, gate, is_down, _task: AbortOnDropHandle::new(task) }
    }

    pub fn offer(&self, setup: Setup) -> Setup {
        let config = json!({"mcpServers": {"ledger": {"url": self.url}}});
        setup.file("mcp.json", config.to_string()).env("HANDOFF_MCP_CONFIG", "mcp.json")
    }

    pub fn bind(node: &mut LlmNode) {
        node.resources = strings(["mcp:ledger/charge", "mcp:ledger/refund"]);
    }

    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Ordering::Relaxed);
    }

    pub fn items(&self) -> Vec<String> {
        self.items.lock().clone()
    }
}
