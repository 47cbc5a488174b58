//! Counts of something that is capped for the replica and for each tenant.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;

use super::Settings;
use crate::base::{Full, Hold, Refusal, RefusalKind, Tenant, telemetry::Counted};

pub struct Quota {
    what: &'static str,
    gauge: Option<&'static Gauge>,
    total: usize,
    for_tenant: usize,
    for_default_tenant: usize,
    used: Arc<Mutex<Used>>,
}

#[derive(Default)]
struct Used {
    total: usize,
    by_tenant: HashMap<Tenant, usize>,
}

/// Gives its place back when dropped.
pub struct Permit {
    used: Arc<Mutex<Used>>,
    tenant: Tenant,
    _counted: Option<Counted>,
}

/// A live run's place, and its room in memory.
pub struct RunPermit {
    _place: Permit,
    room: Hold,
    request_bytes: usize,
}

impl RunPermit {
    pub fn new(place: Permit, room: Hold) -> Self {
        Self { _place: place, room, request_bytes: 0 }
    }

    pub fn keep_request(&mut self, bytes: usize) {
        self.request_bytes = bytes;
        self.room.resize(bytes);
    }

    /// A run keeps about what its journal has: replies and results, in prompts and for listeners. An error means that
    /// it should make way for the tenant's other runs.
    pub fn keep_journal(&self, bytes: u64) -> Result<(), Full> {
        self.room.resize(self.request_bytes + bytes as usize);
        self.room.check_excess()
    }
}

impl Quota {
    /// Allows `per_run` of `what` for each live run that the settings allow.
    pub fn new(what: &'static str, settings: &Settings, per_run: usize, gauge: Option<&'static Gauge>) -> Self {
        Self {
            what,
            gauge,
            total: settings.max_runs * per_run,
            for_tenant: settings.max_tenant_runs.unwrap_or(1000) * per_run,
            // A server without tenants has no one to protect from its only one.
            for_default_tenant: settings.max_tenant_runs.unwrap_or(settings.max_runs) * per_run,
            used: Arc::default(),
        }
    }

    pub fn take(&self, tenant: &Tenant) -> Result<Permit, Refusal> {
        let full = |owner: &str, limit: usize, setting: &str| {
            Err(RefusalKind::ResourceExhausted
                .because(format!("{owner} has its {limit} {} ({setting}); try again later", self.what)))
        };
        let limit = if *tenant == Tenant::default() { self.for_default_tenant } else { self.for_tenant };
        let mut used = self.used.lock();
        if used.total >= self.total {
            return full("the server", self.total, "HANDOFF_MAX_RUNS");
        }
        let own = used.by_tenant.entry(tenant.clone()).or_default();
        if *own >= limit {
            return full("the tenant", limit, "HANDOFF_MAX_TENANT_RUNS");
        }
        *own += 1;
        used.total += 1;
        Ok(Permit { used: self.used.clone(), tenant: tenant.clone(), _counted: self.gauge.map(Counted::new) })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut used = self.used.lock();
        used.total -= 1;
        match used.by_tenant.get_mut(&self.tenant) {
            Some(own) if *own > 1 => *own -= 1,
            _ => {
                used.by_tenant.remove(&self.tenant);
            }
        }
    }
}
