//! The least that a turn can cost: the same model calls from one thread, each chunk parsed as JSON. No API, no store,
//! no checks and no Python.

use std::{io::Write, os::fd::AsFd, path::Path, sync::Arc};

use futures::future::join_all;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::unix::pipe,
};

use crate::{
    model::micros,
    peer::{Brief, Order, Report},
};

struct Floor {
    client: reqwest::Client,
    url: String,
    brief: Brief,
}

#[derive(Default)]
struct Reply {
    text: String,
    call: Option<Value>,
    report: Report,
}

pub async fn serve(url: String, brief: &Path) {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let brief = serde_json::from_slice(&std::fs::read(brief).unwrap()).unwrap();
    let floor = Arc::new(Floor { client, url: url + "/chat/completions", brief });
    let input = pipe::Receiver::from_owned_fd(std::io::stdin().as_fd().try_clone_to_owned().unwrap()).unwrap();
    let mut orders = BufReader::new(input).lines();
    while let Some(line) = orders.next_line().await.unwrap() {
        let floor = floor.clone();
        tokio::spawn(async move {
            let report = floor.turn(serde_json::from_str(&line).unwrap()).await;
            std::io::stdout().write_all((serde_json::to_string(&report).unwrap() + "\n").as_bytes()).unwrap();
        });
    }
}

fn say(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

fn answer(messages: &mut Vec<Value>, call: Value, result: &str) {
    let result = json!({"role": "tool", "tool_call_id": call["id"], "content": result});
    messages.extend([json!({"role": "assistant", "tool_calls": [call]}), result]);
}

fn arguments(call: &Value) -> Value {
    serde_json::from_str(call["function"]["arguments"].as_str().unwrap()).unwrap()
}

impl Floor {
    async fn turn(&self, order: Order) -> Report {
        let mut messages = vec![say("system", &self.brief.instruction), say("user", &order.message)];
        let collect = self.ask(&messages, &self.brief.tools, false).await.call.unwrap();
        answer(&mut messages, collect, &self.brief.catalog);
        let team = arguments(&self.ask(&messages, &self.brief.tools, false).await.call.unwrap());
        let task = team["agents"][0]["task"].as_str().unwrap();

        let mut messages = vec![say("system", &self.brief.leaf_instruction), say("user", task)];
        let mut total = Report::default();
        for &width in &order.stages {
            for reply in join_all((0..width).map(|_| self.leaf(messages.clone(), &order))).await {
                total.chunks += reply.report.chunks;
                total.delays.extend(reply.report.delays);
                messages.push(say("user", &reply.text));
            }
        }
        total
    }

    async fn leaf(&self, mut messages: Vec<Value>, order: &Order) -> Reply {
        let mut tools = Vec::new();
        if order.add {
            let parameters =
                json!({"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}});
            tools.push(json!({"type": "function", "function": {"name": "add", "parameters": parameters}}));
            let call = self.ask(&messages, &tools, false).await.call.unwrap();
            let sum: i64 = ["a", "b"].iter().filter_map(|name| arguments(&call)[name].as_i64()).sum();
            answer(&mut messages, call, &sum.to_string());
        }
        self.ask(&messages, &tools, order.message.contains("[stamp=")).await
    }

    async fn ask(&self, messages: &[Value], tools: &[Value], stamped: bool) -> Reply {
        #[derive(serde::Serialize)]
        struct Request<'a> {
            model: &'a str,
            stream: bool,
            messages: &'a [Value],
            tools: &'a [Value],
        }
        let request = Request { model: "scripted", stream: true, messages, tools };
        let mut response = self.client.post(&self.url).json(&request).send().await.unwrap();
        let (mut unread, mut reply) = (String::new(), Reply::default());
        while let Some(bytes) = response.chunk().await.unwrap() {
            unread.push_str(std::str::from_utf8(&bytes).unwrap());
            let whole = unread.rfind('\n').map_or(0, |end| end + 1);
            for data in
                unread[..whole].lines().filter_map(|line| line.strip_prefix("data: ")).filter(|data| *data != "[DONE]")
            {
                let chunk: Value = serde_json::from_str(data).unwrap();
                let delta = &chunk["choices"][0]["delta"];
                if let Some(text) = delta["content"].as_str() {
                    reply.text.push_str(text);
                    reply.report.chunks += 1;
                    reply.report.delays.extend(stamped.then(|| micros().saturating_sub(text.trim().parse().unwrap())));
                } else if let Some(call) = delta["tool_calls"].get(0) {
                    reply.call = Some(call.clone());
                }
            }
            unread.drain(..whole);
        }
        reply
    }
}
