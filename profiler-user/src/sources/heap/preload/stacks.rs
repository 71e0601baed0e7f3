//! From a lane's return addresses to the site of an allocation. Each distinct stack is resolved once.

use super::{
    super::{Settings, ledger::AccountId, plain::PlainCode},
    protocol::{COPY_HEAD_WORDS, MAX_COPY_WORDS, MAX_FRAMES, end},
};
use crate::{
    elf::{FileOffset, RuntimeAddr},
    process::{Code, Mappings},
    stacks::Recorder,
    unwind::{CopyEnd, Frame, Registers, StackCopy, Unwinder},
};
use bstr::BString;
use lineheat_model::profile::{LocationId, StackId, Truncation, path::from_path};
use rustc_hash::FxHashMap;
use std::{
    ops::ControlFlow,
    path::Path,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};
use zerocopy::IntoBytes;

/// An index into a [`Tree`].
type NodeId = u32;
/// A stack, unless none of its code is known, and why it is cut.
type Site = (Option<StackId>, Option<Truncation>);

/// What a lane has told.
#[derive(Default)]
pub struct Lane {
    pub tid: u32,
    /// Outermost first.
    addresses: Vec<u64>,
    copy: Vec<u64>,
    /// For as many of the addresses as have been looked up, given that the stack has this `end`.
    nodes: Vec<NodeId>,
    end: u64,
}

fn splice(list: &mut Vec<u64>, kept: u64, words: &[AtomicU64], most: usize) {
    list.truncate(kept as usize);
    list.extend(
        words
            .iter()
            .take(most - list.len())
            .map(|word| word.load(Relaxed)),
    );
}

impl Lane {
    #[inline]
    pub fn set_frames(&mut self, kept: u64, addresses: &[AtomicU64]) {
        splice(&mut self.addresses, kept, addresses, MAX_FRAMES);
        self.nodes.truncate(kept as usize);
    }

    pub fn set_copy(&mut self, kept: u64, words: &[AtomicU64]) {
        splice(&mut self.copy, kept, words, MAX_COPY_WORDS);
        self.forget_nodes();
    }

    pub fn forget_nodes(&mut self) {
        self.nodes.clear();
    }
}

struct Node {
    caller: NodeId,
    address: u64,
    site: Option<Site>,
    /// That of the thread which last allocated here.
    account: Option<(u32, AccountId)>,
}

/// The stacks of one image, by return address. It starts with a root for each way in which a stack can end.
pub struct Tree {
    nodes: Vec<Node>,
    callees: FxHashMap<(NodeId, u64), NodeId>,
    /// A few stacks make most allocations. Their entries are quicker to find here.
    recent: Box<[(u64, NodeId, NodeId); RECENT]>,
}

const RECENT: usize = 256;

const ENDS: [Option<Truncation>; 5] = [
    None,
    Some(Truncation::CopySize),
    Some(Truncation::Unwind),
    Some(Truncation::Unreadable),
    Some(Truncation::Switch),
];

fn root(truncation: Option<Truncation>) -> NodeId {
    ENDS.iter().position(|&end| end == truncation).unwrap_or(0) as NodeId
}

impl Default for Tree {
    fn default() -> Self {
        let root = |truncation| Node {
            caller: 0,
            address: 0,
            site: Some((None, truncation)),
            account: None,
        };
        Self {
            nodes: ENDS.map(root).into(),
            callees: FxHashMap::default(),
            recent: Box::new([(0, NodeId::MAX, 0); RECENT]),
        }
    }
}

impl Tree {
    #[inline]
    fn callee(&mut self, caller: NodeId, address: u64) -> NodeId {
        let index = (address ^ address >> 8 ^ u64::from(caller).wrapping_mul(29)) as usize % RECENT;
        if (self.recent[index].0, self.recent[index].1) != (address, caller) {
            self.recent[index] = (address, caller, self.find_or_add(caller, address));
        }
        self.recent[index].2
    }

    #[inline(never)]
    fn find_or_add(&mut self, caller: NodeId, address: u64) -> NodeId {
        *self.callees.entry((caller, address)).or_insert_with(|| {
            self.nodes.push(Node {
                caller,
                address,
                site: None,
                account: None,
            });
            (self.nodes.len() - 1) as NodeId
        })
    }

    #[inline]
    pub fn account(&self, node: NodeId, tid: u32) -> Option<AccountId> {
        self.nodes[node as usize]
            .account
            .filter(|&(owner, _)| owner == tid)
            .map(|(_, account)| account)
    }

    pub fn set_account(&mut self, node: NodeId, tid: u32, account: AccountId) -> AccountId {
        self.nodes[node as usize].account.insert((tid, account)).1
    }

    /// The node and its callers, without the root.
    fn path(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let all = std::iter::successors(Some(node), |&node| Some(self.nodes[node as usize].caller));
        all.take_while(|&node| node as usize >= ENDS.len())
    }
}

pub struct Sites<'a> {
    settings: &'a Settings,
    /// Its frames are none of the target's.
    library: BString,
    unwinder: Unwinder,
    plain: PlainCode,
}

impl<'a> Sites<'a> {
    pub fn new(settings: &'a Settings, library: &Path) -> Self {
        let unwinder = Unwinder::new(Box::new(|_| None));
        Self {
            settings,
            library: from_path(library),
            unwinder,
            plain: PlainCode::default(),
        }
    }

