//! The same standard input for each run of a command.
//!
//! A file is rewound. A pipe or a socket can be read only once, so what comes through it is kept in
//! a spool file, and each run reads the spool through a pipe of its own. The spool grows only as a
//! run asks for more, so an input that never ends is no obstacle. An input that no run reads is
//! left whole for the next command of the user's script.

use crate::status::Failure;
use anyhow::{Context, Result, anyhow, ensure};
use lineheat_model::limits::{INPUT_BYTES, mebibytes};
use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{FileType, SeekFrom, fstat, seek},
    io::{Errno, ioctl_fionbio, ioctl_fionread},
    net::{RecvFlags, recv},
    pipe::{PipeFlags, SpliceFlags, pipe_with, tee},
};
use std::{
    fs::{self, File},
    io::{self, Read},
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::{FileExt, FileTypeExt, MetadataExt},
    },
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

/// The capacity of a pipe.
const CHUNK_BYTES: usize = 64 << 10;
/// No event tells that a run has started to read, so its pipe is polled at this interval until
/// then.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub enum RepeatedInput {
    /// Each run gets lineheat's own standard input as it is then, as suits a terminal.
    Inherited,
    /// Each run gets a file, rewound to this offset.
    Rewound(u64),
    /// Each run gets a new pipe, which is fed from a spool file.
    Spooled(Spool),
}

impl RepeatedInput {
    pub fn of_standard_input() -> Result<Self> {
        let kind = fstat(io::stdin()).map(|stat| FileType::from_raw_mode(stat.st_mode));
        if let Ok(kind @ (FileType::Fifo | FileType::Socket)) = kind {
            return Spool::new(kind == FileType::Socket)
                .map(Self::Spooled)
                .context(CANNOT_SPOOL);
        }
        match seek(io::stdin(), SeekFrom::Current(0)) {
            Ok(offset) => Ok(Self::Rewound(offset)),
            Err(_) => Ok(Self::Inherited),
        }
    }

    /// Calls `run` with the descriptor that its command must read, if that is not lineheat's
    /// standard input. Also returns for how long the command had nothing to read because the input
    /// had yet to come.
    pub fn supply<T>(
        &mut self,
        run: impl FnOnce(Option<Arc<OwnedFd>>) -> Result<T>,
    ) -> Result<(T, Duration)> {
        let spool = match self {
            Self::Spooled(spool) => spool,
            Self::Inherited => return Ok((run(None)?, Duration::ZERO)),
            Self::Rewound(offset) => {
                let _ = seek(io::stdin(), SeekFrom::Start(*offset));
                return Ok((run(None)?, Duration::ZERO));
            }
        };
        let (read_end, write_end) = pipe_with(PipeFlags::CLOEXEC)?;
        ioctl_fionbio(&write_end, true)?;
        // Closing this second pipe tells the feeding thread that the run is over.
        let (end_of_run, closed_after_run) = pipe_with(PipeFlags::CLOEXEC)?;
        // This copy keeps the pipe open, so that a command which closes its input does not make a
        // write fail.
        let read_end = Arc::new(read_end);
        thread::scope(|scope| {
            let feeder = thread::Builder::new()
                .name("input".to_owned())
                .spawn_scoped(scope, || spool.feed(write_end, &end_of_run))?;
            let result = run(Some(Arc::clone(&read_end)));
            drop(closed_after_run);
            let waited = feeder
                .join()
                .map_err(|_| anyhow!("the thread that feeds standard input has failed"))?;
            Ok((result?, waited.context(CANNOT_SPOOL)?))
        })
    }
}

const CANNOT_SPOOL: &str = "cannot keep standard input for the later runs; redirect it from a file";

/// The part of lineheat's standard input that the runs have asked for so far.
pub struct Spool {
    /// lineheat's standard input.
    source: File,
    is_socket: bool,
    /// The spool file, which holds `length` bytes.
    file: File,
    length: u64,
    /// Whether some run has read from its input. Until then the spool holds only bytes that are
    /// still in the source.
    has_been_read: bool,
    /// Whether the source has ended.
    is_complete: bool,
}

impl Spool {
    fn new(is_socket: bool) -> io::Result<Self> {
        let source = io::stdin().as_fd().try_clone_to_owned()?.into();
        Ok(Self {
            source,
            is_socket,
            file: tempfile::tempfile()?,
            length: 0,
            has_been_read: false,
            is_complete: false,
        })
    }

