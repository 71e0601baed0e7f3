//! Lists the tasks of a process.
//!
//! Each thread of a runtime has a thread-local `CONTEXT`, with a handle to the scheduler. The
//! scheduler owns all its tasks, in one linked list or in several shards.

use super::{
    catalog::{Catalog, Die},
    tasks::HeaderLayout,
    tls::ThreadLocal,
    types::{Field, VariantTest},
};
use crate::{elf::ElfAddr, locate::DebugFiles, runtimes::Image};
use rustc_hash::FxHashSet;

const SCHEDULERS: [&str; 2] = ["CurrentThread", "MultiThread"];
/// tokio never makes more shards than this.
const MAX_SHARDS: u64 = 1 << 16;
const MAX_TASKS: usize = 1 << 22;
/// A list that changes while it is read is read again, up to this many times in all.
const MAX_READS: usize = 4;

/// A task in a list.
pub struct Owned {
    pub address: u64,
    pub entry: ElfAddr,
}

pub struct Lister {
    context: ThreadLocal,
    /// Tells whether the thread is in a runtime.
    has_handle: VariantTest,
    schedulers: Vec<Scheduler>,
    header: HeaderLayout,
    /// The place in a task's vtable that holds the offset of the task's trailer.
    trailer_offset: u64,
    /// The offset in a trailer of the pointer to the next task.
    next: u64,
}

/// The way from `CONTEXT` to the tasks of one kind of scheduler.
struct Scheduler {
    is_current: VariantTest,
    /// The offset in `CONTEXT` of the pointer to the scheduler.
    pointer: u64,
    shards: Option<Shards>,
    /// The offsets of a list's ends: in a shard if there are shards, and else in the scheduler.
    head: u64,
    tail: u64,
}

/// A boxed slice of lists, with the offsets of its two halves in the scheduler.
struct Shards {
    pointer: u64,
    length: u64,
    stride: u64,
}

impl Lister {
    /// `cell` is the type of any task.
    pub fn new(
        catalog: &Catalog,
        files: &DebugFiles,
        cell: Die,
        header: HeaderLayout,
    ) -> Option<Self> {
        let context = ThreadLocal::find(files, "5tokio7runtime7context7CONTEXT")?;
        let context_type = Field::whole(type_of_static(catalog, &context.symbol)?);
        let handle = catalog.find_variant(catalog.find(context_type, &["handle"])?, "Some")?;
        let schedulers = SCHEDULERS.iter();
        let schedulers = schedulers.filter_map(|name| Scheduler::new(catalog, handle.field, name));
        let cell = Field::whole(cell);
        let vtable = catalog.find_pointer(catalog.find(cell, &["header", "vtable"])?)?;
        let trailer = Field::whole(catalog.find(cell, &["trailer"])?.of_type);
        Some(Self {
            context,
            has_handle: handle.test,
            schedulers: schedulers.collect(),
            header,
            trailer_offset: catalog
                .find(Field::whole(vtable.of_type), &["trailer_offset"])?
                .offset,
            next: catalog.find(trailer, &["owned", "next"])?.offset,
        })
    }

    /// Returns `None` if none of the threads is in a runtime, or if a list keeps changing.
    pub fn list(&self, image: &Image, thread_pointers: &[u64]) -> Option<Vec<Owned>> {
        let mut seen = FxHashSet::default();
        let mut tasks = Vec::new();
        for &near in thread_pointers {
            if let Some(context) = self.context.address(image.memory, near)
                && let Some(scheduler) = self.scheduler_of(image, context)
                && let Some(address) = word(image, context, scheduler.pointer)
                && seen.insert(address)
            {
                for list in scheduler.lists(image, address)? {
                    tasks.extend(self.read_settled(image, scheduler, list)?);
                    if tasks.len() > MAX_TASKS {
                        return None;
                    }
                }
            }
        }
        (!seen.is_empty()).then_some(tasks)
    }

