//! The process that speaks to the network for `serve`. It has no privilege, and sees only finished profiles.
//!
//! Its standard input is a socket. [`Order`]s come through that, and it ends after the last. It sends one [`Report`],
//! and then three bytes for each scrape: a free slot, and the seconds, low byte first.

mod peers;
mod push;
mod scrapes;

use crate::kernel;
use anyhow::{Context, Result, bail};
use bstr::BString;
use push::Pusher;
use scrapes::Scrapes;
use serde::{Deserialize, Serialize};
use std::{
    io::{self, BufReader, Write},
    net::{SocketAddr, TcpListener},
    os::{fd::AsFd, unix::net::UnixStream},
    sync::Arc,
    thread,
    time::Duration,
};
use tokio::sync::watch;

pub const MAX_SCRAPES: usize = 8;
pub const MAX_SECONDS: u16 = 300;
/// For the last answers and pushes.
const TO_FLUSH: Duration = Duration::from_secs(5);
const REPORT_BYTES: u64 = 4096;

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub address: SocketAddr,
    pub token: Option<String>,
    /// The user who started `serve`. Without a token, only that user and root are answered.
    pub owner: u32,
    pub push: Option<String>,
    pub host: String,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Start(Setup),
    /// For the scrape in this slot.
    Answer(usize, BString),
    Push(Pushed),
}

/// Times are in seconds since the Unix epoch.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pushed {
    pub from: u64,
    pub until: u64,
    pub body: BString,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Listening(SocketAddr),
    Failed(String),
}

fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    socket.write_all(&rmp_serde::to_vec(message).map_err(io::Error::other)?)
}

impl Order {
    pub fn send(&self, socket: &UnixStream) -> io::Result<()> {
        send(socket, self)
    }
}

impl Report {
    pub fn receive(socket: &UnixStream) -> Result<Self> {
        Ok(rmp_serde::from_read(io::Read::take(socket, REPORT_BYTES))?)
    }
}

/// No other thread may have been started, since privilege is given up by thread.
pub fn run() -> Result<u8> {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP]
        .into_iter()
        .chain(kernel::application_signals())
    {
        // SAFETY: the disposition runs no code. A service manager signals every process, and this one must flush first.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut orders = BufReader::new(socket.try_clone()?);
    let Ok(Order::Start(setup)) = rmp_serde::from_read(&mut orders) else {
        bail!("only `lineheat serve` can use this command");
    };
    let (listener, pusher) = match prepare(&setup) {
        Ok(prepared) => prepared,
        Err(error) => return Ok(send(&socket, &Report::Failed(format!("{error:#}"))).map(|()| 1)?),
    };
    send(&socket, &Report::Listening(listener.local_addr()?))?;
    let scrapes = Arc::new(Scrapes::new(socket, setup.token, setup.owner));
    let (has_ended, mut ending) = watch::channel(false);
    let answered = Arc::clone(&scrapes);
    let pushed = pusher.clone();
    thread::Builder::new()
        .name("orders".to_owned())
        .spawn(move || {
            while let Ok(order) = rmp_serde::from_read(&mut orders) {
                match (order, &pushed) {
                    (Order::Answer(slot, body), _) => answered.answer(slot, body.into()),
                    (Order::Push(profile), Some(pusher)) => pusher.add(profile),
                    _ => {}
                }
            }
            has_ended.send_replace(true);
        })?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let ended = ending.clone();
        let pushing = async {
            if let Some(pusher) = &pusher {
                pusher.run(ended.clone()).await
            }
        };
        tokio::select! {
            _ = async { tokio::join!(scrapes.serve(listener, ended.clone()), pushing) } => {}
            () = async { _ = ending.wait_for(|&has_ended| has_ended).await; tokio::time::sleep(TO_FLUSH).await } => {}
        }
        anyhow::Ok(())
    })?;
    runtime.shutdown_background();
    pusher.iter().for_each(|pusher| pusher.report_losses());
    Ok(0)
}

fn prepare(
    Setup {
        address,
        push,
        host,
        ..
    }: &Setup,
) -> Result<(TcpListener, Option<Arc<Pusher>>)> {
    let listener = TcpListener::bind(address).map_err(|error| {
        anyhow::anyhow!("cannot listen on {address}: {error}; choose another with --listen")
    })?;
    listener.set_nonblocking(true)?;
    kernel::become_nobody().context(
        "cannot give up root for the network's sake; run it as another user, with capabilities",
    )?;
    Ok((
        listener,
        push.as_deref()
            .map(|url| Pusher::new(url, host).map(Arc::new))
            .transpose()?,
    ))
}
