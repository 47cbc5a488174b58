//! What every call to the API passes first: authentication, admission, its deadline, its span and its metric.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http_body::Frame;
use http_body_util::StreamBody;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use tonic::{
    Code, Status,
    body::Body,
    codec::CompressionEncoding,
    codegen::{BoxFuture, Service as HttpService},
    server::NamedService,
};
use tracing::Instrument;

use super::responses;
use crate::{
    api::{
        transport::Auth,
        wire::{
            delegation_service_server::{DelegationServiceServer, SERVICE_NAME},
            messages::{Form, HEADER_BYTES, Messages},
        },
    },
    base::{
        shorten,
        telemetry::{self, METRICS},
    },
    service::{Arrival, Caller, Service},
};

pub const RUN_HANDOFF: &str = "RunHandoff";
const STREAM_RUN: &str = "StreamRun";
const SEND_INPUT: &str = "SendInput";
const METHODS: &[&str] = &[
    RUN_HANDOFF,
    STREAM_RUN,
    SEND_INPUT,
    "CollectResources",
    "CreateAgents",
    "ListTools",
    "CallTool",
    "CancelRun",
    "GetSession",
    "ListRuns",
    "GetRun",
    "GetUsage",
    "SaveTeam",
    "CheckTeam",
    "GetTeam",
    "ListTeams",
    "DeleteTeam",
    "GetModelCall",
    "DeleteSession",
    "GetArtifact",
];

const STREAMS: [&str; 3] = [RUN_HANDOFF, STREAM_RUN, "GetArtifact"];
const UNKNOWN: &str = "unknown";

/// The messages of a run's stream, on their way to its handler.
#[derive(Clone)]
pub struct Inbox(pub Arc<Mutex<Option<Messages>>>);

/// When the caller stops waiting. A stream outlives its handler, so it has to watch this itself.
#[derive(Clone, Copy)]
pub struct Deadline(pub Instant);

#[derive(Clone)]
pub struct Gate {
    inner: DelegationServiceServer<Service>,
    service: Service,
    auth: Arc<Auth>,
}

impl Gate {
    pub fn new(service: Service, auth: Arc<Auth>) -> Self {
        let inner = DelegationServiceServer::new(service.clone())
            .max_decoding_message_size(service.settings().max_request_bytes)
            .accept_compressed(CompressionEncoding::Gzip)
            .send_compressed(CompressionEncoding::Gzip);
        Self { inner, service, auth }
    }

    async fn admit(
        self,
        method: &'static str,
        mut request: http::Request<Body>,
    ) -> Result<http::Response<Body>, Status> {
        let tenant = self.auth.tenant(request.headers(), request.extensions())?;
        let (caller, _permit) = self.service.admit(tenant)?;
        request.extensions_mut().insert(caller.clone());
        // Most clients accept gzip without being asked, and it only makes a stream of deltas larger and slower.
        if request.headers().get("grpc-encoding").is_none_or(|encoding| encoding != "gzip") {
            request.headers_mut().remove("grpc-accept-encoding");
        }
        self.answer(method, caller, request).await
    }

    async fn admit_in_place_or_pool(
        self,
        method: &'static str,
        request: http::Request<Body>,
    ) -> Result<http::Response<Body>, Status> {
        if method == RUN_HANDOFF || method == STREAM_RUN {
            return self.admit(method, request).await;
        }
        // Ranking a large catalog here would hold up this core's streams.
        let pool = self.service.cores().pool.clone();
        let task = AbortOnDropHandle::new(pool.spawn(self.admit(method, request).in_current_span()));
        task.await.unwrap_or_else(|_| Err(Status::internal("the call crashed")))
    }

    /// tonic is given only a message that there is room for, and none of a run's stream.
    async fn answer(
        mut self,
        method: &'static str,
        caller: Caller,
        mut request: http::Request<Body>,
    ) -> Result<http::Response<Body>, Status> {
        let body = std::mem::take(request.body_mut());
        let form = request.extensions().get::<Form>().copied();
        let mut messages = Messages::new(body, form.unwrap_or_default(), self.service.settings().max_request_bytes);
        let room = self.service.room(&caller, if method == SEND_INPUT { Arrival::Answer } else { Arrival::Request });
        let encoding = request.headers().get("grpc-encoding");
        // tonic refuses these by their headers.
        let is_refused = method == UNKNOWN || encoding.is_some_and(|name| name != "gzip" && name != "identity");
        if method == RUN_HANDOFF {
            request.extensions_mut().insert(Inbox(Arc::new(Mutex::new(Some(messages)))));
        } else if !is_refused && let Some(message) = messages.next_for(method, &room).await? {
            *request.body_mut() = framed(message);
        }
        if method == STREAM_RUN {
            request.extensions_mut().insert(Arc::new(room));
        }
        let Ok(mut response) = self.inner.call(request).await;
        // The response is yet to be written as JSON, which takes room too.
        if form.is_some_and(|form| form.is_json) {
            response.extensions_mut().insert(caller.clone());
        }
        let count = if STREAMS.contains(&method) { responses::stream } else { responses::unary };
        Ok(response.map(|body| count(body, self.service, caller)))
    }
}