    /// Writes the input to `pipe` until the input or the run ends. Returns how long the pipe stood
    /// empty while the source had nothing to give.
    fn feed(&mut self, pipe: OwnedFd, end_of_run: &OwnedFd) -> Result<Duration> {
        let mut chunk = vec![0; CHUNK_BYTES];
        let mut sent = 0;
        let mut waited = Duration::ZERO;
        loop {
            if sent < self.length {
                // The spool has bytes that this run has not been sent yet.
                if !wait(&pipe, PollFlags::OUT, None, end_of_run)? {
                    return Ok(waited);
                }
                let length = self.file.read_at(&mut chunk, sent)?;
                match rustix::io::write(&pipe, &chunk[..length]) {
                    Err(Errno::AGAIN | Errno::INTR) => {}
                    written => sent += written? as u64,
                }
            } else if self.is_complete {
                return Ok(waited);
            } else if self.length != 0 && !self.has_been_read {
                // Nothing is taken from the source until a run has read some of the peeked bytes.
                self.has_been_read = ioctl_fionread(&pipe)? < sent;
                if self.has_been_read {
                    // The bytes that were only peeked at are now taken out of the source.
                    self.source.read_exact(&mut chunk[..self.length as usize])?;
                } else if !wait(&pipe, PollFlags::empty(), Some(POLL_INTERVAL), end_of_run)? {
                    return Ok(waited);
                }
            } else {
                // The run has been sent the whole spool, so more must come from the source.
                let asked = Instant::now();
                if !wait(&self.source, PollFlags::IN, None, end_of_run)? {
                    return Ok(waited);
                }
                if ioctl_fionread(&pipe)? == 0 {
                    waited += asked.elapsed();
                }
                self.extend(&mut chunk)?;
            }
        }
    }

    /// Appends one chunk of the source to the spool. The source must be readable, or this blocks.
    fn extend(&mut self, chunk: &mut [u8]) -> Result<()> {
        let length = if self.has_been_read {
            self.source.read(chunk)?
        } else {
            self.peek(chunk)?
        };
        self.file.write_all_at(&chunk[..length], self.length)?;
        self.length += length as u64;
        self.is_complete = length == 0;
        ensure!(
            self.length <= INPUT_BYTES,
            "it is over the limit of {}",
            mebibytes(INPUT_BYTES)
        );
        Ok(())
    }

    /// Copies the first bytes of the source, and leaves them in it.
    fn peek(&self, chunk: &mut [u8]) -> io::Result<usize> {
        if self.is_socket {
            return Ok(recv(&self.source, chunk, RecvFlags::PEEK)?.0);
        }
        let (read_end, write_end) = pipe_with(PipeFlags::CLOEXEC)?;
        let length = tee(&self.source, write_end, chunk.len(), SpliceFlags::empty())?;
        File::from(read_end).read_exact(&mut chunk[..length])?;
        Ok(length)
    }
}

/// Waits until `file` has one of the `events` or the `timeout` has passed. Returns false if the run
/// has ended.
fn wait(
    file: &impl AsFd,
    events: PollFlags,
    timeout: Option<Duration>,
    end_of_run: &OwnedFd,
) -> Result<bool> {
    let timeout = timeout.map(TryInto::try_into).transpose()?;
    let mut polled = [
        PollFd::new(end_of_run, PollFlags::IN),
        PollFd::new(file, events),
    ];
    rustix::io::retry_on_intr(|| poll(&mut polled, timeout.as_ref()))?;
    Ok(polled[0].revents().is_empty())
}

/// Refuses a command line that reads an inherited pipe by name, as a shell's `<(...)` does. Only
/// the first run would find anything in it.
pub fn refuse_inherited_pipes(line: &str) -> Result<()> {
    for rest in line.split("/fd/").skip(1) {
        let number = rest
            .split(|letter: char| !letter.is_ascii_digit())
            .next()
            .unwrap_or_default();
        let path = format!("/proc/self/fd/{number}");
        let is_pipe =
            number != "0" && fs::metadata(&path).is_ok_and(|file| file.file_type().is_fifo());
        // The mode of the link tells how the descriptor was opened.
        let is_readable =
            fs::symlink_metadata(&path).is_ok_and(|link| link.mode() & libc::S_IRUSR != 0);
        ensure!(
            !(is_pipe && is_readable),
            Failure::usage(format!(
                "/dev/fd/{number} is a pipe, which only the first run could read; write its data to a file first"
            ))
        );
    }
    Ok(())
}
