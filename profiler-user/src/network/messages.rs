//! The messages between the sampling process of `serve` and its network process, which share a Unix socket.
//!
//! The sampler sends [`Order`]s, of which the first is `Start`. The network process answers that with one
//! [`StartReply`], and then sends a [`ScrapeRequest`] for each scrape. The sampler does not trust the network process, so
//! those two messages are limited in size and in meaning.

use anyhow::Result;
use bstr::BString;
use rustix::{
    io::Errno,
    net::{RecvFlags, recv},
};
use serde::{Deserialize, Serialize};
use std::{
    io::{self, Read, Write},
    net::SocketAddr,
    os::unix::net::UnixStream,
};

/// The number of scrapes that can be under way at once. Each takes one slot.
pub const MAX_SCRAPES: usize = 8;
/// The maximum length of a scrape.
pub const MAX_SECONDS: u16 = 300;
const MAX_REPLY_BYTES: u64 = 4096;

/// The configuration of the network process.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub address: SocketAddr,
    pub token: Option<String>,
    /// The user who started `serve`. Without a token, only that user and root are answered.
    pub owner: u32,
    pub push_url: Option<String>,
    /// This machine's name, for the labels of pushed profiles.
    pub host: String,
}

/// A message from the sampler to the network process.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Start(Setup),
    /// The pprof file for the scrape that waits in `slot`.
    Answer {
        slot: usize,
        body: BString,
    },
    Push(PushedProfile),
}

/// A pprof file, with the span that it covers in seconds since the Unix epoch.
#[derive(Clone, Serialize, Deserialize)]
pub struct PushedProfile {
    pub from: u64,
    pub until: u64,
    pub body: BString,
}

/// The network process's answer to [`Order::Start`].
#[derive(Serialize, Deserialize)]
pub enum StartReply {
    Listening(SocketAddr),
    Failed(String),
}

/// A request for a profile of the next `seconds`. It is sent as three bytes: the slot, and the seconds in little-endian.
pub struct ScrapeRequest {
    pub slot: usize,
    pub seconds: u16,
}

fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    socket.write_all(&rmp_serde::to_vec(message).map_err(io::Error::other)?)
}

impl Order {
    pub fn send(&self, socket: &UnixStream) -> io::Result<()> {
        send(socket, self)
    }

    /// Returns `None` once the sampler has closed the socket.
    pub(super) fn receive(input: impl Read) -> Option<Self> {
        rmp_serde::from_read(input).ok()
    }
}

impl StartReply {
    pub(super) fn send(&self, socket: &UnixStream) -> io::Result<()> {
        send(socket, self)
    }

    pub fn receive(socket: &UnixStream) -> Result<Self> {
        Ok(rmp_serde::from_read(socket.take(MAX_REPLY_BYTES))?)
    }
}

impl ScrapeRequest {
    pub(super) fn send(&self, mut socket: &UnixStream) -> io::Result<()> {
        let [low, high] = self.seconds.to_le_bytes();
        socket.write_all(&[self.slot as u8, low, high])
    }

    /// Returns a request if one is waiting, with its slot and length within their limits. It fails if the network process
    /// has ended, or has sent anything else.
    pub fn try_receive(socket: &UnixStream) -> io::Result<Option<Self>> {
        let mut message = [0; 3];
        let length = match recv(socket, &mut message, RecvFlags::DONTWAIT) {
            Ok((length, _)) => length,
            Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let [slot, low, high] = message;
        if length != message.len() || usize::from(slot) >= MAX_SCRAPES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(Some(Self {
            slot: slot.into(),
            seconds: u16::from_le_bytes([low, high]).clamp(1, MAX_SECONDS),
        }))
    }
}
