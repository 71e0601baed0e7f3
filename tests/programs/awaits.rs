//! Waits for ever in various `.await`s. The first argument is the runtime, `current` or `multi`,
//! and the second is the mode. Tests find each await by the comment at the end of its line.
//!
//! The mode `all` starts a task for each kind of await. See `root` and `main` for the other modes.

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use std::{future::Future, hint::black_box, pin::Pin, time::Duration};
use tokio::{
    io::AsyncReadExt,
    net::UnixStream,
    runtime::Builder,
    sync::{Mutex, Notify, mpsc, oneshot},
    task::JoinSet,
    time::{interval, sleep, timeout},
};

const HOUR: Duration = Duration::from_secs(3600);

async fn nap() {
    sleep(HOUR).await; // nap
}

async fn receive() {
    let (_sender, mut receiver) = mpsc::channel::<u32>(1);
    receiver.recv().await; // receive
}

async fn nested() {
    sleep(Duration::from_millis(1)).await; // first_sleep
    nap().await; // nested
}

async fn lock() {
    let mutex = Mutex::new(0);
    let _held = mutex.lock().await;
    let _second = mutex.lock().await; // lock
}

async fn reply() {
    let (_sender, receiver) = oneshot::channel::<u32>();
    let _ = receiver.await; // reply
}

async fn notified() {
    let notify = Notify::new();
    notify.notified().await; // notified
}

async fn read() {
    let (mut near, _far) = UnixStream::pair().unwrap();
    let mut buffer = [0; 16];
    let _ = near.read(&mut buffer).await; // read
}

async fn tick() {
    let mut ticks = interval(HOUR);
    loop {
        ticks.tick().await; // tick
    }
}

async fn boxed() {
    let future: Pin<Box<dyn Future<Output = ()> + Send>> = Box::pin(nap());
    black_box(future).await; // boxed
}

async fn limited() {
    let _ = timeout(HOUR, receive()).await; // limited
}

async fn select() {
    nested_briefly().await;
    tokio::select! { // select
        _ = nap() => {}
        _ = receive() => {}
    }
}

async fn nested_briefly() {
    sleep(Duration::from_millis(1)).await;
}

async fn second_select() {
    tokio::select! {
        _ = nested_briefly() => {}
        _ = receive() => {}
    }
    tokio::select! { // second_select
        _ = nap(), if black_box(false) => {}
        _ = receive() => {}
    }
}

async fn join_both() {
    tokio::join!(nap(), receive()); // join_both
}

async fn join_rest() {
    tokio::join!(nested_briefly(), nap()); // join_rest
}

async fn join_many() {
    join_all((0..3).map(|_| nap())).await; // join_many
}

async fn unordered() {
    let mut futures: FuturesUnordered<_> = (0..3).map(|_| receive()).collect();
    futures.next().await; // unordered
}

async fn join_handle() {
    let _ = tokio::spawn(std::future::pending::<()>()).await; // join_handle
}

async fn join_set() {
    let mut set = JoinSet::new();
    set.spawn(std::future::pending::<()>());
    set.join_next().await; // join_set
}

async fn traced() {
    use tracing::Instrument;
    nap().instrument(tracing::info_span!("span")).await; // traced
}

#[tracing::instrument]
async fn instrumented() {
    nap().await; // instrumented
}

#[rustfmt::skip]
async fn blocked() { // blocked
    std::thread::sleep(HOUR);
}

#[rustfmt::skip]
async fn unpolled() { // unpolled
    nap().await;
}

fn spawn_all() {
    tokio::spawn(nested());
    tokio::spawn(receive());
    tokio::spawn(lock());
    tokio::spawn(reply());
    tokio::spawn(notified());
    tokio::spawn(read());
    tokio::spawn(tick());
    tokio::spawn(boxed());
    tokio::spawn(limited());
    tokio::spawn(select());
    tokio::spawn(second_select());
    tokio::spawn(join_both());
    tokio::spawn(join_rest());
    tokio::spawn(join_many());
    tokio::spawn(unordered());
    tokio::spawn(join_handle());
    tokio::spawn(join_set());
    tokio::spawn(traced());
    tokio::spawn(instrumented());
}

#[rustfmt::skip]
async fn root(mode: String) { // root_start
    match mode.as_str() {
        "all" => spawn_all(),
        "many" => {
            for _ in 0..1000 {
                tokio::spawn(nested());
            }
        }
        "blocked" => {
            tokio::spawn(blocked());
            tokio::spawn(unpolled());
        }
        "spawn-blocking" => {
            tokio::task::spawn_blocking(|| std::thread::sleep(HOUR));
        }
        "idle-pool" => {
            tokio::task::spawn_blocking(|| {});
        }
        _ => {}
    }
    println!("started");
    nested().await; // root
}

/// tokio moves a future of this size to the heap.
async fn large_root() {
    let mut buffer = [0u8; 20_000];
    black_box(&mut buffer);
    println!("started");
    nested().await; // large_root
    black_box(&mut buffer);
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let mut builder = match arguments[1].as_str() {
        "current" => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    let runtime = builder
        .worker_threads(2)
        .thread_keep_alive(HOUR)
        .enable_all()
        .build()
        .unwrap();
    match arguments[2].as_str() {
        "large-root" => runtime.block_on(large_root()),
        "small-root" => {
            println!("started");
            runtime.block_on(receive());
        }
        mode => runtime.block_on(root(mode.to_owned())),
    }
}
