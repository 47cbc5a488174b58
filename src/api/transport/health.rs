//! Says whether the server can take work: over gRPC, and on the HTTP port that also has the metrics.

use axum::{Router, extract::State, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use tokio::{net::TcpListener, sync::watch};
use tonic::service::Routes;
use tonic_health::{
    ServingStatus,
    pb::health_server::HealthServer,
    server::{HealthReporter, HealthService},
};

use crate::{
    api::wire::delegation_service_server::SERVICE_NAME,
    base::{Cores, telemetry::METRICS},
};

#[derive(Clone)]
pub struct Health {
    reporter: HealthReporter,
    serving: watch::Sender<bool>,
}

impl Health {
    pub async fn serving() -> Self {
        let health = Self { reporter: HealthReporter::new(), serving: watch::Sender::new(false) };
        health.set(true).await;
        health
    }

    /// Adds gRPC's standard health service.
    pub(super) fn add_to(&self, routes: Routes) -> Routes {
        let server = HealthServer::new(HealthService::from_health_reporter(self.reporter.clone()));
        routes.add_service(server.max_decoding_message_size(super::MAX_OPEN_REQUEST_BYTES))
    }

    pub async fn set(&self, serving: bool) {
        self.serving.send_replace(serving);
        let status = if serving { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in ["", SERVICE_NAME] {
            self.reporter.set_service_status(service, status).await;
        }
    }

    /// Never returns.
    pub async fn follow(&self, mut store_is_up: watch::Receiver<bool>) {
        loop {
            let is_up = *store_is_up.borrow_and_update();
            METRICS.store_up.set(is_up.into());
            self.set(is_up).await;
            if store_is_up.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    pub async fn serve_http(self, listener: TcpListener, cores: Cores) {
        let metrics = move || async move {
            let page = METRICS.page(cores.tasks()).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
            ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], page)
        };
        let ready = async |State(health): State<Self>| match *health.serving.borrow() {
            true => (StatusCode::OK, "serving\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "not serving\n"),
        };
        let router = Router::new().route("/metrics", get(metrics)).route("/ready", get(ready));
        let _ = axum::serve(listener, router.with_state(self)).await;
    }
}
