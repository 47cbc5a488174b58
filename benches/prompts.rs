//! Prints how large prompts get. The figures are counts of bytes, so they are the same in any build and on any machine.
#![allow(clippy::unwrap_used)]

#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

use support::{events::events_of, prompt_sizes::*};

#[tokio::main]
async fn main() {
    let requests = first_turn_on_400_skills().await;
    let (sent, catalog) = (requests.iter().map(size).sum::<usize>(), requests[1].contents("tool")[0].len());
    println!("A first turn on 400 skills sends the coordinator {sent} bytes, of which the catalog is {catalog}.");

    let shares = repeated_shares(10).await;
    let percents: Vec<_> = shares.iter().map(|share| format!("{:.0}%", share * 100.0)).collect();
    println!("From the third turn, a request repeats the start of the last one for {}.", percents.join(", "));

    const WINDOW: usize = 200_000;
    let (model, events) = many_long_results(200, WINDOW).await;
    let refused = model.requests().iter().filter(|request| size(request) > WINDOW).count();
    println!(
        "200 results of 30 kB in a window of 200 kB take {} model calls, {refused} of them refused, and {} compactions: {:?}.",
        model.count(),
        events_of!(events, Compacted).len(),
        events.output()
    );
}
