//! Reads the text of `/proc/self/maps`. A process that cannot open the file asks lineheat to read
//! it.
//!
//! Opening fails in a chroot, under Landlock or a seccomp filter, and when the process has no
//! descriptor left. If lineheat cannot read the file either, allocations in libraries that are
//! loaded from then on have no known location.

use crate::{
    image,
    lane::Lane,
    protocol::{REPLY_BYTES, Reply, Request, kind},
    system::{self, CURRENT_DIRECTORY, File, Id},
};
use core::sync::atomic::{
    Ordering::{Acquire, Relaxed},
    fence,
};

/// These three constants multiply to the two seconds after which lineheat is taken to be stopped.
const MAX_REQUESTS: usize = 40;
const PAUSES_PER_REQUEST: usize = 100;
const PAUSE_MICROSECONDS: usize = 500;

/// A source of the text: the file itself, or lineheat's replies.
pub enum MapsFile<'a> {
    Opened(File),
    Relayed { lane: &'a mut Lane, ticket: u32 },
}

impl<'a> MapsFile<'a> {
    pub fn from_proc() -> Option<Self> {
        // The process's own list is empty once its main thread has ended.
        let is_main_thread = system::id(Id::Thread) == system::id(Id::Process);
        let path = if is_main_thread {
            c"/proc/self/maps"
        } else {
            c"/proc/thread-self/maps"
        };
        File::open(CURRENT_DIRECTORY, path.as_ptr()).map(Self::Opened)
    }

    pub fn from_lineheat(lane: &'a mut Lane) -> Option<Self> {
        let is_unlisted = &image::current().is_unlisted;
        if is_unlisted.load(Relaxed) {
            return None;
        }
        let ticket = lane
            .shared
            .counters
            .0
            .tickets
            .fetch_add(1, Relaxed)
            .wrapping_add(1);
        if read_relayed(lane, ticket, 0, &mut [0])? == 0 {
            // Asking again would only delay every call from unknown code.
            is_unlisted.store(true, Relaxed);
            return None;
        }
        Some(Self::Relayed { lane, ticket })
    }

    /// Reads the text at `position`. The result is empty at the end, and after an error.
    pub fn read_at<'b>(&mut self, position: usize, into: &'b mut [u8]) -> &'b [u8] {
        match self {
            Self::Opened(file) => file.read_at(position, into),
            Self::Relayed { lane, ticket } => {
                let length = read_relayed(lane, *ticket, position, into).unwrap_or(0);
                into.get(..length).unwrap_or_default()
            }
        }
    }
}

/// Returns how many bytes were read, or `None` if lineheat does not answer.
fn read_relayed(lane: &mut Lane, ticket: u32, position: usize, into: &mut [u8]) -> Option<usize> {
    let request = Request {
        ticket,
        part: (position / REPLY_BYTES) as u32,
    };
    let reply = request.reply_in(lane.shared);
    let is_stalled = &lane.shared.counters.0.is_stalled;
    // The request is repeated, because the reply to another process may take the place of this
    // one's.
    for round in 0..MAX_REQUESTS * PAUSES_PER_REQUEST {
        if let Some(length) = copy(reply, request, position % REPLY_BYTES, into) {
            return Some(length);
        }
        if image::recording().is_none() || is_stalled.load(Relaxed) != 0 {
            return None;
        }
        if round % PAUSES_PER_REQUEST == 0 {
            lane.send(kind::MAPS_WANTED, [request.word()])?;
        }
        system::sleep(PAUSE_MICROSECONDS);
    }
    is_stalled.store(1, Relaxed);
    None
}

/// Copies text from a reply. Returns `None` unless the reply answered this request both before and
/// after the copy.
fn copy(reply: &Reply, request: Request, offset: usize, into: &mut [u8]) -> Option<usize> {
    if reply.request.load(Acquire) != request.word() {
        return None;
    }
    let text = reply
        .text
        .get(offset..reply.length.load(Relaxed) as usize)
        .unwrap_or_default();
    for (place, byte) in into.iter_mut().zip(text) {
        *place = byte.load(Relaxed);
    }
    fence(Acquire);
    (reply.request.load(Relaxed) == request.word()).then_some(text.len().min(into.len()))
}
