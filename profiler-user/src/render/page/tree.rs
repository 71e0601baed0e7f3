//! The call tree of the web page, which covers all runs and has a node for each inlined frame too.

use super::column::Column;
use indexmap::IndexSet;
use lineheat_analysis::query::{
    AttributedSample, Focus, Site,
    call_tree::{CallTree, NodeId},
};
use lineheat_model::profile::{Frame, Id, ModuleId, Profile, StackId, Truncation};
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;

/// The names of the frames that stand for missing callers. The first four are in the order of [`Truncation`].
pub const STAND_INS: [&str; 5] = [
    "[truncated: deeper than the stack copy]",
    "[truncated: no unwind information]",
    "[truncated: unreadable page]",
    "[truncated: another stack]",
    "[callers left out of this page]",
];
/// The root of the stacks for which the page has no room.
const CALLERS_LEFT_OUT: PageFrame = PageFrame::StandIn(4);

#[derive(Clone, Copy, Hash, PartialEq, Eq)]
enum PageFrame {
    Code(ModuleId, Frame),
    /// An index into [`STAND_INS`].
    StandIn(usize),
}

impl From<Truncation> for PageFrame {
    fn from(truncation: Truncation) -> Self {
        Self::StandIn(truncation as usize)
    }
}

/// The index of a node while the tree is built. [`Tree::finish`] tells where each node ends up.
pub type Node = u32;

pub struct Tree<'a> {
    profile: &'a Profile,
    frames: IndexSet<PageFrame, FxBuildHasher>,
    /// Each node's frame is an index into `frames`.
    calls: CallTree<u32>,
    /// The innermost node of each stack that has been added, so that a stack's callers are walked only once.
    stacks: FxHashMap<(StackId, Option<Truncation>), NodeId>,
}

/// The finished tree, as the page stores it.
#[derive(Serialize)]
pub struct Columns {
    frames: FrameColumns,
    nodes: NodeColumns,
}

#[derive(Serialize)]
struct FrameColumns {
    module: Column,
    /// An index into the page's names, which are the profile's functions followed by [`STAND_INS`].
    name: Column,
    file: Column,
    line: Column,
}

/// The nodes in preorder, so that a node is followed by all the nodes under it.
#[derive(Serialize)]
struct NodeColumns {
    /// The number of nodes in the subtree, which includes the node itself.
    size: Column,
    frame: Column,
}

/// One row of [`FrameColumns`].
struct FrameRow {
    module: Option<usize>,
    name: Option<usize>,
    file: Option<usize>,
    line: u32,
}

