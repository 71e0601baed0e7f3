//! The parts of a program's types that lead from a future to the futures that it is waiting for.

use super::types::Tag;
use crate::symbolize::dwarf::DwarfFrame;
use lineheat_model::event::TaskWait;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// An index into [`Shapes::all`].
pub type ShapeId = usize;

/// A value at an offset in another.
#[derive(Clone, Copy)]
pub struct Part {
    pub offset: u64,
    pub shape: ShapeId,
}

pub enum Shape {
    /// A type that can hold no future.
    Empty,
    /// A future that waits for something outside the task, or a resource that such a future uses.
    Leaf {
        reason: TaskWait,
        /// The offset of a pointer that is always valid, by which a real value can be recognised.
        pointer: Option<u64>,
    },
    /// tokio's `Sleep`, with the offsets of the two parts of its deadline.
    Sleep {
        seconds: u64,
        nanoseconds: u64,
    },
    Coroutine(Coroutine),
    /// Any other struct. Its fields may hold futures that it is not polling.
    Struct(Vec<Part>),
    /// The tuple of futures that `join!` polls.
    Join(Vec<Part>),
    /// The closure of `select!`. It points to a mask of disabled branches, and to their tuple.
    Select {
        mask_pointer: u64,
        mask_size: usize,
        tuple_pointers: Vec<u64>,
        branches: Vec<Part>,
    },
    Enum {
        tag: Option<Tag>,
        variants: Vec<EnumVariant>,
    },
    Pointer(ShapeId),
    /// A pointer to a trait object, with the offsets of its two halves.
    Dynamic {
        pointer: u64,
        vtable: u64,
    },
    /// A boxed slice, as in `join_all`.
    Slice {
        pointer: u64,
        length: u64,
        stride: u64,
        element: ShapeId,
    },
    /// The linked list of a `FuturesUnordered`. `next` and `future` are within a node.
    List {
        head: u64,
        next: u64,
        future: Part,
    },
}

pub struct EnumVariant {
    /// The value of the tag, or `None` for the variant that all other values stand for.
    pub value: Option<u64>,
    pub fields: Part,
}

/// The state machine of an async function or block.
pub struct Coroutine {
    pub tag: Tag,
    /// The first line of the function.
    pub start: Arc<DwarfFrame>,
    pub states: FxHashMap<u64, State>,
    /// The reason for any wait in the function, if it is one of tokio's.
    pub reason: Option<TaskWait>,
    pub is_third_party: bool,
}

pub enum State {
    Unresumed,
    Ended,
    Suspended {
        frame: Arc<DwarfFrame>,
        awaitee: Option<Part>,
    },
}

pub struct Shapes {
    pub all: Vec<Shape>,
    /// The real type behind each vtable of a future or a stream, by the vtable's address.
    pub by_vtable: FxHashMap<u64, ShapeId>,
}

impl Shape {
    /// Returns the shapes that a walk may go on to. That leaves out a trait object's.
    fn inner_shapes(&self) -> Vec<ShapeId> {
        let shapes_of = |parts: &[Part]| parts.iter().map(|part| part.shape).collect();
        match self {
            Self::Struct(parts) | Self::Join(parts) => shapes_of(parts),
            Self::Select { branches, .. } => shapes_of(branches),
            Self::Enum { variants, .. } => {
                let fields = variants.iter().map(|variant| variant.fields.shape);
                fields.collect()
            }
            Self::Pointer(shape) | Self::Slice { element: shape, .. } => vec![*shape],
            Self::List { future, .. } => vec![future.shape],
            _ => Vec::new(),
        }
    }

    fn is_future(&self) -> bool {
        matches!(
            self,
            Self::Leaf { .. } | Self::Sleep { .. } | Self::Coroutine(_) | Self::Dynamic { .. }
        )
    }
}

impl Shapes {
    /// Empties the shapes from which no future can be reached, so that no walk reads their memory.
    pub fn prune(&mut self) {
        let mut holders = vec![Vec::new(); self.all.len()];
        let mut queue = Vec::new();
        for (id, shape) in self.all.iter().enumerate() {
            for inner in shape.inner_shapes() {
                holders[inner].push(id);
            }
            if shape.is_future() {
                queue.push(id);
            }
        }
        let mut is_kept = vec![false; self.all.len()];
        while let Some(id) = queue.pop() {
            is_kept[id] = true;
            queue.append(&mut holders[id]);
        }
        for (id, shape) in self.all.iter_mut().enumerate() {
            if !is_kept[id] {
                *shape = Shape::Empty;
            } else if let Shape::Struct(parts) = shape {
                parts.retain(|part| is_kept[part.shape]);
            }
        }
    }

    /// Returns the first coroutine in a future of this shape, as far as its type tells.
    pub fn first_coroutine(&self, outer: ShapeId) -> Option<&Coroutine> {
        let mut found = indexmap::IndexSet::from([outer]);
        let mut visited = 0;
        while let Some(&id) = found.get_index(visited) {
            if let Shape::Coroutine(coroutine) = &self.all[id] {
                return Some(coroutine);
            }
            found.extend(self.all[id].inner_shapes());
            visited += 1;
        }
        None
    }
}