fn framed(message: Bytes) -> Body {
    let mut header = [0; HEADER_BYTES];
    header[1..].copy_from_slice(&(message.len() as u32).to_be_bytes());
    let parts = [Bytes::copy_from_slice(&header), message];
    Body::new(StreamBody::new(futures::stream::iter(parts.map(|part| Ok::<_, Status>(Frame::data(part))))))
}

impl NamedService for Gate {
    const NAME: &'static str = SERVICE_NAME;
}

impl HttpService<http::Request<Body>> for Gate {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let named = request.uri().path().rsplit('/').next();
        let method = METHODS.iter().copied().find(|method| Some(*method) == named).unwrap_or(UNKNOWN);
        let new_span = || {
            let system = if request.extensions().get::<Form>().is_some() { "connectrpc" } else { "grpc" };
            let full_name = (method != UNKNOWN).then(|| format!("{SERVICE_NAME}/{method}"));
            tracing::info_span!(
                "rpc",
                otel.name = full_name.as_deref().unwrap_or("grpc"),
                otel.kind = "server",
                rpc.system.name = system,
                rpc.method = full_name.as_deref().unwrap_or("_OTHER"),
                rpc.method_original = full_name.is_none().then(|| shorten(request.uri().path(), 200)),
                rpc.status_code = tracing::field::Empty,
            )
        };
        let span = if telemetry::is_traced(request.headers()) { new_span() } else { tracing::Span::none() };
        telemetry::continue_trace(&span, request.headers());
        let (gate, started) = (self.clone(), Instant::now());
        let deadline = deadline(request.headers());
        if let Some(deadline) = deadline {
            request.extensions_mut().insert(Deadline(deadline));
        }
        let answer = async move {
            let answering = gate.admit_in_place_or_pool(method, request);
            // The deadline is watched in the task that has tonic's timer, since one on another thread may wake later.
            let response = match deadline {
                Some(deadline) => timeout_at(deadline, answering).await.unwrap_or_else(|_| Err(too_late())),
                None => answering.await,
            };
            let response = response.unwrap_or_else(Status::into_http);
            let code = response.headers().get(Status::GRPC_STATUS).map(|code| Code::from_bytes(code.as_bytes()));
            if code.is_some() || method != RUN_HANDOFF {
                record(method, code.unwrap_or(Code::Ok), started);
            }
            Ok(response)
        };
        Box::pin(answer.instrument(span))
    }
}

/// Notes how a call ended. It must be called in the call's span.
pub fn record(method: &'static str, code: Code, started: Instant) {
    const CODES: [&str; 17] = [
        "OK",
        "CANCELLED",
        "UNKNOWN",
        "INVALID_ARGUMENT",
        "DEADLINE_EXCEEDED",
        "NOT_FOUND",
        "ALREADY_EXISTS",
        "PERMISSION_DENIED",
        "RESOURCE_EXHAUSTED",
        "FAILED_PRECONDITION",
        "ABORTED",
        "OUT_OF_RANGE",
        "UNIMPLEMENTED",
        "INTERNAL",
        "UNAVAILABLE",
        "DATA_LOSS",
        "UNAUTHENTICATED",
    ];
    // OpenTelemetry takes any other code for the caller's fault, and so for no error of a server's span.
    const OUR_FAULTS: [Code; 6] =
        [Code::Unknown, Code::DeadlineExceeded, Code::Unimplemented, Code::Internal, Code::Unavailable, Code::DataLoss];
    let span = tracing::Span::current();
    span.record("rpc.status_code", CODES[code as usize]);
    if OUR_FAULTS.contains(&code) {
        telemetry::fail(&span, CODES[code as usize]);
    }
    let labels = [("method", method), ("code", CODES[code as usize])];
    METRICS.rpc_duration.get_or_create(&labels).observe(started.elapsed().as_secs_f64());
}

pub fn too_late() -> Status {
    Status::deadline_exceeded("the call's deadline has passed")
}

fn deadline(headers: &http::HeaderMap) -> Option<Instant> {
    let timeout = headers.get("grpc-timeout")?.to_str().ok()?;
    let (amount, unit) = timeout.split_at_checked(timeout.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    // A little early, to come before tonic's own timer, which answers `CANCELLED`.
    Instant::now().checked_add(unit.checked_mul(amount.parse().ok()?)?.saturating_sub(Duration::from_millis(2)))
}
