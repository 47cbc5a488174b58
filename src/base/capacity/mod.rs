//! An amount of something, such as bytes of memory, that tenants share fairly.
//!
//! A tenant may hold half of what the others leave, so some is always left for a newcomer. A hold can grow, and
//! holders that all wait to grow would wait for ever. So a limit gives way when everything under it belongs to holds
//! that are waiting: the largest goes on. That also lets through, alone, an item that is larger than the limit.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Tenant;

/// A cheap handle.
#[derive(Clone)]
pub struct Capacity(Arc<Shared>);

struct Shared {
    /// A hold up to this size is not counted, and takes no lock.
    uncounted: usize,
    state: Mutex<State>,
}

/// Whose room has run out.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Full {
    #[error("the server")]
    Server,
    #[error("the tenant")]
    Tenant,
}

/// A tenant's part of a capacity. It starts empty, and is given back when dropped.
pub struct Hold {
    capacity: Capacity,
    tenant: Tenant,
    /// Changed only under the capacity's lock.
    size: AtomicUsize,
}

#[derive(Default)]
struct State {
    total: usize,
    all: Use,
    /// Only tenants that hold or wait.
    accounts: HashMap<Tenant, Account>,
    waiters: usize,
    next_ticket: u64,
}

#[derive(Clone, Copy, Default)]
struct Use {
    held: usize,
    /// The part of `held` whose holds are waiting to grow.
    stalled: usize,
}

#[derive(Default)]
struct Account {
    own: Use,
    waiting: BTreeMap<Place, Waiter>,
}

/// The largest hold goes first, since it frees the most when it ends. Equals go in order of arrival.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    size: Reverse<usize>,
    ticket: u64,
}

struct Waiter {
    more: usize,
    wake: oneshot::Sender<()>,
}

impl Capacity {
    pub fn new(total: usize, uncounted: usize) -> Self {
        Self(Arc::new(Shared { uncounted, state: Mutex::new(State { total, ..State::default() }) }))
    }

    pub fn hold(&self, tenant: &Tenant) -> Hold {
        Hold { capacity: self.clone(), tenant: tenant.clone(), size: AtomicUsize::new(0) }
    }

    /// Fails if the tenant has no room left, even for what is not counted.
    pub fn check_room(&self, tenant: &Tenant) -> Result<(), Full> {
        let state = self.0.state.lock();
        let own = state.accounts.get(tenant).map_or(Use::default(), |account| account.own);
        state.check(tenant, own, state.all, 1)
    }
}

impl Hold {
    pub fn size(&self) -> usize {
        self.size.load(Ordering::Relaxed)
    }

    /// Grows to at least `size` if there is room now.
    pub fn try_grow_to(&self, size: usize) -> Result<(), Full> {
        if self.covers(size) {
            return Ok(());
        }
        let mut state = self.capacity.0.state.lock();
        let more = size.saturating_sub(self.size());
        let account = state.accounts.get(&self.tenant);
        if account.is_some_and(|account| !account.waiting.is_empty()) {
            return Err(Full::Tenant);
        }
        let own = Use { held: account.map_or(0, |account| account.own.held), stalled: self.size() };
        state.check(&self.tenant, own, Use { stalled: self.size(), ..state.all }, more)?;
        state.add(&self.tenant, more);
        self.size.fetch_add(more, Ordering::Relaxed);
        Ok(())
    }

    /// Grows to at least `size`, waiting for room for up to `patience`.
    pub async fn grow_to(&self, size: usize, patience: Duration) -> Result<(), Full> {
        match self.try_grow_to(size) {
            Ok(()) => Ok(()),
            // Boxed, so that callers' futures do not carry a timer that they seldom need.
            Err(full) => Box::pin(tokio::time::timeout(patience, self.wait_for(size))).await.map_err(|_| full),
        }
    }

    /// Sets the size whether or not there is room, for what already exists or is no longer needed.
    pub fn resize(&self, size: usize) {
        if self.size() == 0 && self.covers(size) {
            return;
        }
        let mut state = self.capacity.0.state.lock();
        let before = self.size.swap(size, Ordering::Relaxed);
        state.add(&self.tenant, size);
        state.release(&self.tenant, before);
    }

