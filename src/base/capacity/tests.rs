use futures::{FutureExt, future::join_all};

use super::*;

const LONG: Duration = Duration::from_secs(60);

fn taken(capacity: &Capacity, tenant: &str, size: usize) -> Result<Hold, Full> {
    let hold = capacity.hold(&Tenant::new(tenant));
    hold.try_grow_to(size).map(|()| hold)
}

fn assert_unused(capacity: &Capacity) {
    let state = capacity.0.state.lock();
    assert_eq!((state.all.held, state.all.stalled, state.waiters, state.accounts.len()), (0, 0, 0, 0));
}

#[test]
fn each_tenant_gets_half_of_what_the_others_leave() {
    let capacity = Capacity::new(160, 1);
    let fill = |tenant| std::iter::from_fn(|| taken(&capacity, tenant, 10).ok()).collect::<Vec<_>>();
    let holds = ["a", "b", "c", "default"].map(fill);
    assert_eq!(holds.each_ref().map(Vec::len), [8, 4, 2, 2]);
    assert_eq!(taken(&capacity, "d", 2).err(), Some(Full::Server));
    assert!(taken(&capacity, "a", 1).is_ok(), "what is small is not counted");
    drop(holds);
    assert_unused(&capacity);
}

#[test]
fn an_item_over_the_limit_goes_through_alone() {
    let capacity = Capacity::new(100, 0);
    let large = taken(&capacity, "a", 70).unwrap();
    assert_eq!(taken(&capacity, "a", 1).err(), Some(Full::Tenant));
    assert_eq!(taken(&capacity, "b", 500).err(), Some(Full::Server));
    drop(large);
    assert!(taken(&capacity, "b", 500).is_ok());
}

#[tokio::test]
async fn freed_room_goes_to_the_tenant_that_holds_least() {
    let capacity = Capacity::new(100, 0);
    let (_kept, freed) = (taken(&capacity, "default", 60).unwrap(), taken(&capacity, "default", 40).unwrap());
    let (first, second) = (capacity.hold(&Tenant::default()), capacity.hold(&Tenant::new("b")));
    let (mut early, mut late) = (first.grow_to(30, LONG).boxed(), second.grow_to(30, LONG).boxed());
    assert_eq!([(&mut early).now_or_never(), (&mut late).now_or_never()], [None, None]);
    drop(freed);
    assert_eq!([(&mut early).now_or_never(), (&mut late).now_or_never()], [None, Some(Ok(()))]);
    drop(early);
    assert_eq!(first.grow_to(30, Duration::from_millis(1)).await, Err(Full::Server));
}

#[tokio::test]
async fn holds_that_grow_all_finish_and_pass_the_total_by_one_item_at_most() {
    const TOTAL: usize = 100;
    const LARGEST: usize = 60;
    for seed in 0..50 {
        let capacity = &Capacity::new(TOTAL, 0);
        let job = async |number: u64| {
            let mut random = fastrand::Rng::with_seed(seed * 100 + number);
            let hold = capacity.hold(&Tenant::new(["a", "b", "c", "default"][random.usize(..4)]));
            for size in (1..=random.usize(..=LARGEST)).step_by(random.usize(1..20)) {
                if random.u8(..10) == 0 {
                    // A wait that is given up.
                    let _ = hold.grow_to(size, LONG).now_or_never();
                    return;
                }
                hold.grow_to(size, LONG).await.unwrap();
                assert!(capacity.0.state.lock().all.held <= TOTAL + LARGEST, "seed {seed}");
                tokio::task::yield_now().await;
            }
        };
        join_all((0..40).map(job)).await;
        assert_unused(capacity);
    }
}

#[test]
fn what_grows_without_asking_first_keeps_newcomers_out_and_is_then_an_excess() {
    let capacity = Capacity::new(100, 0);
    let (grown, other) = (taken(&capacity, "a", 10).unwrap(), taken(&capacity, "a", 10).unwrap());
    let verdicts = |size| {
        grown.resize(size);
        (capacity.check_room(&Tenant::new("a")), grown.check_excess())
    };
    assert_eq!(verdicts(30), (Ok(()), Ok(())));
    assert_eq!(verdicts(60), (Err(Full::Tenant), Ok(())));
    assert_eq!(verdicts(70), (Err(Full::Tenant), Err(Full::Tenant)));
    assert_eq!(capacity.check_room(&Tenant::new("b")), Ok(()));
    drop(other);
    assert_eq!(verdicts(90).1, Ok(()));
}
