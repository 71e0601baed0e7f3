//! Reads the await stack of a future from a process.
//!
//! A future that waits for several others has a tree of awaits. Its stack is the part that all
//! pending branches share, with two exceptions for branches that only stand by:
//!
//! - A fork in a library's code is followed into the user's code. A server selects between a
//!   connection and a signal to shut down, and the handler's line is the one that matters.
//! - A struct is followed into its suspended async functions, and not its sockets and timers.

use super::shape::{Coroutine, Part, Shape, ShapeId, Shapes, State};
use crate::{
    runtimes::{Image, Memory},
    symbolize::dwarf::DwarfFrame,
};
use lineheat_model::event::TaskWait;
use std::sync::Arc;

/// The most values that one walk visits.
const MAX_STEPS: usize = 20_000;
/// The deepest nesting of values that is followed. It bounds the walk's own recursion.
const MAX_DEPTH: usize = 400;
/// Only this many futures of a slice or a list are read, and stand for the rest.
const MAX_ELEMENTS: u64 = 64;
const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;

/// How far a future has got.
#[derive(Clone)]
pub enum Progress<'s> {
    /// The value holds no future that can still be polled, or none that is understood.
    Nothing,
    /// The future has not been polled yet. The frame is its first line.
    Unstarted(&'s Arc<DwarfFrame>),
    Pending(Wait<'s>),
}

#[derive(Clone)]
pub struct Wait<'s> {
    /// The awaits, innermost first.
    pub frames: Vec<&'s Arc<DwarfFrame>>,
    pub reason: TaskWait,
    pub deadline: Option<u64>,
    /// Whether the awaits lead to a type or a function that tells what the wait is for.
    is_known: bool,
    /// The address of a pointer in the innermost future.
    leaf_pointer: Option<u64>,
    /// Whether some branch of the wait is in the user's code, even one that `frames` leaves out.
    is_users: bool,
}

impl Wait<'_> {
    fn leaf(reason: TaskWait) -> Self {
        Self {
            frames: Vec::new(),
            reason,
            deadline: None,
            is_known: reason != TaskWait::Other,
            leaf_pointer: None,
            is_users: false,
        }
    }

    /// Whether this is very likely a real future. Any byte can look like the state of a coroutine, but
    /// hardly a chain of them that ends in a valid future of a known type.
    pub fn is_convincing(&self, memory: &dyn Memory) -> bool {
        let is_valid = |pointer| {
            memory
                .word(pointer)
                .and_then(|target| memory.number(target, 1))
                .is_some()
        };
        self.is_known && self.leaf_pointer.is_none_or(is_valid)
    }

    /// Counts the outermost frames that both waits have.
    fn shared_frames(&self, other: &Self) -> usize {
        let pairs = self.frames.iter().rev().zip(other.frames.iter().rev());
        pairs
            .take_while(|(one, other)| Arc::ptr_eq(one, other))
            .count()
    }
}

impl PartialEq for Progress<'_> {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Nothing, Self::Nothing) => true,
            (Self::Unstarted(one), Self::Unstarted(other)) => Arc::ptr_eq(one, other),
            (Self::Pending(one), Self::Pending(other)) => {
                one.frames.len() == other.frames.len()
                    && one.shared_frames(other) == one.frames.len()
                    && one.reason == other.reason
                    && one.deadline == other.deadline
            }
            _ => false,
        }
    }
}

/// The way in which a future waits for several others.
#[derive(Clone, Copy, PartialEq)]
enum Fork {
    Struct,
    Select,
    Join,
}

/// A value in the process.
#[derive(Clone, Copy)]
struct Value {
    shape: ShapeId,
    address: u64,
}

impl Value {
    fn at(base: u64, part: Part) -> Self {
        Self {
            shape: part.shape,
            address: base.wrapping_add(part.offset),
        }
    }
}

/// Returns `None` if the memory cannot be read, or does not hold a value of this shape.
pub fn walk<'s>(
    shapes: &'s Shapes,
    image: &Image,
    shape: ShapeId,
    address: u64,
) -> Option<Progress<'s>> {
    let mut walker = Walker {
        shapes,
        image,
        steps: 0,
        depth: 0,
        is_in_library: true,
    };
    walker.visit(Value { shape, address })
}

