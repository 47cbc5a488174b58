use std::collections::BTreeSet;

use super::Schedule;
use crate::blueprint::{Condition, Flow, FlowEdge};

const MAX_STARTS: u32 = 6;

fn flow(members: usize, edges: Vec<FlowEdge>) -> Flow {
    Flow { members: (0..members).collect(), edges, max_concurrency: None, max_iterations: MAX_STARTS }
}

fn edge(from: Option<usize>, to: usize, route: &str) -> FlowEdge {
    let when = match route {
        "" => Condition::Always,
        "default" => Condition::Default,
        route => Condition::Routes(vec![route.to_owned()]),
    };
    FlowEdge { from, to, when }
}

/// Each start, with the starts whose edges led to it.
type Trace = BTreeSet<((usize, u32), BTreeSet<(usize, u32)>)>;

/// `None` if a member starts too often.
fn simulate(flow: &Flow, route: impl Fn(usize, u32) -> &'static str, order: &mut fastrand::Rng) -> Option<Trace> {
    let mut schedule = Schedule::new(flow);
    let mut inputs = vec![BTreeSet::new(); flow.members.len()];
    let (mut running, mut trace) = (Vec::new(), Trace::new());
    let limit = order.usize(1..5);
    loop {
        let mut ready = schedule.ready();
        order.shuffle(&mut ready);
        for member in ready.into_iter().take(limit - running.len()) {
            let start = (member, schedule.starts(member));
            if start.1 == MAX_STARTS {
                return None;
            }
            assert!(running.iter().all(|(other, _)| *other != member), "{member} runs twice at once in {flow:?}");
            schedule.start(member);
            trace.insert((start, std::mem::take(&mut inputs[member])));
            running.push(start);
        }
        if running.is_empty() {
            assert_eq!(schedule.active().count(), 0, "members wait for each other in {flow:?}");
            return Some(trace);
        }
        let (member, iteration) = running.swap_remove(order.usize(..running.len()));
        for next in schedule.finish(member, &[route(member, iteration).to_owned()]) {
            inputs[next].insert((member, iteration));
        }
    }
}

#[test]
fn random_graphs_never_stall_and_do_not_depend_on_finishing_order() {
    let mut cycles_that_ended = 0;
    for seed in 0..1500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let members = random.usize(2..9);
        let mut pairs: Vec<_> = (0..members).map(|to| (random.usize(..=to).checked_sub(1), to)).collect();
        pairs
            .extend((0..random.usize(..2 * members)).map(|_| (Some(random.usize(..members)), random.usize(..members))));
        let mut pairs: Vec<_> = pairs.into_iter().collect::<BTreeSet<_>>().into_iter().collect();
        random.shuffle(&mut pairs);
        let edges = pairs.into_iter().map(|(from, to)| match from {
            None => edge(None, to, ""),
            Some(from) if to <= from => edge(Some(from), to, "a"),
            Some(from) => edge(Some(from), to, ["", "", "a", "b", "default"][random.usize(..5)]),
        });
        let flow = flow(members, edges.collect());
        let route = |member: usize, iteration: u32| {
            ["a", "b", "c"]
                [fastrand::Rng::with_seed(seed * 1000 + member as u64 * 10 + u64::from(iteration)).usize(..3)]
        };
        let first = simulate(&flow, route, &mut random);
        for _ in 0..6 {
            assert_eq!(simulate(&flow, route, &mut random), first, "seed {seed}: {flow:?}");
        }
        cycles_that_ended +=
            usize::from(first.is_some_and(|trace| trace.iter().any(|((_, iteration), _)| *iteration > 0)));
    }
    assert!(cycles_that_ended > 200, "only {cycles_that_ended} graphs went round a cycle");
}

#[test]
fn a_join_does_not_wait_for_unrelated_work() {
    let flow = flow(
        4,
        vec![edge(None, 0, ""), edge(None, 1, ""), edge(None, 3, ""), edge(Some(0), 2, ""), edge(Some(1), 2, "")],
    );
    let mut schedule = Schedule::new(&flow);
    assert_eq!(schedule.ready(), [0, 1, 3]);
    [0, 1, 3].into_iter().for_each(|member| schedule.start(member));
    schedule.finish(0, &[]);
    assert_eq!(schedule.ready(), [0; 0]);
    schedule.finish(1, &[]);
    assert_eq!(schedule.ready(), [2]);
}

#[test]
fn what_hangs_off_a_cycle_runs_once_after_its_last_round() {
    let flow = flow(3, vec![edge(None, 0, ""), edge(Some(0), 1, ""), edge(Some(0), 2, ""), edge(Some(1), 0, "again")]);
    let route = |_, iteration| if iteration < 2 { "again" } else { "stop" };
    let trace = simulate(&flow, route, &mut fastrand::Rng::with_seed(1)).unwrap();
    let side: Vec<_> = trace.into_iter().filter(|((member, _), _)| *member == 2).collect();
    assert_eq!(side, [((2, 0), BTreeSet::from([(0, 0), (0, 1), (0, 2)]))]);
}