impl<'a> Tree<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self {
            profile,
            frames: IndexSet::default(),
            calls: CallTree::default(),
            stacks: FxHashMap::default(),
        }
    }

    /// The number of nodes.
    pub fn size(&self) -> usize {
        self.calls.node_count()
    }

    /// Adds a whole stack, and returns the node of its innermost frame.
    pub fn stack(&mut self, stack: StackId, truncation: Option<Truncation>) -> Option<Node> {
        self.insert_stack(stack, truncation).map(index_of)
    }

    /// Adds a sample's stack. Returns the node of the frame that the sample is attributed to without a focus, or of the
    /// innermost kernel frame under that frame.
    pub fn sample(&mut self, sample: &AttributedSample) -> Option<Node> {
        let frames = sample.frames;
        if !frames.has_callers {
            let root = sample.truncation.map(PageFrame::from);
            return self.insert_sites(root, frames.sites(self.profile).collect());
        }
        let stack = self
            .stack_with_kernel_frames(sample)
            .unwrap_or(frames.stack);
        let innermost = self.insert_stack(stack, sample.truncation)?;
        let attributed = self
            .calls
            .path_to_root(innermost)
            .nth(frames.inlined as usize)?;
        Some(index_of(attributed))
    }

    /// Adds only the frames that the stack of `sites` is attributed to, with and without the focus. This keeps each
    /// line's cost right when the page has no room for more callers.
    pub fn attributed_frames_only(
        &mut self,
        focus: &Focus,
        sites: impl Iterator<Item = Site>,
    ) -> Option<Node> {
        let profile = self.profile;
        let mut user_sites =
            sites.skip_while(|site| profile.modules[site.module].passes_cost_to_caller());
        let mut kept = Vec::new();
        if let Some(innermost) = user_sites.next() {
            kept.push(innermost);
            if !focus.holds_site(innermost) {
                kept.extend(user_sites.find(|&site| focus.holds_site(site)));
            }
        }
        self.insert_sites(Some(CALLERS_LEFT_OUT), kept)
    }

    /// Returns the columns, and the position in them of each [`Node`].
    pub fn finish(self) -> (Columns, Vec<usize>) {
        let preorder = self.calls.preorder();
        let nodes = NodeColumns {
            size: preorder
                .nodes
                .iter()
                .map(|&node| preorder.subtree_sizes[node])
                .collect(),
            frame: preorder
                .nodes
                .iter()
                .map(|&node| self.calls.frame(node).into())
                .collect(),
        };
        let rows = || self.frames.iter().map(|&frame| self.frame_row(frame));
        let frames = FrameColumns {
            module: Column::of_indices(rows().map(|row| row.module)),
            name: Column::of_indices(rows().map(|row| row.name)),
            file: Column::of_indices(rows().map(|row| row.file)),
            line: rows().map(|row| row.line.into()).collect(),
        };
        let positions = preorder.positions.iter().copied().collect();
        (Columns { frames, nodes }, positions)
    }

    fn frame_row(&self, frame: PageFrame) -> FrameRow {
        match frame {
            PageFrame::Code(module, frame) => FrameRow {
                module: Some(module.index()),
                name: frame.function.map(Id::index),
                file: frame.file.map(Id::index),
                line: frame.line,
            },
            PageFrame::StandIn(index) => FrameRow {
                module: None,
                name: Some(self.profile.functions.len() + index),
                file: None,
                line: 0,
            },
        }
    }

    /// Returns the sample's stack with its kernel frames, if the attributed frame is the one that entered the kernel.
    fn stack_with_kernel_frames(&self, sample: &AttributedSample) -> Option<StackId> {
        let profile = self.profile;
        let is_user_code = |&stack: &StackId| {
            let module = profile.locations[profile.stacks[stack].location].module;
            !profile.modules[module].passes_cost_to_caller()
        };
        let whole = sample.in_kernel?;
        let kernel_entry = profile.nodes(whole).find(is_user_code)?;
        (sample.frames.inlined == 0 && kernel_entry == sample.frames.stack).then_some(whole)
    }

    fn insert(&mut self, parent: Option<NodeId>, frame: PageFrame) -> NodeId {
        let (frame_index, _) = self.frames.insert_full(frame);
        self.calls.insert(parent, frame_index as u32)
    }

    /// Adds `sites`, which come innermost first, under `root`.
    fn insert_sites(&mut self, root: Option<PageFrame>, sites: Vec<Site>) -> Option<Node> {
        let mut node = root.map(|root| self.insert(None, root));
        for site in sites.into_iter().rev() {
            node = Some(self.insert(node, PageFrame::Code(site.module, site.frame)));
        }
        node.map(index_of)
    }

    fn insert_stack(&mut self, stack: StackId, truncation: Option<Truncation>) -> Option<NodeId> {
        let profile = self.profile;
        // Walk outward to the first caller that is in the tree already.
        let mut node = None;
        let mut missing = Vec::new();
        for id in profile.nodes(stack) {
            node = self.stacks.get(&(id, truncation)).copied();
            if node.is_some() {
                break;
            }
            missing.push(id);
        }
        if node.is_none()
            && let Some(truncation) = truncation
        {
            node = Some(self.insert(None, truncation.into()));
        }

        for id in missing.into_iter().rev() {
            let location = &profile.locations[profile.stacks[id].location];
            for &frame in location.frames.iter().rev() {
                node = Some(self.insert(node, PageFrame::Code(location.module, frame)));
            }
            self.stacks.insert((id, truncation), node?);
        }
        node
    }
}

fn index_of(node: NodeId) -> Node {
    node.index() as Node
}
