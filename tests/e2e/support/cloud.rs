//! A loopback stand-in for every Volcengine and BytePlus host. It checks signatures with code of its own.
//!
//! The server reaches it as its `HANDOFF_CLOUD_GATEWAY`, so requests keep the `Host` of the real service.
//!
//! ```ignore
//! let cloud = Cloud::start(Provider::BytePlus).await;
//! cloud.on("ListSkillSpaces", |_| Answer::result(json!({"Items": []})));
//! cloud.on("/skills/s-1/v1/demo.zip", move |_| Answer::object(zip.clone()));
//! cloud.replay(&cloud.case("agentkit", "some_case"));
//! let server = Server::setup().envs(cloud.env()).start().await;
//! ```

use std::{collections::HashMap, sync::Arc};

use aws_lc_rs::{digest, hmac};
use axum::{body::Bytes, extract::DefaultBodyLimit, http};
use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Provider {
    Volcengine,
    BytePlus,
}

impl Provider {
    pub const BOTH: [Self; 2] = [Self::Volcengine, Self::BytePlus];

    pub fn pick<T>(self, volcengine: T, byteplus: T) -> T {
        if self == Self::Volcengine { volcengine } else { byteplus }
    }

    pub fn name(self) -> &'static str {
        self.pick("volcengine", "byteplus")
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The `Action` in the query, or else the path as it was sent.
    pub operation: String,
    /// As the real service would have been asked: `https://`, the `Host` header, the path and the query.
    pub url: String,
    pub headers: http::HeaderMap,
    /// Null if the body is not JSON.
    pub json: Value,
    /// `access key/region/service`, if it had a valid signature.
    pub signed: Option<String>,
}

impl Request {
    /// Empty if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

#[derive(Clone)]
pub struct Answer {
    status: u16,
    headers: Vec<(String, String)>,
    body: Bytes,
    hangs: bool,
}

impl Answer {
    pub fn bytes(body: impl Into<Bytes>) -> Self {
        Self { status: 200, headers: Vec::new(), body: body.into(), hangs: false }
    }

    pub fn json(body: Value) -> Self {
        Self::bytes(body.to_string()).header("content-type", "application/json")
    }

    /// An OpenAPI success.
    pub fn result(result: Value) -> Self {
        Self::json(json!({"ResponseMetadata": {"RequestId": "test-request-id"}, "Result": result}))
    }

    /// An OpenAPI error, under status 200 unless you change it.
    pub fn error(code: &str, message: &str) -> Self {
        Self::json(json!({"ResponseMetadata": {"Error": {"Code": code, "Message": message}}}))
    }

    /// A TOS object with its checksum.
    pub fn object(body: impl Into<Bytes>) -> Self {
        let answer = Self::bytes(body);
        let checksum = crc::Crc::<u64>::new(&crc::CRC_64_XZ).checksum(&answer.body);
        answer.header("x-tos-hash-crc64ecma", &checksum.to_string())
    }

    /// Never answers.
    pub fn hang() -> Self {
        Self { hangs: true, ..Self::bytes("") }
    }

    pub fn status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    fn recorded(response: &Value) -> Self {
        let body = match (&response["json"], response["body_base64"].as_str()) {
            (_, Some(encoded)) => BASE64_STANDARD.decode(encoded).unwrap(),
            (Value::Null, _) => response["body"].as_str().unwrap_or_default().into(),
            (json, _) => json.to_string().into(),
        };
        let answer = Self::bytes(body).status(response["status"].as_u64().unwrap() as u16);
        let headers = response["headers"].as_object().into_iter().flatten();
        headers.fold(answer, |answer, (name, value)| answer.header(name, value.as_str().unwrap()))
    }
}

type Handler = Box<dyn FnMut(&Request) -> Answer + Send>;

#[derive(Default)]
struct State {
    handlers: HashMap<String, Handler>,
    requests: Vec<Request>,
}

pub struct Cloud {
    pub provider: Provider,
    /// As in `http://127.0.0.1:40123`.
    pub url: String,
    state: Arc<Mutex<State>>,
    _task: AbortOnDropHandle<()>,
}

impl Cloud {
    pub async fn start(provider: Provider) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::<Mutex<State>>::default();
        let app = axum::Router::new().fallback(serve).layer(DefaultBodyLimit::disable()).with_state(state.clone());
        let task = tokio::spawn(async { axum::serve(listener, app).await.unwrap() });
        Self { provider, url, state, _task: AbortOnDropHandle::new(task) }
    }