struct Walker<'s, 'w> {
    shapes: &'s Shapes,
    image: &'w Image<'w>,
    steps: usize,
    depth: usize,
    /// Whether the innermost async function so far is not the user's.
    is_in_library: bool,
}

impl<'s> Walker<'s, '_> {
    fn visit(&mut self, value: Value) -> Option<Progress<'s>> {
        if self.steps == MAX_STEPS || self.depth == MAX_DEPTH {
            return None;
        }
        self.steps += 1;
        self.depth += 1;
        let progress = self.read(&self.shapes.all[value.shape], value.address);
        self.depth -= 1;
        progress
    }

    fn read(&mut self, shape: &'s Shape, base: u64) -> Option<Progress<'s>> {
        let values = |parts: &'s [Part]| parts.iter().map(move |&part| Value::at(base, part));
        match *shape {
            Shape::Empty => Some(Progress::Nothing),
            Shape::Leaf { reason, pointer } => Some(Progress::Pending(Wait {
                leaf_pointer: pointer.map(|offset| base.wrapping_add(offset)),
                ..Wait::leaf(reason)
            })),
            Shape::Sleep {
                seconds,
                nanoseconds,
            } => self.sleep(base.wrapping_add(seconds), base.wrapping_add(nanoseconds)),
            Shape::Coroutine(ref coroutine) => self.coroutine(coroutine, base),
            Shape::Struct(ref parts) => self.fork(Fork::Struct, values(parts)),
            Shape::Join(ref parts) => self.fork(Fork::Join, values(parts)),
            Shape::Select { .. } | Shape::Slice { .. } | Shape::List { .. } => {
                let branches = self.branches(shape, base)?;
                let is_join = matches!(shape, Shape::Slice { .. });
                let fork = if is_join { Fork::Join } else { Fork::Select };
                self.fork(fork, branches.into_iter())
            }
            Shape::Enum { tag, ref variants } => {
                let value = match tag {
                    Some(tag) => Some(tag.read(self.image.memory, base)?),
                    None => variants.first()?.value,
                };
                let with = |value| variants.iter().find(|variant| variant.value == value);
                let variant = with(value).or_else(|| with(None))?;
                self.visit(Value::at(base, variant.fields))
            }
            Shape::Pointer(shape) => {
                let address = self.word(base, 0)?;
                self.visit(Value { shape, address })
            }
            Shape::Dynamic { pointer, vtable } => {
                let vtable = self.image.in_file(self.word(base, vtable)?);
                let Some(&shape) = self.shapes.by_vtable.get(&vtable.0) else {
                    return Some(Progress::Nothing);
                };
                let address = self.word(base, pointer)?;
                self.visit(Value { shape, address })
            }
        }
    }

    fn word(&self, base: u64, offset: u64) -> Option<u64> {
        self.image.memory.word(base.wrapping_add(offset))
    }

    fn sleep(&self, seconds_at: u64, nanoseconds_at: u64) -> Option<Progress<'s>> {
        let seconds = self.image.memory.word(seconds_at)?;
        let nanoseconds = self.image.memory.number(nanoseconds_at, 4)?;
        if nanoseconds >= NANOSECONDS_PER_SECOND {
            return None;
        }
        let whole = seconds.checked_mul(NANOSECONDS_PER_SECOND);
        let deadline = whole.and_then(|whole| whole.checked_add(nanoseconds));
        Some(Progress::Pending(Wait {
            deadline,
            is_known: deadline.is_some_and(|deadline| deadline != 0),
            ..Wait::leaf(TaskWait::Sleep)
        }))
    }

    fn coroutine(&mut self, coroutine: &'s Coroutine, base: u64) -> Option<Progress<'s>> {
        let state = coroutine.tag.read(self.image.memory, base)?;
        match coroutine.states.get(&state)? {
            State::Unresumed => Some(Progress::Unstarted(&coroutine.start)),
            State::Ended => Some(Progress::Nothing),
            State::Suspended { frame, awaitee } => {
                let awaitee = awaitee.map(|part| Value::at(base, part));
                self.suspended(coroutine, frame, awaitee)
            }
        }
    }

    fn suspended(
        &mut self,
        coroutine: &Coroutine,
        frame: &'s Arc<DwarfFrame>,
        awaitee: Option<Value>,
    ) -> Option<Progress<'s>> {
        let mut wait = Wait::leaf(TaskWait::Other);
        if let Some(awaitee) = awaitee {
            let was_in_library = self.is_in_library;
            self.is_in_library = coroutine.is_third_party;
            if let Progress::Pending(inner) = self.visit(awaitee)? {
                wait = inner;
            }
            self.is_in_library = was_in_library;
        }
        wait.frames.push(frame);
        wait.is_users |= !coroutine.is_third_party;
        wait.is_known |= coroutine.reason.is_some();
        wait.reason = coroutine.reason.unwrap_or(wait.reason);
        Some(Progress::Pending(wait))
    }

    /// Returns the futures of a `select!`, a slice or a list.
    fn branches(&self, shape: &Shape, base: u64) -> Option<Vec<Value>> {
        let mut values = Vec::new();
        match *shape {
            Shape::Select {
                mask_pointer,
                mask_size,
                ref tuple_pointers,
                ref branches,
            } => {
                let mask_address = self.word(base, mask_pointer)?;
                let disabled = self.image.memory.number(mask_address, mask_size)?;
                let mut pointers = tuple_pointers.iter();
                let tuple = pointers.try_fold(base, |base, &offset| self.word(base, offset))?;
                for (bit, &branch) in (0..u64::BITS).zip(branches) {
                    if disabled & (1 << bit) == 0 {
                        values.push(Value::at(tuple, branch));
                    }
                }
            }
            Shape::Slice {
                pointer,
                length,
                stride,
                element: shape,
            } => {
                let first = self.word(base, pointer)?;
                for index in 0..self.word(base, length)?.min(MAX_ELEMENTS) {
                    let address = first.wrapping_add(index.wrapping_mul(stride));
                    values.push(Value { shape, address });
                }
            }
            Shape::List { head, next, future } => {
                let mut node = self.word(base, head)?;
                while node != 0 && (values.len() as u64) < MAX_ELEMENTS {
                    values.push(Value::at(node, future));
                    node = self.word(node, next)?;
                }
            }
            _ => {}
        }
        Some(values)
    }

    fn fork(&mut self, fork: Fork, values: impl Iterator<Item = Value>) -> Option<Progress<'s>> {
        let mut waits = Vec::new();
        let mut unstarted = None;
        for value in values {
            match self.visit(value)? {
                Progress::Nothing => {}
                Progress::Unstarted(frame) => unstarted = unstarted.or(Some(frame)),
                Progress::Pending(wait) => waits.push(wait),
            }
        }
        if self.is_in_library {
            prefer(&mut waits, |wait| wait.is_users);
        }
        if fork == Fork::Struct {
            prefer(&mut waits, |wait| !wait.frames.is_empty());
            // A connection has timers and channels beside its socket.
            prefer(&mut waits, |wait| {
                !wait.frames.is_empty() || wait.reason == TaskWait::Network
            });
        }
        let merged = waits
            .into_iter()
            .reduce(|one, other| merge(fork, one, other));
        let idle = unstarted.map_or(Progress::Nothing, Progress::Unstarted);
        Some(merged.map_or(idle, Progress::Pending))
    }
}

/// Keeps only the preferred waits, if there are any.
fn prefer(waits: &mut Vec<Wait>, is_preferred: impl Fn(&Wait) -> bool) {
    if waits.iter().any(&is_preferred) {
        waits.retain(is_preferred);
    }
}

fn merge<'s>(fork: Fork, mut wait: Wait<'s>, other: Wait<'s>) -> Wait<'s> {
    let unshared = wait.frames.len() - wait.shared_frames(&other);
    wait.frames.drain(..unshared);
    if wait.reason != other.reason {
        wait.reason = match fork {
            Fork::Join => TaskWait::Join,
            Fork::Struct | Fork::Select => TaskWait::Select,
        };
    }
    wait.deadline = None;
    wait.is_users |= other.is_users;
    wait.is_known |= other.is_known;
    wait
}
