//! Enters the library's records in the ledger, and follows the images that write them.

use super::{
    super::{
        Settings,
        definitions::{AllocatorKind, Definitions},
        ledger::{HeapEvent, Ledger},
    },
    maps_relay::{Identity, MapsRelay},
    protocol::{LANES, Obstacle, Request, kind},
    segment::{Batch, Round, Segment},
    stacks::{CallTree, LaneState, NodeId, StackResolver},
    unseen::{Reason, Unseen},
};
use crate::{
    elf::RuntimeAddr,
    kernel::clock,
    process::{Change, CodeId, Mappings, Processes, Task, live::ThisMachine, procfs},
    stacks::Recorder,
};
use bstr::{BString, ByteSlice};
use indexmap::IndexMap;
use lineheat_model::profile::{Key, Thread, ThreadId, library};
use rustc_hash::FxHashMap;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::{Pid, PidfdFlags, pidfd_open},
};
use std::{
    fs,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::Path,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// A bit above any process id. It marks the stand-in pid of an image in another PID namespace.
const FOREIGN: u32 = 1 << 30;
/// The ledger's time is advanced only once for this many records, since their times are estimates
/// anyway.
const RECORDS_PER_TIME_UPDATE: usize = 32;

/// One address space of the target, from a fork or an exec on.
struct Image {
    identity: Identity,
    /// The key of the image in [`Processes`].
    task: Task,
    name: String,
    liveness: Liveness,
    /// An address in each allocator that the library hooks.
    covered: Vec<u64>,
    lanes: Vec<LaneState>,
    tree: CallTree,
    threads: FxHashMap<u32, ThreadId>,
    maps_relay: MapsRelay,
}

/// The means by which the reader learns that an image has ended.
enum Liveness {
    /// A pidfd, which becomes readable when the process exits.
    Watched(OwnedFd),
    /// The process has no pidfd, as in another PID namespace, so only its own `EXITING` record
    /// tells of its end.
    Unwatched {
        is_exiting: bool,
    },
    Ended,
}

impl Liveness {
    fn watch(&self) -> Option<PollFd<'_>> {
        match self {
            Self::Watched(process) => Some(PollFd::new(process, PollFlags::IN)),
            _ => None,
        }
    }
}

/// An image that is known to have ended, or to be about to.
struct Exit {
    image: u32,
    /// False if the image has only announced its exit, so that its other threads may still write to
    /// its chunks.
    is_certain: bool,
}

fn mappings_of(task: Task, processes: &Processes) -> Option<&Mappings> {
    Some(&processes.followed(task)?.mappings)
}

impl Image {
    /// Returns the profile's id for one of the image's threads. A thread that has ended by now is
    /// named after its process.
    fn thread_id(&mut self, tid: u32, recorder: &mut Recorder) -> ThreadId {
        *self.threads.entry(tid).or_insert_with(|| {
            let pid = self.identity.pid;
            let is_in_own_namespace = self.task.pid == pid;
            let mut name = String::new();
            if tid != pid && is_in_own_namespace {
                name = procfs::thread_name(tid);
            }
            if name.is_empty() {
                name.clone_from(&self.name);
            }
            recorder.builder.profile.threads.push(Thread {
                process_id: None,
                pid,
                tid,
                name,
                process: self.name.clone(),
            })
        })
    }

    /// Returns the profile's key for a stack on a thread, or `None` if the call came from unknown
    /// code.
    fn key(
        &mut self,
        node: NodeId,
        tid: u32,
        sites: &mut StackResolver,
        processes: &Processes,
        recorder: &mut Recorder,
    ) -> Option<Key> {
        let resolved = match mappings_of(self.task, processes) {
            Some(mappings) => sites.of(node, &mut self.tree, mappings, recorder),
            None => Default::default(),
        };
        let thread = self.thread_id(tid, recorder);
        Some(Key {
            truncation: resolved.truncation,
            ..Key::at(resolved.stack?, thread)
        })
    }
}

