//! Accounts for each record, and follows the images that write them.

use super::{
    super::{
        Settings,
        definitions::{Definitions, Kind},
        ledger::{Event, Ledger},
    },
    listing::{Identity, Listing},
    protocol::{LANES, Obstacle, Request, kind},
    segment::{Batch, Round, Segment},
    stacks::{Lane, Sites, Tree},
    unseen::{Reason, Unseen},
};
use crate::{
    elf::RuntimeAddr,
    kernel::clock,
    process::{Change, CodeId, Processes, Task, live::ThisMachine, procfs},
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

/// Above any process id.
const FOREIGN: u32 = 1 << 30;
const RECORDS_AT_ONE_TIME: usize = 32;

struct Image {
    identity: Identity,
    /// What `Processes` knows it by.
    task: Task,
    name: String,
    life: Life,
    /// Addresses in the allocators that are seen.
    covered: Vec<u64>,
    lanes: Vec<Lane>,
    tree: Tree,
    threads: FxHashMap<u32, ThreadId>,
    listing: Listing,
}

enum Life {
    Watched(OwnedFd),
    /// It is in another PID namespace, so only its own word tells that it ends.
    Unwatched {
        is_exiting: bool,
    },
    Ended,
}

impl Life {
    fn watch(&self) -> Option<PollFd<'_>> {
        if let Self::Watched(process) = self {
            Some(PollFd::new(process, PollFlags::IN))
        } else {
            None
        }
    }
}

pub struct Reader<'a> {
    images: FxHashMap<u32, Image>,
    has_met_any: bool,
    namespace: Option<u64>,
    processes: Processes,
    sites: Sites<'a>,
    /// Which allocator each mapped file defines.
    allocators: FxHashMap<CodeId, Option<Kind>>,
    unseen: Unseen,
    /// The file name of the preloaded library.
    pub library_name: BString,
    /// The images that wait for their mappings, until the end of the round.
    requests: Vec<(u32, Request)>,
    /// Absent until counting starts.
    pub ledger: Option<Ledger>,
}

fn text(words: &[AtomicU64]) -> Vec<u8> {
    words
        .iter()
        .flat_map(|word| word.load(Relaxed).to_le_bytes())
        .take_while(|&byte| byte != 0)
        .collect()
}