    /// Fails if `resize` has taken the tenant to half as much again as it may hold, unless this is its only hold.
    pub fn check_excess(&self) -> Result<(), Full> {
        if self.size() == 0 {
            return Ok(());
        }
        let state = self.capacity.0.state.lock();
        let own = state.accounts.get(&self.tenant).map_or(0, |account| account.own.held);
        let left = state.total.saturating_sub(state.all.held - own);
        let (full, limit) = if self.tenant.is_default() { (Full::Server, left) } else { (Full::Tenant, left / 2) };
        if own > self.size() && own > limit + limit / 2 { Err(full) } else { Ok(()) }
    }

    fn covers(&self, size: usize) -> bool {
        size <= self.capacity.0.uncounted || size <= self.size()
    }

    async fn wait_for(&self, size: usize) {
        let (wake, woken) = oneshot::channel();
        let _waiting = {
            let mut state = self.capacity.0.state.lock();
            let more = size.saturating_sub(self.size());
            Waiting { hold: self, place: state.join(&self.tenant, self.size(), Waiter { more, wake }), more }
        };
        let _ = woken.await;
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.resize(0);
    }
}

/// A place in the queue. When dropped it leaves the queue, or takes what it was granted.
struct Waiting<'a> {
    hold: &'a Hold,
    place: Place,
    more: usize,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let Hold { capacity, tenant, size } = self.hold;
        let mut state = capacity.0.state.lock();
        if state.leave(tenant, self.place).is_some() {
            state.release(tenant, 0);
        } else {
            size.fetch_add(self.more, Ordering::Relaxed);
        }
    }
}

impl Use {
    fn is_stuck(self) -> bool {
        self.stalled >= self.held
    }
}

impl State {
    fn check(&self, tenant: &Tenant, own: Use, all: Use, more: usize) -> Result<(), Full> {
        if all.held + more > self.total && !all.is_stuck() {
            return Err(Full::Server);
        }
        let share = self.total.saturating_sub(all.held - own.held) / 2;
        // A server without tenants has no one to protect from its only one.
        if own.held + more > share && !own.is_stuck() && !tenant.is_default() {
            return Err(Full::Tenant);
        }
        Ok(())
    }

    fn add(&mut self, tenant: &Tenant, amount: usize) {
        self.all.held += amount;
        self.accounts.entry(tenant.clone()).or_default().own.held += amount;
    }

    fn release(&mut self, tenant: &Tenant, amount: usize) {
        self.all.held -= amount;
        if let Some(account) = self.accounts.get_mut(tenant) {
            account.own.held -= amount;
            if account.own.held == 0 && account.waiting.is_empty() {
                self.accounts.remove(tenant);
            }
        }
        self.grant();
    }

    fn join(&mut self, tenant: &Tenant, size: usize, waiter: Waiter) -> Place {
        let place = Place { size: Reverse(size), ticket: self.next_ticket };
        self.next_ticket += 1;
        self.waiters += 1;
        self.all.stalled += size;
        let account = self.accounts.entry(tenant.clone()).or_default();
        account.own.stalled += size;
        account.waiting.insert(place, waiter);
        self.grant();
        place
    }

    fn leave(&mut self, tenant: &Tenant, place: Place) -> Option<Waiter> {
        let account = self.accounts.get_mut(tenant)?;
        let waiter = account.waiting.remove(&place)?;
        account.own.stalled -= place.size.0;
        self.all.stalled -= place.size.0;
        self.waiters -= 1;
        Some(waiter)
    }

    fn grant(&mut self) {
        while self.waiters > 0
            && let Some((tenant, place)) = self.next_to_grant()
            && let Some(Waiter { more, wake }) = self.leave(&tenant, place)
        {
            self.add(&tenant, more);
            let _ = wake.send(());
        }
    }

    /// Of each tenant's first waiter that may go on, that of the tenant which holds least.
    fn next_to_grant(&self) -> Option<(Tenant, Place)> {
        let allowed = self.accounts.iter().filter_map(|(tenant, account)| {
            let (place, waiter) = account.waiting.first_key_value()?;
            self.check(tenant, account.own, self.all, waiter.more).ok()?;
            // Going past the total is left to the largest hold, so that only one is past it at a time.
            let is_past_total = self.all.held + waiter.more > self.total;
            let rank = if is_past_total { usize::MAX } else { account.own.held };
            Some((rank, *place, tenant))
        });
        allowed.min_by_key(|(rank, place, _)| (*rank, *place)).map(|(_, place, tenant)| (tenant.clone(), place))
    }
}

#[cfg(test)]
mod tests;