pub struct RecordReader<'a> {
    images: FxHashMap<u32, Image>,
    /// Whether any image has ever reported.
    has_any_reported: bool,
    /// The inode of lineheat's own PID namespace.
    namespace: Option<u64>,
    processes: Processes,
    sites: StackResolver<'a>,
    /// The kind of allocator that each mapped file defines.
    allocators: FxHashMap<CodeId, Option<AllocatorKind>>,
    unseen: Unseen,
    /// The file name of the preloaded library.
    pub library_name: BString,
    /// The images that wait for their mappings. They are answered at the end of the round.
    requests: Vec<(u32, Request)>,
    /// The ledger, which is absent until counting starts.
    pub ledger: Option<Ledger>,
}

/// Decodes the text at the end of a record.
fn text(words: &[AtomicU64]) -> Vec<u8> {
    words
        .iter()
        .flat_map(|word| word.load(Relaxed).to_le_bytes())
        .take_while(|&byte| byte != 0)
        .collect()
}

impl<'a> RecordReader<'a> {
    pub fn new(settings: &'a Settings, library: &Path) -> Self {
        Self {
            images: FxHashMap::default(),
            has_any_reported: false,
            namespace: fs::metadata("/proc/self/ns/pid")
                .ok()
                .map(|link| link.ino()),
            processes: Processes::new(ThisMachine::new()),
            sites: StackResolver::new(settings, library),
            allocators: FxHashMap::default(),
            unseen: Unseen::default(),
            library_name: library
                .file_name()
                .unwrap_or_default()
                .as_encoded_bytes()
                .into(),
            requests: Vec::new(),
            ledger: None,
        }
    }

    /// Handles one round of records. Returns whether there were any.
    pub fn catch_up(&mut self, segment: &mut Segment, recorder: &mut Recorder) -> bool {
        let mut round = segment.start_round();
        let is_busy = !round.is_empty();
        // An image is ended right after its last record, so that its blocks are no part of its
        // parent's next peak.
        let silent = Vec::from_iter(
            self.images
                .keys()
                .copied()
                .filter(|&id| !round.has_more(id)),
        );
        self.end_exited(&silent, segment, &mut round, recorder);
        let mut replaced = Vec::new();
        while let Some((id, has_more)) = segment.read_batch(&mut round, |batch, round| {
            replaced.extend(self.read(batch, round, recorder))
        }) {
            for old in replaced.drain(..) {
                segment.reclaim(old, &mut round);
            }
            if !has_more {
                self.end_exited(&[id], segment, &mut round, recorder);
            }
        }
        for (id, request) in self.requests.drain(..) {
            if let Some(image) = self.images.get_mut(&id) {
                let text = image
                    .maps_relay
                    .part(request, image.identity, &self.library_name);
                segment.reply(request, text);
            }
        }
        self.processes.changed.clear();
        self.processes.tidy(clock::now(), |_| false);
        self.sites.unwinder.release_unused_files();
        is_busy
    }

    /// Ends each of these images that has exited and has no unread records.
    fn end_exited(
        &mut self,
        ids: &[u32],
        segment: &mut Segment,
        round: &mut Round,
        recorder: &mut Recorder,
    ) {
        for exit in self.find_exits(ids) {
            if !segment.has_unread(exit.image) {
                self.end(exit.image, recorder);
                if exit.is_certain {
                    segment.reclaim(exit.image, round);
                }
            }
        }
    }

    /// Finds out which of these images have exited, with one system call for all.
    fn find_exits(&self, ids: &[u32]) -> Vec<Exit> {
        let states: Vec<_> = ids
            .iter()
            .filter_map(|&id| Some((id, &self.images.get(&id)?.liveness)))
            .collect();
        let mut polled: Vec<PollFd> = states
            .iter()
            .filter_map(|(_, liveness)| liveness.watch())
            .collect();
        let _ = poll(&mut polled, Some(&Timespec::default()));
        let mut polled = polled.iter();
        let mut exits = Vec::new();
        for &(image, liveness) in &states {
            let has_exited = match liveness {
                Liveness::Watched(_) => polled
                    .next()
                    .is_some_and(|pidfd| !pidfd.revents().is_empty()),
                Liveness::Unwatched { is_exiting } => *is_exiting,
                Liveness::Ended => true,
            };
            if has_exited {
                let is_certain = !matches!(liveness, Liveness::Unwatched { .. });
                exits.push(Exit { image, is_certain });
            }
        }
        exits
    }

