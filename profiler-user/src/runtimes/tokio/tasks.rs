//! Reads the state of one task, or of the future that a thread gave to `block_on`.

use super::{
    builder::ShapeBuilder,
    catalog::{Catalog, Die},
    shape::{Part, ShapeId, Shapes},
    types::{Field, VariantTest},
    walk::{Progress, walk},
};
use crate::{
    runtimes::{Image, Inspection, Suspension, TaskFrame, TaskHandle},
    symbolize::dwarf::DwarfFrame,
};
use lineheat_model::event::TaskWait;
use std::sync::Arc;

// These bits of a task's state are constants, which DWARF does not describe. They are the same in
// all releases of tokio 1.
const RUNNING: u64 = 0b001;
const COMPLETE: u64 = 0b010;
const NOTIFIED: u64 = 0b100;

/// The reads that may follow the first, in search of two in a row that agree.
const MAX_REREADS: usize = 2;

/// The tasks or root futures that share one [entry](TaskHandle::entry).
pub struct FutureType {
    /// The first line of the future's function. It stands in where no await is known.
    pub start: Arc<DwarfFrame>,
    pub layout: Layout,
}

pub enum Layout {
    /// The debuginfo has no types.
    Unknown,
    Task(CellLayout),
    Root(ShapeId),
}

/// The offsets in the allocation that holds a task.
pub struct CellLayout {
    pub header: HeaderLayout,
    pub id: u64,
    /// Tells whether the task still holds its future, rather than its output.
    stage: VariantTest,
    pub future: Part,
}

/// The offsets that are the same for all tasks.
#[derive(Clone, Copy)]
pub struct HeaderLayout {
    state: u64,
    pub vtable: u64,
    /// The offset of the polling function in the vtable.
    pub poll: u64,
}

impl CellLayout {
    pub fn read(catalog: &Catalog, shapes: &mut ShapeBuilder, cell: Die) -> Option<Self> {
        let cell = Field::whole(cell);
        let vtable = catalog.find_pointer(catalog.find(cell, &["header", "vtable"])?)?;
        let stage = catalog.find_variant(catalog.find(cell, &["core", "stage"])?, "Running")?;
        Some(Self {
            header: HeaderLayout {
                state: catalog.find(cell, &["header", "state"])?.offset,
                vtable: vtable.offset,
                poll: catalog
                    .find(Field::whole(vtable.of_type), &["poll"])?
                    .offset,
            },
            id: catalog.find(cell, &["core", "task_id"])?.offset,
            stage: stage.test,
            future: shapes.part(stage.field),
        })
    }
}

/// The result of reading a task once.
#[derive(PartialEq)]
enum Reading<'s> {
    Running,
    Gone,
    Ready(Progress<'s>),
    Waiting(Progress<'s>),
}

impl FutureType {
    pub fn inspect(&self, shapes: &Shapes, image: &Image, task: &TaskHandle) -> Inspection {
        let read = || match &self.layout {
            Layout::Unknown => Some(Reading::Waiting(Progress::Nothing)),
            Layout::Task(cell) => read_task(cell, shapes, image, task),
            Layout::Root(shape) => read_root(*shape, shapes, image, task.address),
        };
        let mut reading = read();
        let mut is_confirmed = matches!(self.layout, Layout::Unknown);
        for _ in 0..MAX_REREADS {
            if is_confirmed || matches!(reading, Some(Reading::Running | Reading::Gone)) {
                break;
            }
            image.memory.refresh();
            let earlier = std::mem::replace(&mut reading, read());
            is_confirmed = earlier == reading;
        }
        match reading {
            Some(Reading::Running) => Inspection::Running,
            Some(Reading::Gone) => Inspection::Gone,
            Some(Reading::Ready(progress)) if is_confirmed => {
                Inspection::Ready(self.suspension(progress))
            }
            Some(Reading::Waiting(progress)) if is_confirmed => {
                Inspection::Waiting(self.suspension(progress))
            }
            _ => Inspection::Unreadable,
        }
    }

    fn suspension(&self, progress: Progress) -> Suspension {
        let source = |frame: &Arc<DwarfFrame>| TaskFrame::Source(Arc::clone(frame));
        let mut suspension = Suspension {
            frames: Vec::new(),
            is_truncated: false,
            reason: TaskWait::Other,
            deadline: None,
        };
        match progress {
            Progress::Nothing => {}
            Progress::Unstarted(frame) => suspension.frames.push(source(frame)),
            Progress::Pending(wait) => {
                suspension
                    .frames
                    .extend(wait.frames.into_iter().map(source));
                suspension.reason = wait.reason;
                suspension.deadline = wait.deadline;
            }
        }
        if suspension.frames.is_empty() {
            suspension.frames.push(source(&self.start));
        }
        suspension
    }
}

fn read_task<'s>(
    cell: &CellLayout,
    shapes: &'s Shapes,
    image: &Image,
    task: &TaskHandle,
) -> Option<Reading<'s>> {
    let word = |offset| image.memory.word(task.address.wrapping_add(offset));
    // The allocator may have returned the memory of an ended task to the system.
    let Some(state) = word(cell.header.state) else {
        return Some(Reading::Gone);
    };
    let vtable = word(cell.header.vtable)?;
    let poll = image.memory.word(vtable.wrapping_add(cell.header.poll));
    let is_same_task =
        poll == Some(image.loaded(task.entry)) && (task.id == 0 || word(cell.id)? == task.id);
    if !is_same_task || state & COMPLETE != 0 || !cell.stage.holds(image.memory, task.address)? {
        return Some(Reading::Gone);
    }
    if state & RUNNING != 0 {
        return Some(Reading::Running);
    }
    let future = task.address.wrapping_add(cell.future.offset);
    let progress = walk(shapes, image, cell.future.shape, future)?;
    Some(if state & NOTIFIED != 0 {
        Reading::Ready(progress)
    } else {
        Reading::Waiting(progress)
    })
}

/// Nothing marks a root future as running, so it seems to be at its last await while it is polled.
fn read_root<'s>(
    shape: ShapeId,
    shapes: &'s Shapes,
    image: &Image,
    address: u64,
) -> Option<Reading<'s>> {
    Some(match walk(shapes, image, shape, address)? {
        Progress::Nothing => Reading::Gone,
        Progress::Unstarted(_) => Reading::Running,
        progress => Reading::Waiting(progress),
    })
}
