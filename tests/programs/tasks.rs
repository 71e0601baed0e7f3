//! Async tasks that wait in many ways. The first argument is the runtime, `current` or `multi`, and
//! each further one is something to do.

use std::{
    hint::black_box,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    runtime::Builder,
    sync::{Mutex, mpsc, oneshot},
    task::{JoinSet, spawn_blocking},
    time::{interval, sleep},
};

const ROUND: Duration = Duration::from_millis(60);

#[inline(never)]
fn compute(length: Duration) {
    let start = Instant::now();
    while start.elapsed() < length {
        for step in 0..1000u64 {
            black_box(step);
        }
    }
}

/// Works in the background, and nothing waits for it.
async fn bystander() {
    loop {
        compute(Duration::from_millis(1));
        sleep(Duration::from_millis(3)).await;
    }
}

async fn naps() {
    for _ in 0..10 {
        sleep(ROUND).await; // sleeping line
    }
}

async fn channel() {
    let (sender, mut receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        for round in 0..10 {
            sleep(ROUND).await; // producer's line
            sender.send(round).await.unwrap(); // sending line
        }
    });
    while let Some(round) = /* receiving line */ receiver.recv().await {
        black_box(round);
    }
}

async fn mutex() {
    let lock = Arc::new(Mutex::new(()));
    for _ in 0..10 {
        let held = Arc::clone(&lock).lock_owned().await;
        tokio::spawn(async move {
            sleep(ROUND).await; // holding line
            drop(held); // unlocking line
        });
        drop(lock.lock().await); // contending line
    }
}

async fn join() {
    let mut jobs = JoinSet::new();
    jobs.spawn(async {
        sleep(Duration::from_millis(600)).await; // longer job
    });
    jobs.spawn(async {
        sleep(Duration::from_millis(400)).await; // shorter job
    });
    while let Some(result) = /* joining line */ jobs.join_next().await {
        result.unwrap();
    }
}

async fn network() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    // The server is a plain thread, so that the wakeup has to come through the poller.
    let listener = listener.into_std().unwrap();
    listener.set_nonblocking(false).unwrap();
    std::thread::spawn(move || {
        let (mut connection, _) = listener.accept().unwrap();
        for _ in 0..10 {
            std::thread::sleep(ROUND); // server's line
            std::io::Write::write_all(&mut connection, &[1]).unwrap();
        }
    });
    let mut connection = TcpStream::connect(address).await.unwrap();
    connection.read_exact(&mut [0; 10]).await.unwrap(); // reading line
    connection.shutdown().await.unwrap();
}

async fn blocking_pool() {
    for _ in 0..10 {
        let job = spawn_blocking(|| {
            std::thread::sleep(ROUND); // pooled line
        });
        job.await.unwrap();
    }
}

/// Sleeps for 10 ms at a time, while another task keeps the only worker for 60 ms at a time.
async fn blocked() {
    tokio::spawn(async {
        loop {
            std::thread::sleep(ROUND); // blocking line
            sleep(Duration::from_millis(1)).await;
        }
    });
    for _ in 0..10 {
        sleep(Duration::from_millis(10)).await; // delayed line
    }
}

fn idlers() {
    for _ in 0..10_000 {
        tokio::spawn(async {
            let (_sender, receiver) = oneshot::channel::<()>();
            let _ = receiver.await;
        });
    }
}

async fn ping_pong() {
    let (ping, mut pinged) = mpsc::channel(1);
    let (pong, mut ponged) = mpsc::channel(1);
    tokio::spawn(async move {
        while let Some(round) = pinged.recv().await {
            pong.send(round).await.unwrap();
        }
    });
    let player = tokio::spawn(async move {
        for round in 0..500_000 {
            ping.send(round).await.unwrap();
            ponged.recv().await;
        }
    });
    player.await.unwrap();
}

async fn handle(request: u64) {
    if request % 20 == 0 {
        sleep(Duration::from_millis(50)).await; // slow request
    }
}

/// Answers requests until its standard input ends. One request in twenty is slow.
async fn serve() {
    tokio::spawn(async {
        let mut ticks = interval(Duration::from_millis(2));
        for request in 0.. {
            ticks.tick().await;
            tokio::spawn(handle(request));
        }
    });
    println!("ready");
    let input = spawn_blocking(|| std::io::read_to_string(std::io::stdin()));
    input.await.unwrap().unwrap();
}

async fn run(modes: Vec<String>) {
    for mode in modes {
        match mode.as_str() {
            "bystander" => drop(tokio::spawn(bystander())),
            "sleep" => naps().await,
            "spawned" => tokio::spawn(naps()).await.unwrap(),
            "channel" => channel().await,
            "mutex" => mutex().await,
            "join" => join().await,
            "network" => network().await,
            "pool" => blocking_pool().await,
            "blocked" => blocked().await,
            "idlers" => idlers(),
            "ping-pong" => ping_pong().await,
            "serve" => serve().await,
            _ => panic!("there is no mode {mode}"),
        }
    }
}

fn main() {
    let mut arguments = std::env::args().skip(1);
    let mut builder = match arguments.next().as_deref() {
        Some("current") => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    let runtime = builder.enable_all().build().unwrap();
    runtime.block_on(run(arguments.collect()));
    runtime.shutdown_background();
}