    fn end(&mut self, id: u32, recorder: &mut Recorder) {
        if let Some(image) = self.images.remove(&id) {
            if let Some(ledger) = &mut self.ledger {
                ledger.end_heap(id, &mut recorder.builder);
            }
            self.processes.apply(Change::Exit(image.task));
        }
    }

    /// Handles a batch. If the batch starts an image by an exec, returns the image that is
    /// replaced.
    fn read(&mut self, batch: &mut Batch, round: &Round, recorder: &mut Recorder) -> Option<u32> {
        let mut replaced = None;
        if !self.images.contains_key(&batch.image) {
            let (_, words) = batch
                .next()
                .filter(|(head, _)| head.kind() == kind::STARTED)?;
            let ([pid, namespace], name) = words.split_first_chunk()?;
            let identity = Identity {
                pid: pid.load(Relaxed) as u32,
                namespace: namespace.load(Relaxed),
            };
            replaced = self.image_of(identity);
            if let Some(old) = replaced {
                self.end(old, recorder);
            }
            self.start(batch.image, identity, &text(name));
        }
        self.read_records(batch, round, recorder);
        replaced
    }

    /// Returns the current image of a process. Without a known namespace, equal pids prove nothing.
    fn image_of(&self, identity: Identity) -> Option<u32> {
        if identity.namespace == 0 {
            return None;
        }
        let (&id, _) = self
            .images
            .iter()
            .find(|(_, image)| image.identity == identity)?;
        Some(id)
    }

    /// Handles the records of an image that has started. `protocol::kind` gives the meaning of
    /// their words.
    fn read_records(&mut self, batch: &mut Batch, round: &Round, recorder: &mut Recorder) {
        let id = batch.image;
        let index = batch.lane as usize % LANES;
        let Some(image) = self.images.get_mut(&id) else {
            return;
        };
        if index >= image.lanes.len() {
            image.lanes.resize_with(index + 1, LaneState::default);
        }
        for (count, (head, words)) in batch.enumerate() {
            // A word that is missing reads as 0, since the target may have damaged the record.
            let word = |index: usize| words.get(index).map_or(0, |word| word.load(Relaxed));
            let lane = &mut image.lanes[index];
            let rest = words.get(1..).unwrap_or_default();
            let event = &HeapEvent {
                heap: id,
                tid: lane.tid,
                address: word(0),
                size: word(1),
            };
            let mut ledger = self.ledger.as_mut();
            if count % RECORDS_PER_TIME_UPDATE == 0
                && let Some(ledger) = &mut ledger
            {
                ledger.advance(round.time_of(head), &mut recorder.builder);
            }
            match (head.kind(), ledger) {
                (kind::FRAMES, _) => lane.set_frames(word(0), rest),
                (kind::FREEING, Some(ledger)) => ledger.free(event),
                (kind::ALLOCATED | kind::MMAPPED, Some(ledger)) => {
                    lane.set_frames(word(3), words.get(4..).unwrap_or_default());
                    let mappings = || mappings_of(image.task, &self.processes);
                    let node = self.sites.node(lane, word(2), &mut image.tree, mappings);
                    let account = image.tree.account(node, event.tid).unwrap_or_else(|| {
                        let key =
                            image.key(node, event.tid, &mut self.sites, &self.processes, recorder);
                        let account = ledger.account(event, key);
                        image.tree.set_account(node, event.tid, account);
                        account
                    });
                    if head.kind() == kind::ALLOCATED {
                        ledger.allocate(event, account)
                    } else {
                        ledger.map(event, account)
                    }
                }
                (kind::RESIZING, Some(ledger)) => ledger.start_resize(event),
                (kind::SKIPPED, Some(ledger)) => ledger.skip(event),
                (kind::THREAD, _) => lane.tid = word(0) as u32,
                (kind::COPIED, _) => lane.set_copy(word(0), rest),
                (kind::COVERED, _) => {
                    image.covered = words.iter().map(|word| word.load(Relaxed)).collect()
                }
                (kind::EXITING, _)
                    if let Liveness::Unwatched { is_exiting } = &mut image.liveness =>
                {
                    *is_exiting = true
                }
                (kind::UNLOADED, _) => {
                    image.tree = CallTree::default();
                    for lane in &mut image.lanes {
                        lane.forget_nodes();
                    }
                }
                (kind::MAPPED, _) => {
                    let found = add_mapping(
                        image,
                        &text(words),
                        &mut self.processes,
                        &mut self.allocators,
                    );
                    if let Some((reason, path)) = found {
                        self.unseen.add(reason, &path);
                    }
                }
                (kind::UNSEEN, _) if let Some(&obstacle) = Obstacle::ALL.get(word(0) as usize) => {
                    let path = text(rest);
                    self.unseen.add(Reason::Obstacle(obstacle), &path);
                    self.unseen.expect_exec(&path);
                }
                (kind::EXEMPTED, _) => self.unseen.expect_exec(&text(words)),
                (kind::MAPS_WANTED, _) => self.requests.push((id, Request::from_word(word(0)))),
                _ => {}
            }
        }
    }

