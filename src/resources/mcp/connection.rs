//! One live connection to a server, from its handshake to its end.

use std::{
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rmcp::{
    ClientHandler, Peer, RoleClient,
    model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion},
    service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext, RunningService},
    transport::{
        StreamableHttpClientTransport,
        streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError},
    },
};
use tokio::{process::Child, time::timeout};

use super::{
    config::{Definition, Transport},
    process::{self, Process},
};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const LAST_WORDS_TIMEOUT: Duration = Duration::from_millis(500);
/// Calls that a server answers with plain JSON each hold a request open.
const MAX_HTTP_REQUESTS: usize = 256;

/// Dropping it ends the server's process.
pub struct Connection {
    pub peer: Peer<RoleClient>,
    running: Mutex<Option<Running>>,
    tools_changed: Arc<AtomicBool>,
    retired: AtomicBool,
}

/// The protocol's task, and the watchdog of a stdio server.
type Running = (RunningService<RoleClient, Client>, Option<Child>);

struct Client {
    tools_changed: Arc<AtomicBool>,
}

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        let identity = Implementation::new("handoff", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(ClientCapabilities::default(), identity)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, _context: NotificationContext<RoleClient>) {
        self.tools_changed.store(true, Ordering::Relaxed);
    }
}

struct Refused {
    reason: String,
    /// The server answered in MCP, so another handshake may suit it.
    answered: bool,
}

impl Connection {
    /// Tries the `initialize` handshake first, since some older servers crash on the newer one.
    pub async fn open(name: &str, definition: &Definition) -> Result<Self, String> {
        match Self::open_with(name, definition, ClientLifecycleMode::Initialize).await {
            Err(Refused { reason, answered: true }) => {
                let newer = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
                Self::open_with(name, definition, newer).await.map_err(|_| reason)
            }
            outcome => outcome.map_err(|refused| refused.reason),
        }
    }

    async fn open_with(name: &str, definition: &Definition, handshake: ClientLifecycleMode) -> Result<Self, Refused> {
        let tools_changed = Arc::new(AtomicBool::new(false));
        let client = Client { tools_changed: tools_changed.clone() };
        let (service, watchdog) = match &definition.transport {
            Transport::Stdio(program) => {
                let Process { transport, watchdog, last_words } = process::start(name, program, &definition.secrets)
                    .map_err(|reason| Refused { reason, answered: false })?;
                match client.serve_with_lifecycle(transport, handshake).await.map_err(refusal) {
                    Ok(service) => (service, watchdog),
                    Err(refused) if refused.answered => return Err(refused),
                    Err(refused) => {
                        let reason = match timeout(LAST_WORDS_TIMEOUT, last_words).await {
                            Ok(Ok(line)) if !line.is_empty() => format!("it ended at once, saying: {line}"),
                            _ => refused.reason,
                        };
                        return Err(Refused { reason, answered: false });
                    }
                }
            }
            Transport::Http { url, headers } => {
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .custom_headers(headers.clone())
                    .max_concurrent_requests(MAX_HTTP_REQUESTS);
                let transport = StreamableHttpClientTransport::from_config(config);
                (client.serve_with_lifecycle(transport, handshake).await.map_err(refusal)?, None)
            }
        };
        let peer = service.peer().clone();
        Ok(Self {
            peer,
            running: Mutex::new(Some((service, watchdog))),
            tools_changed,
            retired: AtomicBool::new(false),
        })
    }

    pub fn is_usable(&self) -> bool {
        !self.retired.load(Ordering::Relaxed) && !self.peer.is_transport_closed()
    }

    /// Sends later calls to a new connection. Those under way keep this one.
    pub fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
    }

    /// Whether the server has announced new tools since the last time of asking.
    pub fn take_tools_changed(&self) -> bool {
        self.tools_changed.swap(false, Ordering::Relaxed)
    }

    /// Gives the server a moment to end by itself.
    pub async fn close(&self) {
        let running = self.running.lock().take();
        if let Some((mut service, _watchdog)) = running {
            let _ = service.close_with_timeout(CLOSE_TIMEOUT).await;
        }
    }
}

fn refusal(error: ClientInitializeError) -> Refused {
    use ClientInitializeError::{ConnectionClosed, JsonRpcError, NoCompatibleProtocolVersion, TransportError};
    let reason = match &error {
        _ if error.is_authorization_required() => r#"it wants credentials; give them in "headers""#.to_owned(),
        TransportError { error, .. } => root_cause(error),
        ConnectionClosed(_) => "it closed the connection without answering".to_owned(),
        _ => error.to_string(),
    };
    Refused { reason, answered: matches!(error, JsonRpcError(_) | NoCompatibleProtocolVersion { .. }) }
}

/// The innermost error, since the outer ones only name Rust types and the URL.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    match (error.downcast_ref::<StreamableHttpError<reqwest::Error>>(), error.source()) {
        (Some(StreamableHttpError::Client(error)), _) => root_cause(error),
        (_, Some(source)) => root_cause(source),
        _ => error.to_string(),
    }
}
