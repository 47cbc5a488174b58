//! Lets the other tasks of a core run now and then, while one works through events that came all at once.

const EVENTS_BETWEEN_YIELDS: usize = 256;

#[derive(Default)]
pub struct Burst {
    events: usize,
}

impl Burst {
    pub fn count(&mut self, events: usize) {
        self.events += events;
    }

    pub async fn yield_if_long(&mut self) {
        if self.events >= EVENTS_BETWEEN_YIELDS {
            self.events = 0;
            tokio::task::yield_now().await;
        }
    }
}
