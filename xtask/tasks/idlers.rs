//! Sleeps for 5 s among 10,000 idle tasks. The argument is `multi-thread` or `current-thread`.

use std::{env, io, time::Duration};
use tokio::{runtime::Builder, sync::Notify, time::sleep};

static NEVER_NOTIFIED: Notify = Notify::const_new();

async fn idle() {
    NEVER_NOTIFIED.notified().await;
}

async fn sleep_among_idlers() {
    for _ in 0..10_000 {
        tokio::spawn(idle());
    }
    for _ in 0..100 {
        sleep(Duration::from_millis(50)).await; // waiting line
    }
}

fn main() -> io::Result<()> {
    let mut builder = match env::args().nth(1).as_deref() {
        Some("multi-thread") => Builder::new_multi_thread(),
        Some("current-thread") => Builder::new_current_thread(),
        _ => return Err(io::Error::other("give multi-thread or current-thread")),
    };
    builder.enable_all().build()?.block_on(sleep_among_idlers());
    Ok(())
}