impl<'a> Reader<'a> {
    pub fn new(settings: &'a Settings, library: &Path) -> Self {
        Self {
            images: FxHashMap::default(),
            has_met_any: false,
            namespace: fs::metadata("/proc/self/ns/pid")
                .ok()
                .map(|link| link.ino()),
            processes: Processes::new(ThisMachine::new()),
            sites: Sites::new(settings, library),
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

    /// Handles what has happened so far. Returns whether anything has.
    pub fn catch_up(&mut self, segment: &mut Segment, recorder: &mut Recorder) -> bool {
        let mut round = segment.start_round();
        let is_busy = !round.is_empty();
        // An image ends right after its last record, so that it is no part of its parent's next peak.
        let silent = Vec::from_iter(
            self.images
                .keys()
                .copied()
                .filter(|&id| !round.has_more(id)),
        );
        self.bury(&silent, segment, &mut round, recorder);
        let mut replaced = Vec::new();
        while let Some((id, has_more)) = segment.read_batch(&mut round, |batch, round| {
            replaced.extend(self.read(batch, round, recorder))
        }) {
            replaced
                .drain(..)
                .for_each(|old| segment.reclaim(old, &mut round));
            if !has_more {
                self.bury(&[id], segment, &mut round, recorder);
            }
        }
        for (id, request) in self.requests.drain(..) {
            if let Some(image) = self.images.get_mut(&id) {
                segment.reply(
                    request,
                    image
                        .listing
                        .part(request, image.identity, &self.library_name),
                );
            }
        }
        self.processes.changed.clear();
        self.processes.tidy(clock::now(), |_| false);
        is_busy
    }

    /// Ends those of the images that are over, and have been read to their end.
    fn bury(
        &mut self,
        ids: &[u32],
        segment: &mut Segment,
        round: &mut Round,
        recorder: &mut Recorder,
    ) {
        let lives = Vec::from_iter(
            ids.iter()
                .filter_map(|&id| Some((id, &self.images.get(&id)?.life))),
        );
        let mut polled: Vec<PollFd> = lives.iter().filter_map(|(_, life)| life.watch()).collect();
        let _ = poll(&mut polled, Some(&Timespec::default()));
        let mut deaths = polled.iter().map(|process| !process.revents().is_empty());
        let is_certain = |&(id, life): &(u32, &Life)| match life {
            Life::Watched(_) => deaths.next().filter(|&is_dead| is_dead).map(|_| (id, true)),
            Life::Unwatched { is_exiting } => is_exiting.then_some((id, false)),
            Life::Ended => Some((id, true)),
        };
        for (id, is_certain) in Vec::from_iter(lives.iter().filter_map(is_certain)) {
            if !segment.has_unread(id) {
                self.end(id, recorder);
                is_certain.then(|| segment.reclaim(id, round));
            }
        }
    }

    fn end(&mut self, id: u32, recorder: &mut Recorder) {
        if let Some(image) = self.images.remove(&id) {
            self.ledger
                .iter_mut()
                .for_each(|ledger| ledger.end_heap(id, &mut recorder.builder));
            self.processes.apply(Change::Exit(image.task));
        }
    }

    /// Returns the image that this one replaces by an exec, if the batch starts one.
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
            let is_same =
                |(_, image): &(_, &Image)| image.identity == identity && identity.namespace != 0;
            replaced = self
                .images
                .iter()
                .find(is_same)
                .map(|(&id, _)| id)
                .inspect(|&id| self.end(id, recorder));
            self.start(batch.image, identity, &text(name));
        }
        let id = batch.image;
        let index = batch.lane as usize % LANES;
        let image = self.images.get_mut(&id)?;
        if index >= image.lanes.len() {
            image.lanes.resize_with(index + 1, Lane::default);
        }
        for (count, (head, words)) in batch.enumerate() {
            let word = |index: usize| words.get(index).map_or(0, |word| word.load(Relaxed));
            let lane = &mut image.lanes[index];
            let rest = words.get(1..).unwrap_or_default();
            let event = &Event {
                heap: id,
                tid: lane.tid,
                address: word(0),
                size: word(1),
            };
            let mut ledger = self.ledger.as_mut();
            if count % RECORDS_AT_ONE_TIME == 0 {
                ledger
                    .iter_mut()
                    .for_each(|ledger| ledger.advance(round.time_of(head), &mut recorder.builder));
            }
            match (head.kind(), ledger) {
                (kind::FRAMES, _) => lane.set_frames(word(0), rest),
                (kind::FREEING, Some(ledger)) => ledger.free(event),
                (kind::ALLOCATED | kind::MMAPPED, Some(ledger)) => {
                    lane.set_frames(word(3), words.get(4..).unwrap_or_default());
                    let mappings = || {
                        self.processes
                            .followed(image.task)
                            .map(|process| &*process.mappings)
                    };
                    let node = self.sites.node(lane, word(2), &mut image.tree, mappings);
                    let account = image.tree.account(node, event.tid).unwrap_or_else(|| {
                        let site = mappings().and_then(|mappings| {
                            self.sites.of(node, &mut image.tree, mappings, recorder)
                        });
                        let new = || {
                            recorder.builder.profile.threads.push(thread(
                                image.identity.pid,
                                &image.name,
                                image.task,
                                event.tid,
                            ))
                        };
                        let thread = *image.threads.entry(event.tid).or_insert_with(new);
                        let account = ledger.account(
                            event,
                            site.map(|(stack, truncation)| Key {
                                truncation,
                                ..Key::at(stack, thread)
                            }),
                        );
                        image.tree.set_account(node, event.tid, account)
                    });
                    if head.kind() == kind::ALLOCATED {
                        ledger.allocate(event, account)
                    } else {
                        ledger.map(event, account)
                    }
                }
                (kind::RESIZING, Some(ledger)) => ledger.start_resize(event),
                (kind::PASSED_OVER, Some(ledger)) => ledger.pass_over(event),
                (kind::THREAD, _) => lane.tid = word(0) as u32,
                (kind::COPIED, _) => lane.set_copy(word(0), rest),
                (kind::COVERED, _) => {
                    image.covered = words.iter().map(|word| word.load(Relaxed)).collect()
                }
                (kind::EXITING, _) if let Life::Unwatched { is_exiting } = &mut image.life => {
                    *is_exiting = true
                }
                (kind::UNLOADED, _) => {
                    image.tree = Tree::default();
                    image.lanes.iter_mut().for_each(Lane::forget_nodes);
                }
                (kind::MAPPED, _) => {
                    let found = map(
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
        replaced
    }

    fn start(&mut self, id: u32, identity: Identity, name: &[u8]) {
        let Identity { pid, namespace } = identity;
        let own =
            Pid::from_raw(pid.min(FOREIGN) as i32).filter(|_| Some(namespace) == self.namespace);
        let life = match own.map(|pid| pidfd_open(pid, PidfdFlags::empty())) {
            Some(Ok(process)) => Life::Watched(process),
            Some(Err(Errno::SRCH)) => Life::Ended,
            _ => Life::Unwatched { is_exiting: false },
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
            life,
            covered: Vec::new(),
            lanes: Vec::new(),
            tree: Tree::default(),
            threads: FxHashMap::default(),
            listing: Listing::new(own.map(|_| pid)),
        };
        self.images.insert(id, image);
        self.has_met_any = true;
    }

    /// Why the run is incomplete, given how many processes of each name have run without the library.
    pub fn missing(&mut self, without_library: IndexMap<BString, u64>) -> Vec<String> {
        if !self.has_met_any {
            return vec![
                "the command never reported, so nothing is counted; as root, use --collector uprobe".to_owned(),
            ];
        }
        self.unseen.add_unexpected(without_library);
        self.unseen.warnings().collect()
    }
}

/// A thread that has ended by now goes by its process's name.
fn thread(pid: u32, process: &str, task: Task, tid: u32) -> Thread {
    let name = (tid != pid && task.pid == pid)
        .then(|| procfs::thread_name(tid))
        .filter(|name| !name.is_empty());
    Thread {
        process_id: None,
        pid,
        tid,
        name: name.unwrap_or_else(|| process.to_owned()),
        process: process.to_owned(),
    }
}

/// Returns the file, if it has an allocator that the library does not stand in front of.
fn map(
    image: &Image,
    line: &[u8],
    processes: &mut Processes,
    allocators: &mut FxHashMap<CodeId, Option<Kind>>,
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
