//! Binds the port and serves the API, health and reflection on it.

use std::{net::SocketAddr, time::Duration};

use tokio::time::Instant;
use tonic::{
    codec::CompressionEncoding,
    service::Routes,
    transport::{Server, server::TcpIncoming},
};

use super::Service;
use crate::{
    proto::{self, delegation_service_server::DelegationServiceServer},
    types::Variables,
};

pub struct Settings {
    listen: SocketAddr,
    max_request_bytes: usize,
    drain_time: Duration,
    pub heartbeat: Duration,
}

impl Settings {
    pub fn read(variables: &Variables) -> Self {
        let listen = variables.parse("HANDOFF_LISTEN", "an address such as 127.0.0.1:50051");
        let listen: SocketAddr = listen.unwrap_or(([127, 0, 0, 1], 50051).into());
        if !listen.ip().is_loopback() && !variables.flag("HANDOFF_TRUST_MESH", false) {
            variables.reject("HANDOFF_LISTEN", "an address other than loopback needs --trust-mesh");
        }
        Self {
            listen,
            max_request_bytes: variables.bytes("HANDOFF_MAX_REQUEST", 16 << 20) as usize,
            drain_time: variables.duration("HANDOFF_DRAIN_TIMEOUT", Duration::from_secs(25)),
            heartbeat: variables.duration("HANDOFF_HEARTBEAT", Duration::from_secs(10)),
        }
    }
}

/// The API alone.
pub fn routes(service: Service, settings: &Settings) -> Routes {
    let server = DelegationServiceServer::new(service).max_decoding_message_size(settings.max_request_bytes);
    Routes::new(server.accept_compressed(CompressionEncoding::Gzip))
}

/// Serves until `shutdown`, and then drains.
pub async fn serve(service: Service, settings: &Settings, shutdown: impl Future<Output = ()>) -> Result<(), String> {
    let sessions = service.sessions.clone();
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<DelegationServiceServer<Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = routes(service, settings)
        .add_service(health_service)
        .add_service(reflection().build_v1().map_err(|error| error.to_string())?)
        .add_service(reflection().build_v1alpha().map_err(|error| error.to_string())?);

    let cannot_bind = |error| format!("HANDOFF_LISTEN: cannot listen on {}: {error}", settings.listen);
    let incoming = TcpIncoming::bind(settings.listen).map_err(cannot_bind)?.with_nodelay(Some(true));
    println!("listening on {}", incoming.local_addr().map_err(cannot_bind)?);
    let (drained, on_drained) = tokio::sync::oneshot::channel::<()>();
    let serving = Server::builder().add_routes(routes).serve_with_incoming_shutdown(incoming, async {
        let _ = on_drained.await;
    });
    let draining = async {
        shutdown.await;
        sessions.drain(Instant::now() + settings.drain_time).await;
        drop(drained);
        tokio::time::sleep(Duration::from_secs(2)).await;
    };
    tokio::select! {
        served = serving => served.map_err(|error| error.to_string()),
        () = draining => Ok(()),
    }
}