    /// The provider, the gateway and STS credentials. Any key `X-access-key` with the secret `X-secret-key` is valid.
    pub fn env(&self) -> Vec<(String, String)> {
        let prefix = self.provider.name().to_uppercase();
        vec![
            ("CLOUD_PROVIDER".into(), self.provider.name().into()),
            ("HANDOFF_CLOUD_GATEWAY".into(), self.url.clone()),
            (format!("{prefix}_ACCESS_KEY"), "test-access-key".into()),
            (format!("{prefix}_SECRET_KEY"), "test-secret-key".into()),
            (format!("{prefix}_SESSION_TOKEN"), "test-session-token".into()),
        ]
    }

    /// Sets or replaces the handler of an action or a path. Without one the answer is 404.
    pub fn on(&self, operation: &str, handler: impl FnMut(&Request) -> Answer + Send + 'static) {
        self.state.lock().handlers.insert(operation.to_owned(), Box::new(handler));
    }

    /// A capture for this provider from `tests/data/vectors/{file}.json`.
    pub fn case(&self, file: &str, name: &str) -> Value {
        let path = format!("{}/tests/data/vectors/{file}.json", env!("CARGO_MANIFEST_DIR"));
        let file: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let mut cases = file["cases"].as_array().unwrap().iter();
        let case = cases.find(|case| case["name"] == name && case["provider"] == self.provider.name());
        case.unwrap_or_else(|| panic!("no case {name} for {:?}", self.provider)).clone()
    }

    /// Answers each operation of a capture with its recorded responses: the first unused one whose request had the
    /// same body, else the first unused one, else the last again.
    pub fn replay(&self, case: &Value) {
        let mut recorded: HashMap<String, Vec<(Value, Answer)>> = HashMap::new();
        for exchange in case["exchanges"].as_array().unwrap() {
            let operation = operation_of(&exchange["request"]["url"].as_str().unwrap().parse().unwrap());
            let answer = Answer::recorded(&exchange["response"]);
            recorded.entry(operation).or_default().push((recorded_body(&exchange["request"]), answer));
        }
        for (operation, mut unused) in recorded {
            let last = unused.last().unwrap().1.clone();
            self.on(&operation, move |request| match unused.is_empty() {
                true => last.clone(),
                false => unused.remove(unused.iter().position(|(body, _)| *body == request.json).unwrap_or(0)).1,
            });
        }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().requests.clone()
    }

    pub fn requests_to(&self, operation: &str) -> Vec<Request> {
        self.requests().into_iter().filter(|request| request.operation == operation).collect()
    }
}

/// The JSON body of a captured request, or null.
pub fn recorded_body(request: &Value) -> Value {
    request["body"].as_str().and_then(|body| serde_json::from_str(body).ok()).unwrap_or(request["json"].clone())
}

fn query_of(uri: &http::Uri) -> Vec<(String, String)> {
    url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect()
}

fn operation_of(uri: &http::Uri) -> String {
    query_of(uri).into_iter().find(|(key, _)| key == "Action").map_or(uri.path().to_owned(), |(_, action)| action)
}

