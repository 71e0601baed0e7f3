//! Async functions on a tiny executor. The argument picks the case.

use std::{
    future::poll_fn,
    hint::black_box,
    pin::Pin,
    task::{Context, Poll, Waker},
    thread,
    time::Duration,
};

type Task<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// The executor sleeps this long between two polls of a task.
const TICK: Duration = Duration::from_millis(5);

/// Returns a future that is pending at its first `count` polls.
#[inline(never)]
fn ticks(mut count: u32) -> Task<()> {
    black_box(Box::pin(poll_fn(move |_| {
        if count == 0 {
            return Poll::Ready(());
        }
        count -= 1;
        Poll::Pending
    })))
}

#[inline(never)]
fn work(amount: u64) -> u64 {
    black_box(amount)
}

/// A result of several words is returned through a hidden argument, and a short one is not.
#[rustfmt::skip]
async fn handle<const WORDS: usize>(rounds: u64) -> [u64; WORDS] { // handle starts
    work(1); // before the waits
    ticks(4).await; // long wait
    for round in 0..rounds {
        work(round); // in the loop
        ticks(1).await; // short wait
    }
    ticks(0).await; // no wait
    [work(2); WORDS] // after the waits
}

async fn serve() -> u64 {
    let inner: Task<[u64; 1]> = black_box(Box::pin(handle(0)));
    inner.await[0] // wait for handle
}

fn poll<F: Future + ?Sized>(future: Pin<&mut F>) -> bool {
    let mut context = Context::from_waker(Waker::noop());
    black_box(future.poll(&mut context)).is_ready()
}

fn poll_each<T>(tasks: &mut Vec<Task<T>>) {
    tasks.retain_mut(|task| !poll(task.as_mut()));
}

/// Interleaves ten tasks, and polls them on this thread and on another in turn.
fn run_ten<T>(make: fn() -> Task<T>) {
    let mut tasks = black_box(Vec::from_iter((0..10).map(|_| make())));
    while !tasks.is_empty() {
        poll_each(&mut tasks);
        thread::sleep(TICK);
        thread::scope(|scope| {
            scope.spawn(|| poll_each(&mut tasks));
        });
        thread::sleep(TICK);
    }
}

/// Drops a suspended future, and much later runs another at the same address.
fn cancel() {
    let mut slot = Box::pin(handle::<1>(0));
    let poll_slot = |slot: Pin<&mut (dyn Future<Output = [u64; 1]> + Send)>| poll(black_box(slot));
    poll_slot(slot.as_mut());
    thread::sleep(Duration::from_secs(1));
    slot.set(handle(0));
    let start = std::time::Instant::now();
    while !poll_slot(slot.as_mut()) {
        thread::sleep(TICK);
    }
    println!("{}", start.elapsed().as_nanos());
}

fn main() {
    match std::env::args().nth(1).unwrap().as_str() {
        "handle" => {
            run_ten(|| Box::pin(handle::<1>(3)));
            run_ten(|| Box::pin(handle::<8>(3)));
        }
        "serve" => run_ten(|| Box::pin(serve())),
        _ => cancel(),
    }
}