    /// The lane's stack in the tree.
    #[inline]
    pub fn node<'m>(
        &mut self,
        lane: &mut Lane,
        end: u64,
        tree: &mut Tree,
        mappings: impl FnOnce() -> Option<&'m Mappings>,
    ) -> NodeId {
        if std::mem::replace(&mut lane.end, end) != end {
            lane.forget_nodes();
        }
        if end == end::COPY && lane.nodes.is_empty() {
            let unwound = mappings().and_then(|mappings| self.unwind(&lane.copy, tree, mappings));
            lane.nodes
                .push(unwound.unwrap_or(root(Some(Truncation::Unwind))));
        }
        let mut node = lane.nodes.last().copied().unwrap_or(if end == end::LIMIT {
            root(Some(Truncation::CopySize))
        } else {
            0
        });
        for &address in lane.addresses.get(lane.nodes.len()..).unwrap_or_default() {
            node = tree.callee(node, address);
            lane.nodes.push(node);
        }
        node
    }

    /// Goes on from the frame where the library gave up.
    #[inline(never)]
    fn unwind(&mut self, copy: &[u64], tree: &mut Tree, mappings: &Mappings) -> Option<NodeId> {
        let (&[pc, sp, fp, is_whole], words) = copy.split_first_chunk::<COPY_HEAD_WORDS>()?;
        let end = match is_whole {
            0 if copy.len() == MAX_COPY_WORDS => CopyEnd::Limit,
            0 => CopyEnd::Unreadable,
            _ => CopyEnd::StackTop,
        };
        let stack = StackCopy {
            start: sp,
            bytes: words.as_bytes(),
            end,
            has_holes: false,
        };
        let mut addresses = Vec::new();
        // The tree holds return addresses, which lie one byte after the place that they stand for.
        let visit = |frame: &Frame, _: &Code, offset: FileOffset| {
            let at = RuntimeAddr(frame.registers.pc.wrapping_sub(frame.has_called.into()));
            let shift = mappings
                .at(at)
                .map_or(0, |mapping| offset.0.wrapping_sub(mapping.offset_of(at).0));
            addresses.push(at.0.wrapping_add(shift).wrapping_add(1));
            ControlFlow::Continue(())
        };
        let truncation = self
            .unwinder
            .walk(
                Frame::caller(Registers::new(pc, sp, Some(fp))),
                &stack,
                mappings,
                visit,
            )
            .err();
        // No flag makes the copy larger. It is the lack of a rule that cuts such a stack.
        let truncation = truncation.map(|truncation| {
            if truncation == Truncation::CopySize {
                Truncation::Unwind
            } else {
                truncation
            }
        });
        Some(
            addresses
                .into_iter()
                .rev()
                .fold(root(truncation), |caller, address| {
                    tree.callee(caller, address)
                }),
        )
    }

    /// `None` if the call came from no known code.
    pub fn of(
        &mut self,
        node: NodeId,
        tree: &mut Tree,
        mappings: &Mappings,
        recorder: &mut Recorder,
    ) -> Option<(StackId, Option<Truncation>)> {
        let (stack, truncation) = match tree.nodes[node as usize].site {
            Some(site) => site,
            None if self.settings.whole_stacks => self.whole(node, tree, mappings, recorder),
            None => self.as_far_as_needed(node, tree, mappings, recorder),
        };
        tree.nodes[node as usize].site = Some((stack, truncation));
        Some((stack?, truncation))
    }

    /// Fails for unknown code, and gives `None` for the library's.
    fn locate<'m>(
        &self,
        address: u64,
        mappings: &'m Mappings,
        recorder: &mut Recorder,
    ) -> Result<Option<(&'m Code, LocationId)>, Truncation> {
        let address = RuntimeAddr(address.wrapping_sub(1));
        let mapping = mappings.at(address).ok_or(Truncation::Unwind)?;
        let is_targets = mapping.code.path != self.library;
        Ok(is_targets.then(|| {
            (
                &*mapping.code,
                recorder.location(&mapping.code, mapping.offset_of(address)),
            )
        }))
    }

    fn whole(
        &self,
        node: NodeId,
        tree: &mut Tree,
        mappings: &Mappings,
        recorder: &mut Recorder,
    ) -> Site {
        let new = Vec::from_iter(
            tree.path(node)
                .take_while(|&node| tree.nodes[node as usize].site.is_none()),
        );
        let mut site = (None, None);
        for node in new.into_iter().rev() {
            let Node {
                caller, address, ..
            } = tree.nodes[node as usize];
            let (stack, truncation) = tree.nodes[caller as usize].site.unwrap_or_default();
            site = match self.locate(address, mappings, recorder) {
                Ok(Some((_, location))) => {
                    (Some(recorder.builder.stack(stack, location)), truncation)
                }
                Ok(None) => (stack, truncation),
                Err(truncation) => (None, Some(truncation)),
            };
            tree.nodes[node as usize].site = Some(site);
        }
        site
    }

    fn as_far_as_needed(
        &mut self,
        node: NodeId,
        tree: &Tree,
        mappings: &Mappings,
        recorder: &mut Recorder,
    ) -> Site {
        let mut frames = Vec::new();
        let mut truncation = None;
        for &Node {
            caller, address, ..
        } in tree.path(node).map(|node| &tree.nodes[node as usize])
        {
            let Ok(found) = self.locate(address, mappings, recorder) else {
                return (recorder.stack(&frames), Some(Truncation::Unwind));
            };
            frames.extend(found.map(|(_, location)| location));
            if found.is_some_and(|(code, location)| {
                self.plain.holds(code, location, &recorder.builder.profile)
            }) {
                return (recorder.stack(&frames), None);
            }
            truncation = ENDS.get(caller as usize).copied().flatten();
        }
        (recorder.stack(&frames), truncation)
    }
}
