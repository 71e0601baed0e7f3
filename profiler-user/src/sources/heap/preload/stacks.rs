//! Turns a lane's return addresses into the stack of an allocation in the profile.
//!
//! Each image has a call tree of return addresses. The result is cached at the tree's nodes, so
//! each distinct stack is resolved only once.

use super::{
    super::{Settings, ledger::AccountId, wrappers::WrapperFilter},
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

/// An index into a [`CallTree`].
pub type NodeId = u32;

/// A stack as the profile holds it.
#[derive(Clone, Copy, Default)]
pub struct ResolvedStack {
    /// `None` if none of the stack's code is known.
    pub stack: Option<StackId>,
    pub truncation: Option<Truncation>,
}

/// The state of one lane, as its records have described it.
#[derive(Default)]
pub struct LaneState {
    pub tid: u32,
    /// The return addresses, outermost first.
    addresses: Vec<u64>,
    /// The copy of the stack beyond the outermost address.
    copy: Vec<u64>,
    /// The tree nodes of the addresses that have been looked up so far. They are valid only for
    /// this `end`.
    nodes: Vec<NodeId>,
    end: u64,
}

/// Replaces all but the first `kept` items of `list` with `words`, up to a length of `maximum`.
fn splice(list: &mut Vec<u64>, kept: u64, words: &[AtomicU64], maximum: usize) {
    list.truncate(kept as usize);
    list.extend(
        words
            .iter()
            .take(maximum - list.len())
            .map(|word| word.load(Relaxed)),
    );
}

impl LaneState {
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
    resolved: Option<ResolvedStack>,
    /// The thread that last allocated with this stack, and its account.
    account: Option<(u32, AccountId)>,
}

/// The call tree of one image. Its first nodes are the roots, one for each of the [`ENDS`].
pub struct CallTree {
    nodes: Vec<Node>,
    callees: FxHashMap<(NodeId, u64), NodeId>,
    /// A direct-mapped cache in front of `callees`, since a few stacks make most allocations.
    recent: Box<[RecentCall; RECENT]>,
}

#[derive(Clone, Copy)]
struct RecentCall {
    address: u64,
    caller: NodeId,
    callee: NodeId,
}

const RECENT: usize = 256;

/// The ways in which a stack can end: complete, or truncated for some reason.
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

impl Default for CallTree {
    fn default() -> Self {
        let root = |truncation| Node {
            caller: 0,
            address: 0,
            resolved: Some(ResolvedStack {
                stack: None,
                truncation,
            }),
            account: None,
        };
        let unused = RecentCall {
            address: 0,
            caller: NodeId::MAX,
            callee: 0,
        };
        Self {
            nodes: ENDS.map(root).into(),
            callees: FxHashMap::default(),
            recent: Box::new([unused; RECENT]),
        }
    }
}

impl CallTree {
    #[inline]
    fn callee(&mut self, caller: NodeId, address: u64) -> NodeId {
        let index = (address ^ address >> 8 ^ u64::from(caller).wrapping_mul(29)) as usize % RECENT;
        let recent = &self.recent[index];
        if recent.address == address && recent.caller == caller {
            return recent.callee;
        }
        let callee = self.find_or_add(caller, address);
        self.recent[index] = RecentCall {
            address,
            caller,
            callee,
        };
        callee
    }

    #[inline(never)]
    fn find_or_add(&mut self, caller: NodeId, address: u64) -> NodeId {
        *self.callees.entry((caller, address)).or_insert_with(|| {
            self.nodes.push(Node {
                caller,
                address,
                resolved: None,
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

    pub fn set_account(&mut self, node: NodeId, tid: u32, account: AccountId) {
        self.nodes[node as usize].account = Some((tid, account));
    }

    /// Returns the node and its callers, without the root.
    fn path(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let all = std::iter::successors(Some(node), |&node| Some(self.nodes[node as usize].caller));
        all.take_while(|&node| node as usize >= ENDS.len())
    }
}

/// The code that a return address belongs to.
enum Located<'m> {
    Target(&'m Code, LocationId),
    /// The preloaded library, whose frames are left out.
    Library,
    Unknown,
}

pub struct StackResolver<'a> {
    settings: &'a Settings,
    /// The path of the preloaded library.
    library: BString,
    pub unwinder: Unwinder,
    wrappers: WrapperFilter,
}

impl<'a> StackResolver<'a> {
    pub fn new(settings: &'a Settings, library: &Path) -> Self {
        let unwinder = Unwinder::new(Box::new(|_| None));
        Self {
            settings,
            library: from_path(library),
            unwinder,
            wrappers: WrapperFilter::default(),
        }
    }

    /// Returns the tree node of the lane's current stack.
    #[inline]
    pub fn node<'m>(
        &mut self,
        lane: &mut LaneState,
        end: u64,
        tree: &mut CallTree,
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
        let mut node = match lane.nodes.last() {
            Some(&node) => node,
            None if end == end::LIMIT => root(Some(Truncation::CopySize)),
            None => root(None),
        };
        for &address in lane.addresses.get(lane.nodes.len()..).unwrap_or_default() {
            node = tree.callee(node, address);
            lane.nodes.push(node);
        }
        node
    }

    /// Unwinds a stack copy, starting at the frame for which the library had no rule. Returns the
    /// node of that frame.
    #[inline(never)]
    fn unwind(&mut self, copy: &[u64], tree: &mut CallTree, mappings: &Mappings) -> Option<NodeId> {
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
            go: None,
        };
        let mut addresses = Vec::new();
        // The tree holds return addresses, so each frame is stored as one byte past its location.
        // The unwinder may report another offset than that of the frame's pc, and `shift` carries
        // the difference over.
        let visit = |frame: &Frame, _: &Code, offset: FileOffset| {
            let at = RuntimeAddr(
                frame
                    .registers
                    .pc
                    .wrapping_sub(frame.pc_is_return_address.into()),
            );
            let shift = mappings
                .at(at)
                .map_or(0, |mapping| offset.0.wrapping_sub(mapping.offset_of(at).0));
            addresses.push(at.0.wrapping_add(shift).wrapping_add(1));
            ControlFlow::Continue(())
        };
        let first = Frame::caller(Registers::new(pc, sp, Some(fp)));
        let truncation = match self.unwinder.walk(first, &stack, mappings, visit) {
            Ok(()) => None,
            // No flag makes this copy larger, so the user is told of the real cause, which is the
            // missing rule.
            Err(Truncation::CopySize) => Some(Truncation::Unwind),
            Err(truncation) => Some(truncation),
        };
        let mut node = root(truncation);
        for address in addresses.into_iter().rev() {
            node = tree.callee(node, address);
        }
        Some(node)
    }

    /// Returns the profile's stack for a node.
    pub fn of(
        &mut self,
        node: NodeId,
        tree: &mut CallTree,
        mappings: &Mappings,
        recorder: &mut Recorder,
    ) -> ResolvedStack {
        let resolved = match tree.nodes[node as usize].resolved {
            Some(resolved) => resolved,
            None if self.settings.whole_stacks => self.whole(node, tree, mappings, recorder),
            None => self.up_to_allocation_site(node, tree, mappings, recorder),
        };
        tree.nodes[node as usize].resolved = Some(resolved);
        resolved
    }

    fn locate<'m>(
        &self,
        return_address: u64,
        mappings: &'m Mappings,
        recorder: &mut Recorder,
    ) -> Located<'m> {
        let address = RuntimeAddr(return_address.wrapping_sub(1));
        match mappings.at(address) {
            None => Located::Unknown,
            Some(mapping) if mapping.code.path == self.library => Located::Library,
            Some(mapping) => {
                let location = recorder.location(&mapping.code, mapping.offset_of(address));
                Located::Target(&mapping.code, location)
            }
        }
    }

    /// Resolves every frame of a stack, starting from the innermost caller that is resolved
    /// already.
    fn whole(
        &self,
        node: NodeId,
        tree: &mut CallTree,
        mappings: &Mappings,
        recorder: &mut Recorder,
    ) -> ResolvedStack {
        let new = Vec::from_iter(
            tree.path(node)
                .take_while(|&node| tree.nodes[node as usize].resolved.is_none()),
        );
        let mut resolved = ResolvedStack::default();
        for node in new.into_iter().rev() {
            let Node {
                caller, address, ..
            } = tree.nodes[node as usize];
            resolved = tree.nodes[caller as usize].resolved.unwrap_or_default();
            match self.locate(address, mappings, recorder) {
                Located::Target(_, location) => {
                    resolved.stack = Some(recorder.builder.stack(resolved.stack, location))
                }
                Located::Library => {}
                Located::Unknown => {
                    resolved = ResolvedStack {
                        stack: None,
                        truncation: Some(Truncation::Unwind),
                    }
                }
            }
            tree.nodes[node as usize].resolved = Some(resolved);
        }
        resolved
    }

    /// Resolves a stack from its innermost frame up to the first that is certainly not a wrapper.
    fn up_to_allocation_site(
        &mut self,
        node: NodeId,
        tree: &CallTree,
        mappings: &Mappings,
        recorder: &mut Recorder,
    ) -> ResolvedStack {
        let mut frames = Vec::new();
        let mut truncation = None;
        for node in tree.path(node) {
            let node = &tree.nodes[node as usize];
            match self.locate(node.address, mappings, recorder) {
                Located::Target(code, location) => {
                    frames.push(location);
                    if self
                        .wrappers
                        .can_stop_at(code, location, &recorder.builder.profile)
                    {
                        break;
                    }
                }
                Located::Library => {}
                Located::Unknown => {
                    truncation = Some(Truncation::Unwind);
                    break;
                }
            }
            // The outermost frame's caller is a root, which tells how the stack ends.
            truncation = ENDS.get(node.caller as usize).copied().flatten();
        }
        ResolvedStack {
            stack: recorder.stack(&frames),
            truncation,
        }
    }
}