async fn serve(
    axum::extract::State(state): axum::extract::State<Arc<Mutex<State>>>,
    parts: http::request::Parts,
    body: Bytes,
) -> http::Response<axum::body::Body> {
    let signature = check_signature(&parts, &body);
    let request = Request {
        method: parts.method.to_string(),
        operation: operation_of(&parts.uri),
        url: format!("https://{}{}", parts.headers["host"].to_str().unwrap(), parts.uri),
        json: serde_json::from_slice(&body).unwrap_or_default(),
        signed: signature.clone().unwrap_or_default(),
        headers: parts.headers,
    };
    let answer = {
        let mut state = state.lock();
        state.requests.push(request.clone());
        match (signature, state.handlers.get_mut(&request.operation)) {
            (Err(reason), _) => Answer::error("SignatureDoesNotMatch", &reason).status(403),
            (_, None) => Answer::error("NotFound", "the test has no handler for this").status(404),
            (_, Some(handler)) => handler(&request),
        }
    };
    if answer.hangs {
        std::future::pending::<()>().await;
    }
    let response = http::Response::builder().status(answer.status);
    let response = answer.headers.into_iter().fold(response, |response, (name, value)| response.header(name, value));
    response.body(answer.body.into()).unwrap()
}

/// Verifies a request as a gateway would, following its `SignedHeaders`. Actions and TOS need a signature.
fn check_signature(parts: &http::request::Parts, body: &[u8]) -> Result<Option<String>, String> {
    let header = |name: &str| parts.headers.get(name).map_or("", |value| value.to_str().unwrap());
    let Some((algorithm, fields)) = header("authorization").split_once(" Credential=") else {
        let needed = !operation_of(&parts.uri).starts_with('/') || header("host").contains(".tos-");
        return if needed { Err("the request is not signed".into()) } else { Ok(None) };
    };
    let (credential, fields) = fields.split_once(", SignedHeaders=").unwrap();
    let (names, signature) = fields.split_once(", Signature=").unwrap();
    let (access_key, scope) = credential.split_once('/').unwrap();
    let [day, region, service, "request"] = scope.split('/').collect::<Vec<_>>()[..] else { panic!("{scope}") };

    let sha256 = |bytes: &[u8]| hex::encode(digest::digest(&digest::SHA256, bytes));
    let (expected_algorithm, time, payload) = match service {
        "tos" => ("TOS4-HMAC-SHA256", header("x-tos-date"), "UNSIGNED-PAYLOAD".to_owned()),
        "skillhub" => ("HMAC-SHA256", header("x-date"), sha256(b"UNSIGNED-PAYLOAD")),
        _ => ("HMAC-SHA256", header("x-date"), sha256(body)),
    };
    let age = jiff::Timestamp::now().duration_since(time.parse().unwrap());
    if algorithm != expected_algorithm || !time.starts_with(day) || age.abs().as_secs() > 900 {
        return Err("wrong algorithm or time".into());
    }

    let escape = |text: &str| -> String {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte);
        text.bytes().map(|byte| if plain(byte) { (byte as char).to_string() } else { format!("%{byte:02X}") }).collect()
    };
    let mut query = query_of(&parts.uri);
    query.sort();
    let query: Vec<_> = query.iter().map(|(key, value)| format!("{}={}", escape(key), escape(value))).collect();
    let path = escape(&percent_encoding::percent_decode_str(parts.uri.path()).decode_utf8_lossy()).replace("%2F", "/");
    let lines: String = names.split(';').map(|name| format!("{name}:{}\n", header(name))).collect();
    let canonical = format!("{}\n{path}\n{}\n{lines}\n{names}\n{payload}", parts.method, query.join("&"));
    let text = format!("{algorithm}\n{time}\n{scope}\n{}", sha256(canonical.as_bytes()));

    let mut key = access_key.replace("-access-key", "-secret-key").into_bytes();
    for part in [day, region, service, "request", &text] {
        key = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec();
    }
    match hex::encode(key) == signature {
        true => Ok(Some(format!("{access_key}/{region}/{service}"))),
        false => Err(format!("the signature of {access_key} does not match the request {canonical:?}")),
    }
}
