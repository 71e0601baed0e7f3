//! The network process of `serve`, which answers scrapes and pushes profiles.
//!
//! It is a process of its own so that the code which reads from the network has no privileges, and sees only finished
//! profiles. Its standard input is a socket to the sampler, and it ends once the sampler closes that.

mod access;
mod messages;
mod peers;
mod push;
mod scrapes;

pub use messages::{MAX_SCRAPES, Order, PushedProfile, ScrapeRequest, Setup, StartReply};

use crate::{kernel, status};
use access::Access;
use anyhow::{Context, Result, anyhow, bail};
use push::Pusher;
use scrapes::Scrapes;
use std::{
    io::{self, BufReader},
    net::TcpListener,
    os::{fd::AsFd, unix::net::UnixStream},
    sync::Arc,
    thread,
    time::Duration,
};
use tokio::sync::watch;

/// How long the last answers and pushes may take once the sampler has ended.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// Tells the tasks that the sampler has ended.
#[derive(Clone)]
struct Shutdown(watch::Receiver<bool>);

impl Shutdown {
    fn has_begun(&self) -> bool {
        *self.0.borrow()
    }

    async fn wait(&mut self) {
        // An error means that the thread which reads orders is gone, and that is an end too.
        let _ = self.0.wait_for(|&has_begun| has_begun).await;
    }
}

/// Runs the process, and returns its exit status. No other thread may have been started, since privileges are given up
/// for each thread separately.
pub fn run() -> Result<u8> {
    ignore_signals();
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut orders = BufReader::new(socket.try_clone()?);
    let Some(Order::Start(setup)) = Order::receive(&mut orders) else {
        bail!("only `lineheat serve` can use this command");
    };
    let (listener, pusher) = match prepare(&setup) {
        Ok(prepared) => prepared,
        Err(error) => {
            StartReply::Failed(format!("{error:#}")).send(&socket)?;
            return Ok(status::FAILURE);
        }
    };
    StartReply::Listening(listener.local_addr()?).send(&socket)?;

    let access = match setup.token {
        Some(token) => Access::Token(token),
        None => Access::LocalUser(setup.owner),
    };
    let scrapes = Arc::new(Scrapes::new(socket, access));
    let shutdown = spawn_order_reader(orders, Arc::clone(&scrapes), pusher.clone())?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(serve(listener, &scrapes, pusher.as_deref(), shutdown))?;
    runtime.shutdown_background();
    if let Some(pusher) = pusher {
        pusher.report_losses();
    }
    Ok(0)
}

/// A service manager signals every process of the service at once, and this one must outlive the sampler to send its
/// last profiles.
fn ignore_signals() {
    let stop_signals = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];
    for signal in stop_signals
        .into_iter()
        .chain(kernel::application_signals())
    {
        // SAFETY: `SIG_IGN` installs no handler, so no code runs in signal context.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

/// Binds the port, which may need root, and then gives up root before anything else is set up.
fn prepare(setup: &Setup) -> Result<(TcpListener, Option<Arc<Pusher>>)> {
    let address = setup.address;
    let listener = TcpListener::bind(address).map_err(|error| {
        anyhow!("cannot listen on {address}: {error}; choose another with --listen")
    })?;
    listener.set_nonblocking(true)?;
    kernel::become_nobody().context(
        "cannot give up root for the network's sake; run it as another user, with capabilities",
    )?;
    let pusher = match &setup.push_url {
        Some(url) => Some(Arc::new(Pusher::new(url, &setup.host)?)),
        None => None,
    };
    Ok((listener, pusher))
}

/// Starts the thread that passes on the sampler's profiles. The shutdown begins after the last of them.
fn spawn_order_reader(
    mut orders: BufReader<UnixStream>,
    scrapes: Arc<Scrapes>,
    pusher: Option<Arc<Pusher>>,
) -> io::Result<Shutdown> {
    let (sender, receiver) = watch::channel(false);
    thread::Builder::new()
        .name("orders".to_owned())
        .spawn(move || {
            while let Some(order) = Order::receive(&mut orders) {
                match (order, &pusher) {
                    (Order::Answer { slot, body }, _) => scrapes.answer(slot, body.into()),
                    (Order::Push(profile), Some(pusher)) => pusher.add(profile),
                    _ => {}
                }
            }
            sender.send_replace(true);
        })?;
    Ok(Shutdown(receiver))
}

/// Answers scrapes and pushes profiles until the shutdown, and for at most [`FLUSH_TIMEOUT`] after it.
async fn serve(
    listener: TcpListener,
    scrapes: &Arc<Scrapes>,
    pusher: Option<&Pusher>,
    shutdown: Shutdown,
) -> io::Result<()> {
    let answering = scrapes.serve(
        tokio::net::TcpListener::from_std(listener)?,
        shutdown.clone(),
    );
    let pushing = async {
        if let Some(pusher) = pusher {
            pusher.run(shutdown.clone()).await;
        }
    };
    let both_finished = async { tokio::join!(answering, pushing) };
    let timed_out = async {
        shutdown.clone().wait().await;
        tokio::time::sleep(FLUSH_TIMEOUT).await;
    };
    tokio::select! {
        _ = both_finished => {}
        () = timed_out => {}
    }
    Ok(())
}