    /// Starts to follow a new image.
    fn start(&mut self, id: u32, identity: Identity, name: &[u8]) {
        let Identity { pid, namespace } = identity;
        let own =
            Pid::from_raw(pid.min(FOREIGN) as i32).filter(|_| Some(namespace) == self.namespace);
        let liveness = match own.map(|pid| pidfd_open(pid, PidfdFlags::empty())) {
            Some(Ok(process)) => Liveness::Watched(process),
            Some(Err(Errno::SRCH)) => Liveness::Ended,
            _ => Liveness::Unwatched { is_exiting: false },
        };
        let pid = if own.is_some() { pid } else { FOREIGN | id };
        let task = Task { pid, tid: pid };
        let name = name.to_str_lossy().into_owned();
        self.processes.await_exec(pid);
        self.processes.apply(Change::Exec(task, name.as_bytes()));
        let image = Image {
            identity,
            task,
            name,
            liveness,
            covered: Vec::new(),
            lanes: Vec::new(),
            tree: CallTree::default(),
            threads: FxHashMap::default(),
            maps_relay: MapsRelay::new(own.map(|_| pid)),
        };
        self.images.insert(id, image);
        self.has_any_reported = true;
    }

    /// Returns the reasons why the run is incomplete, given how many processes of each name have
    /// run without the library.
    pub fn missing(&mut self, without_library: IndexMap<BString, u64>) -> Vec<String> {
        if !self.has_any_reported {
            return vec![
                "the command never reported, so nothing is counted; as root, use --collector uprobe".to_owned(),
            ];
        }
        self.unseen.add_unexpected(without_library);
        self.unseen.warnings().collect()
    }
}

/// Adds a line of `/proc/PID/maps` to the image's mappings. Returns the file's path, if it has an
/// allocator that the library does not hook.
fn add_mapping(
    image: &Image,
    line: &[u8],
    processes: &mut Processes,
    allocators: &mut FxHashMap<CodeId, Option<AllocatorKind>>,
) -> Option<(Reason, BString)> {
    let record = procfs::executable_mappings(line).next()?;
    let addresses = record.addresses.clone();
    processes.apply(Change::Map(image.task, record));
    let code = &processes
        .followed(image.task)?
        .mappings
        .at(addresses.start)?
        .code;
    let is_covered = image
        .covered
        .iter()
        .any(|&address| addresses.contains(&RuntimeAddr(address)));
    let elf = code
        .elf()
        .filter(|_| !is_covered && !library::is_c_library(&code.path))?;
    let kind = allocators.entry(code.id).or_insert_with(|| {
        let kind = Definitions::of(elf).kind();
        elf.release_pages();
        kind
    });
    Some((Reason::Allocator((*kind)?.explain()), code.path.clone()))
}
