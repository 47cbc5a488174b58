//! A thread for each core, which serves some of the connections and the runs that they start.
//!
//! A chunk of a reply passes through four tasks. In a shared pool each hop may wake another thread, which costs more
//! than the work. A task that proves heavy leaves its core for a pool that serves only such tasks.

use std::{io, sync::Arc, thread, time::Duration};

use futures::FutureExt;
use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Tenant,
    heavy::{self, HeavyPool},
};

/// How many more tasks than the idlest a core may have before its new runs go there. A run has about four.
const TOLERATED_LEAD: usize = 64;

#[derive(Clone)]
pub struct Cores {
    /// The shared pool, for background work and for calls that are not runs.
    pub pool: Handle,
    each: Arc<[Handle]>,
    heavy_pool: Option<Arc<HeavyPool>>,
}

/// Ends the cores' tasks when it is dropped. Sockets and pipes that were opened on them work only until then.
pub struct Threads {
    stop: Option<DropGuard>,
    threads: Vec<thread::JoinHandle<()>>,
}

impl Cores {
    /// Leaves everything to the current runtime.
    pub fn shared() -> Self {
        Self { pool: Handle::current(), each: [Handle::current()].into(), heavy_pool: None }
    }

    pub fn start() -> io::Result<(Self, Threads)> {
        let (pool, stop) = (Handle::current(), CancellationToken::new());
        let mut threads = Threads { stop: Some(stop.clone().drop_guard()), threads: Vec::new() };
        let mut launch = |name: &str, builder: &mut Builder| {
            let (runtime, stop) = (builder.enable_all().build()?, stop.clone());
            let handle = runtime.handle().clone();
            threads.threads.push(thread::Builder::new().name(name.into()).spawn(move || {
                runtime.block_on(stop.cancelled());
                runtime.shutdown_timeout(Duration::from_secs(1));
            })?);
            io::Result::Ok(handle)
        };
        let count = pool.metrics().num_workers();
        let each = (0..count).map(|_| launch("core", &mut Builder::new_current_thread())).collect::<Result<_, _>>()?;
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(count).thread_name("heavy").on_thread_start(heavy::giving_way());
        let heavy_pool = Arc::new(HeavyPool::new(launch("heavy", &mut builder)?));
        Ok((Self { pool, each, heavy_pool: Some(heavy_pool) }, threads))
    }

    pub fn each(&self) -> &[Handle] {
        &self.each
    }

    /// The current core, unless another is much idler. That lets one busy connection use them all.
    pub fn for_run(&self) -> Handle {
        let here = Handle::current();
        let idlest = self.each.iter().min_by_key(|core| tasks(core));
        idlest.filter(|idlest| tasks(idlest) + TOLERATED_LEAD < tasks(&here)).map_or(here.clone(), Handle::clone)
    }

    /// Runs a task of a run on `core`, for as long as it is light.
    pub fn spawn(&self, core: &Handle, tenant: Tenant, task: impl Future<Output = ()> + Send + 'static) {
        match self.heavy_pool.clone() {
            Some(pool) if pool.runtime.id() == core.id() => pool.take(tenant, task.boxed()),
            Some(pool) => drop(core.spawn(pool.run_while_light(tenant, task.boxed()))),
            None => drop(core.spawn(task.boxed())),
        }
    }

    pub fn tasks(&self) -> usize {
        let heavy_pool = self.heavy_pool.as_ref().map(|pool| &pool.runtime);
        self.each.iter().chain([&self.pool]).chain(heavy_pool).map(tasks).sum()
    }
}

fn tasks(runtime: &Handle) -> usize {
    runtime.metrics().num_alive_tasks()
}

impl Drop for Threads {
    fn drop(&mut self) {
        drop(self.stop.take());
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
