//! A recorded model call as the API gives it.

use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::events;
use crate::{
    api::wire,
    base::Usage,
    service::{Call, ModelCallRecord},
};

pub fn response(record: ModelCallRecord) -> wire::GetModelCallResponse {
    let ModelCallRecord { node, model, started, request_json, reply, reasoning, error, used, call_count } = record;
    let reply = reply.map(|reply| wire::ModelReply {
        text: reply.text,
        reasoning,
        tool_calls: reply.calls.into_iter().map(tool_call).collect(),
        cut_off: reply.cut_off.is_some(),
    });
    wire::GetModelCallResponse {
        request_json,
        reply,
        error,
        usage: Some(events::usage(&Usage::of(&model, used))),
        model,
        node,
        call_count,
        start_time: SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(started)).map(Into::into),
    }
}

fn tool_call(Call { name, arguments, .. }: Call) -> wire::ModelToolCall {
    let (arguments_json, error) = match arguments {
        Ok(fields) => (Value::Object(fields).to_string(), String::new()),
        Err(error) => (String::new(), error),
    };
    wire::ModelToolCall { name, arguments_json, error }
}
