//! A turn through each protocol other than gRPC. Each gives the answer's text.

use reqwest::RequestBuilder;
use serde_json::{Value, json};

use crate::server::Server;

const MCP_REVISION: &str = "2026-07-28";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protocol {
    Connect,
    Mcp,
    A2a,
    OpenAi,
}

impl Protocol {
    pub const ALL: [Self; 4] = [Self::Connect, Self::Mcp, Self::A2a, Self::OpenAi];

    /// On a connection of its own.
    pub async fn ask(self, server: &Server, message: &str) -> String {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let post = |path: &str| client.post(format!("http://{}{path}", server.address));
        let call = |method, params: Value| json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let (request, pointer) = match self {
            Self::Connect => {
                let request = post("/handoff.v1.DelegationService/StreamRun").header("accept", "text/event-stream");
                (request.json(&json!({"start": {"message": message}})), "/runFinished/output")
            }
            Self::Mcp => {
                let meta = json!({
                    "io.modelcontextprotocol/protocolVersion": MCP_REVISION,
                    "io.modelcontextprotocol/clientCapabilities": {},
                });
                let params = json!({"name": "run_task", "arguments": {"message": message}, "_meta": meta});
                let request = post("/mcp").header("mcp-protocol-version", MCP_REVISION);
                let request = request.header("mcp-method", "tools/call").header("mcp-name", "run_task");
                (request.json(&call("tools/call", params)), "/result/content/0/text")
            }
            Self::A2a => {
                let message = json!({"messageId": "1", "role": "ROLE_USER", "parts": [{"text": message}]});
                let request = post("/a2a").header("a2a-version", "1.0");
                (
                    request.json(&call("SendMessage", json!({"message": message}))),
                    "/result/task/artifacts/0/parts/0/text",
                )
            }
            Self::OpenAi => {
                let body = json!({"model": "handoff", "messages": [{"role": "user", "content": message}]});
                (post("/v1/chat/completions").json(&body), "/choices/0/message/content")
            }
        };
        let last = last_message(request).await;
        last.pointer(pointer).and_then(Value::as_str).unwrap_or_else(|| panic!("{self:?} gave {last}")).to_owned()
    }
}

/// The response's JSON, or that of its last event.
async fn last_message(request: RequestBuilder) -> Value {
    let body = request.send().await.unwrap().text().await.unwrap();
    let data = body.lines().rev().find_map(|line| line.strip_prefix("data:"));
    serde_json::from_str(data.unwrap_or(&body)).unwrap_or_else(|_| panic!("not JSON: {body}"))
}