    fn scheduler_of(&self, image: &Image, context: u64) -> Option<&Scheduler> {
        let holds = |test: &VariantTest| test.holds(image.memory, context) == Some(true);
        let mut schedulers = self.schedulers.iter();
        schedulers.find(|scheduler| holds(&self.has_handle) && holds(&scheduler.is_current))
    }

    fn read_settled(&self, image: &Image, scheduler: &Scheduler, list: u64) -> Option<Vec<Owned>> {
        for _ in 0..MAX_READS {
            if let Some(tasks) = self.read_list(image, scheduler, list) {
                return Some(tasks);
            }
            image.memory.refresh();
        }
        None
    }

    /// A task that has just been removed looks like the end of the list, but is not its tail.
    fn read_list(&self, image: &Image, scheduler: &Scheduler, list: u64) -> Option<Vec<Owned>> {
        let tail = word(image, list, scheduler.tail)?;
        let mut address = word(image, list, scheduler.head)?;
        let mut seen = FxHashSet::default();
        let mut tasks = Vec::new();
        while address != 0 {
            if !seen.insert(address) || tasks.len() == MAX_TASKS {
                return None;
            }
            let vtable = word(image, address, self.header.vtable)?;
            let entry = image.in_file(word(image, vtable, self.header.poll)?);
            tasks.push(Owned { address, entry });
            let trailer = address.wrapping_add(word(image, vtable, self.trailer_offset)?);
            address = word(image, trailer, self.next)?;
        }
        let last = tasks.last().map_or(0, |task| task.address);
        (last == tail).then_some(tasks)
    }
}

impl Scheduler {
    fn new(catalog: &Catalog, handle: Field, variant: &str) -> Option<Self> {
        let variant = catalog.find_variant(handle, variant)?;
        let pointer = catalog.find_pointer(variant.field)?;
        let mut list = catalog.find(Field::whole(pointer.of_type), &["shared", "owned"])?;
        let mut shards = None;
        if let Some(slice) = catalog.find(list, &["lists"]) {
            let elements = catalog.find_pointer(catalog.find(slice, &["data_ptr"])?)?;
            shards = Some(Shards {
                pointer: elements.offset,
                length: catalog.find(slice, &["length"])?.offset,
                stride: catalog.read_type(elements.of_type)?.size,
            });
            list = Field::whole(elements.of_type);
        }
        Some(Self {
            is_current: variant.test,
            pointer: pointer.offset,
            shards,
            head: catalog.find(list, &["head"])?.offset,
            tail: catalog.find(list, &["tail"])?.offset,
        })
    }

    /// Returns the addresses that [`Self::head`] and [`Self::tail`] are relative to.
    fn lists(&self, image: &Image, address: u64) -> Option<Vec<u64>> {
        let Some(shards) = &self.shards else {
            return Some(vec![address]);
        };
        let first = word(image, address, shards.pointer)?;
        let count = word(image, address, shards.length).filter(|&count| count <= MAX_SHARDS)?;
        let shard = |index: u64| first.wrapping_add(index.wrapping_mul(shards.stride));
        Some((0..count).map(shard).collect())
    }
}

fn word(image: &Image, base: u64, offset: u64) -> Option<u64> {
    image.memory.word(base.wrapping_add(offset))
}

/// Returns the type of the static with this symbol. Link-time optimisation may add a suffix to it.
fn type_of_static(catalog: &Catalog, symbol: &str) -> Option<Die> {
    let mut statics = catalog.indexes.iter().flat_map(|index| &index.statics);
    statics.find_map(|&die| {
        let entry = catalog.entry(die)?;
        let name = catalog.string(die.unit, &entry, gimli::DW_AT_linkage_name);
        let is_wanted = name.starts_with(symbol.split(".llvm.").next()?);
        is_wanted.then(|| catalog.reference(die.unit, &entry, gimli::DW_AT_type))?
    })
}
