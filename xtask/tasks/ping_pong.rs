//! Two tasks pass a message back and forth as often as the argument says. The program writes the
//! seconds that this took to `seconds.txt`.

use std::{env, error::Error, fs, time::Instant};
use tokio::sync::mpsc::{Receiver, Sender, channel};

async fn ask(count: u64, pings: Sender<u64>, mut pongs: Receiver<u64>) {
    for number in 0..count {
        pings.send(number).await.expect("the other task is alive");
        pongs.recv().await;
    }
}

async fn answer(mut pings: Receiver<u64>, pongs: Sender<u64>) {
    while let Some(number) = pings.recv().await {
        pongs.send(number).await.expect("the other task is alive");
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let count = env::args().nth(1).ok_or("give a count")?.parse()?;
    let (ping_sender, ping_receiver) = channel(1);
    let (pong_sender, pong_receiver) = channel(1);
    let start = Instant::now();
    tokio::spawn(answer(ping_receiver, pong_sender));
    tokio::spawn(ask(count, ping_sender, pong_receiver)).await?;
    fs::write("seconds.txt", start.elapsed().as_secs_f64().to_string())?;
    Ok(())
}
