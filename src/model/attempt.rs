//! One HTTP request to a model, under its deadline and its span.

use bytes::Bytes;
use futures::TryStreamExt;
use reqwest::{
    Response,
    header::{ACCEPT, CONTENT_TYPE},
};
use secrecy::SecretString;
use tracing::{Instrument, Span, field::Empty};

use super::{
    Notice, Observer, Reply,
    api::Body,
    assembly::{Assembly, Decoder},
    endpoint::Endpoint,
    fault::{Fault, Kind},
    meter::Meter,
    outgoing::Outgoing,
    pace::Pacer,
    settings::TIMEOUT,
    stream, truncation,
};
use crate::base::{
    Tenant,
    telemetry::{self, METRICS},
};

const MAX_ERROR_BYTES: usize = 64 << 10;

pub struct Attempt<'a> {
    pub endpoint: &'a Endpoint,
    pub key: Option<&'a SecretString>,
    pub model: &'a str,
    pub tenant: &'a Tenant,
    pub outgoing: Outgoing<'a>,
    pub meter: Meter<'a>,
    pub pacer: &'a Pacer<'a>,
}

impl Attempt<'_> {
    pub async fn run(&self, body: Body, observer: &mut dyn Observer) -> Result<Reply, Fault> {
        let limits = &self.endpoint.limits;
        let (span, started) = (telemetry::child_span(|| self.span()), std::time::Instant::now());
        let mut assembly = Assembly::new(observer, limits.max_reply);
        let mut decoder = self.outgoing.api().decoder();
        let exchange = self.exchange(body.bytes, &span, decoder.as_mut(), &mut assembly).instrument(span.clone());
        let read = tokio::time::timeout(limits.timeout, exchange).await.unwrap_or_else(|_| {
            let limit = humantime::format_duration(limits.timeout);
            Err(Fault::new(Kind::Slow, "timeout", format!("the reply took more than {limit} ({TIMEOUT})")))
        });

        let tokens = assembly.tokens;
        if assembly.finish_reason.as_deref() == Some("completed")
            && tokens.is_some_and(|tokens| self.hides_a_cut_off(tokens.output))
        {
            assembly.stop("max_output_tokens");
        }
        span.record("gen_ai.response.finish_reasons", assembly.finish_reason.as_deref());
        let (origin, request) = (self.outgoing.origin(body.prefix), self.outgoing.request);
        let result = read.and_then(|()| assembly.finish(decoder, origin, request.tools)).and_then(not_empty);
        METRICS
            .model_duration
            .get_or_create(&telemetry::outcome(result.is_err()))
            .observe(started.elapsed().as_secs_f64());
        self.meter.end(tokens, result.is_ok(), observer);
        if let Some(tokens) = tokens {
            if result.is_ok() && truncation::is_likely(request, &tokens) {
                observer.notice(self.model, Notice::PromptTruncated);
            }
            // OpenTelemetry has only signed integers.
            let signed = |count: u64| i64::try_from(count).unwrap_or(i64::MAX);
            span.record("gen_ai.usage.input_tokens", signed(tokens.input));
            span.record("gen_ai.usage.cache_read.input_tokens", signed(tokens.cached_input));
            span.record("gen_ai.usage.output_tokens", signed(tokens.output));
        }
        if let Err(fault) = &result {
            span.record("otel.status_code", "error").record("error.type", fault.label());
            // The provider's words stay out of logs and traces, since they may quote the prompt.
            span.in_scope(|| tracing::warn!(model = self.model, error = fault.label(), "a model request failed"));
        }
        result
    }

    /// On Responses, llama.cpp calls a reply completed even if the token limit cut it off.
    fn hides_a_cut_off(&self, output_tokens: u64) -> bool {
        self.outgoing.options().max_tokens.and_then(|limit| limit.as_u64()) == Some(output_tokens)
    }

    async fn exchange(
        &self,
        body: Bytes,
        span: &Span,
        decoder: &mut dyn Decoder,
        assembly: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        let limits = &self.endpoint.limits;
        // Boxed, so that a reply does not keep room for its request while it streams.
        let body = Box::pin(self.send(body, span)).await?.bytes_stream();
        self.pacer.accepted();
        let room = stream::Room { hold: self.endpoint.memory.hold(self.tenant), patience: limits.idle_timeout };
        stream::read(body.map_err(|error| Fault::transport(error, limits)), decoder, assembly, &room).await
    }

    /// The response, if its status is a success.
    async fn send(&self, body: Bytes, span: &Span) -> Result<Response, Fault> {
        let Endpoint { settings, limits, .. } = self.endpoint;
        let api = self.outgoing.api();
        let mut request = self.endpoint.client().await?.post(settings.url_of(api)).body(body);
        request =
            request.header(CONTENT_TYPE, "application/json").header(ACCEPT, "text/event-stream, application/json");
        request = api.add_headers(request, self.key, self.outgoing.quirks);
        for (name, value) in telemetry::trace_headers(span) {
            request = request.header(name, value);
        }

        let (client, request) = request.build_split();
        let mut request = request.map_err(|error| Fault::transport(error, limits))?;
        settings.headers.apply(request.headers_mut());

        let mut response = client.execute(request).await.map_err(|error| Fault::transport(error, limits))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let mut words = Vec::new();
        // The status is worth reporting even if its body breaks off.
        while words.len() < MAX_ERROR_BYTES
            && let Ok(Some(bytes)) = response.chunk().await
        {
            words.extend_from_slice(&bytes);
        }
        Err(Fault::refusal(response.status().as_u16(), response.headers(), &String::from_utf8_lossy(&words)))
    }

    fn span(&self) -> Span {
        let settings = &self.endpoint.settings;
        tracing::info_span!(
            "chat",
            otel.name = format!("chat {}", self.model),
            otel.kind = "client",
            otel.status_code = Empty,
            gen_ai.operation.name = "chat",
            gen_ai.provider.name = settings.provider,
            gen_ai.request.model = self.model,
            gen_ai.request.max_tokens = self.outgoing.request.tuning.max_tokens.or(settings.max_tokens).map(i64::from),
            gen_ai.response.finish_reasons = Empty,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.cache_read.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            server.address = settings.url.host_str(),
            server.port = settings.url.port_or_known_default().map(i64::from),
            "error.type" = Empty,
        )
    }
}

fn not_empty(reply: Reply) -> Result<Reply, Fault> {
    let is_empty = reply.text.trim().is_empty() && reply.calls.is_empty() && reply.cut_off.is_none();
    if is_empty { Err(Fault::empty()) } else { Ok(reply) }
}
