//! An axum server on a free loopback port, which it writes to `port.txt`. With the argument
//! `planted`, each request waits for 20 ms.

use axum::{Router, extract::State, routing::get};
use std::{env, fs, io, net::Ipv4Addr, time::Duration};
use tokio::net::TcpListener;

async fn greet(State(is_planted): State<bool>) -> &'static str {
    if is_planted {
        tokio::time::sleep(Duration::from_millis(20)).await; // waiting line
    }
    "hello\n"
}

#[tokio::main]
async fn main() -> io::Result<()> {
    let is_planted = env::args().any(|argument| argument == "planted");
    let router = Router::new().route("/", get(greet)).with_state(is_planted);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    fs::write("port.txt", listener.local_addr()?.port().to_string())?;
    axum::serve(listener, router).await
}
