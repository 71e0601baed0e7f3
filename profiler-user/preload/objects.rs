//! The loaded objects and their dynamic symbols. `dlsym` would allocate, and change what `dlerror` says.

use crate::{Next, environment::text};
use core::{
    ffi::c_char,
    ops::Range,
    slice,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

pub const LOAD: u32 = 1;
const DYNAMIC: u32 = 2;
pub const EXECUTE: u32 = 1;

mod tag {
    pub const HASH: usize = 4;
    pub const STRINGS: usize = 5;
    pub const SYMBOLS: usize = 6;
    pub use crate::program::GNU_HASH;
    pub const VERSIONS: usize = 0x6fff_fff0;
    /// Each table of relocations, with its size.
    pub const RELOCATIONS: [(usize, usize); 2] = [(7, 8), (23, 2)];
}

const INDIRECT_FUNCTION: u8 = 10;
/// In a symbol's version: only a reference to that very version finds it.
const HIDDEN: u16 = 0x8000;

#[repr(C)]
pub struct Segment {
    pub kind: u32,
    pub flags: u32,
    pub offset: usize,
    pub address: usize,
    _physical: usize,
    pub file_bytes: usize,
    pub bytes: usize,
    _alignment: usize,
}

#[repr(C)]
pub struct Symbol {
    name: u32,
    info: u8,
    _other: u8,
    section: u16,
    pub value: usize,
    _size: usize,
}

impl Symbol {
    /// Whether its value is a function that chooses the real one.
    pub fn is_indirect(&self) -> bool {
        self.info & 0xf == INDIRECT_FUNCTION
    }
}

#[repr(C)]
pub struct Relocation {
    pub offset: usize,
    pub kind: u32,
    pub symbol: u32,
    pub addend: isize,
}

/// The start of a `dl_phdr_info`.
#[repr(C)]
struct Reported {
    bias: usize,
    name: *const c_char,
    segments: *const Segment,
    count: u16,
}

type Visit<'a> = &'a mut dyn FnMut(&Object);

unsafe extern "C" {
    fn dl_iterate_phdr(
        visit: extern "C" fn(&Reported, usize, *mut ()) -> i32,
        data: *mut (),
    ) -> i32;
    safe fn getauxval(key: usize) -> usize;
}

pub fn page_bytes() -> usize {
    getauxval(6)
}

/// One that was loaded at the start, and so stays.
#[derive(Clone)]
pub struct Object {
    pub bias: usize,
    pub name: *const c_char,
    pub segments: &'static [Segment],
    entries: &'static [[usize; 2]],
    strings: usize,
    symbols: usize,
    gnu_hash: Option<usize>,
}

/// In the order in which the loader searches them.
pub fn each(mut visit: impl FnMut(&Object)) {
    extern "C" fn pass_on(reported: &Reported, _: usize, visit: *mut ()) -> i32 {
        // SAFETY: it is the pointer that the loader was given below.
        Object::of(reported).inspect(|object| unsafe { (*visit.cast::<Visit>())(object) });
        0
    }
    // SAFETY: the callback has the type that the loader expects.
    unsafe {
        dl_iterate_phdr(
            pass_on,
            core::ptr::from_mut(&mut (&mut visit as Visit)).cast(),
        )
    };
}

static INITIAL_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Notes how many objects were loaded at the start.
pub fn set_initial_count(count: usize) {
    INITIAL_COUNT.store(count, Relaxed);
}

/// Visits the objects that were loaded at the start and come after this library, which is passed along with each.
pub fn each_hidden(mut visit: impl FnMut(&Object, &Object)) {
    let mut own = None;
    let mut count = 0;
    each(|object| {
        count += 1;
        match &own {
            None => own = object.is_own().then(|| object.clone()),
            Some(own) if count <= INITIAL_COUNT.load(Relaxed) => visit(object, own),
            Some(_) => {}
        }
    });
}

/// # Safety
/// There must be a table of `T` at `table`, with that many entries before.
unsafe fn entry<T>(table: usize, index: usize) -> &'static T {
    // SAFETY: the caller vouches for it.
    unsafe { &*(table as *const T).add(index) }
}

impl Object {
    fn of(
        &Reported {
            bias,
            name,
            segments,
            count,
        }: &Reported,
    ) -> Option<Self> {
        // SAFETY: the loader keeps the headers and the dynamic segment mapped.
        let (segments, entries) = unsafe {
            let segments = slice::from_raw_parts(segments, count.into());
            let dynamic = segments.iter().find(|segment| segment.kind == DYNAMIC)?;
            (
                segments,
                slice::from_raw_parts(
                    bias.wrapping_add(dynamic.address) as *const _,
                    dynamic.bytes / 16,
                ),
            )
        };
        let object = Self {
            bias,
            name,
            segments,
            entries,
            strings: 0,
            symbols: 0,
            gnu_hash: None,
        };
        let [strings, symbols, gnu_hash] =
            [tag::STRINGS, tag::SYMBOLS, tag::GNU_HASH].map(|tag| object.table(tag));
        Some(Self {
            strings: strings?,
            symbols: symbols?,
            gnu_hash,
            ..object
        })
    }

    fn value(&self, tag: usize) -> Option<usize> {
        self.entries
            .iter()
            .take_while(|entry| entry[0] != 0)
            .find(|entry| entry[0] == tag)
            .map(|entry| entry[1])
    }

    /// glibc adds the bias to these in place, and musl does not.
    fn table(&self, tag: usize) -> Option<usize> {
        self.value(tag).map(|address| {
            if address < self.bias {
                address + self.bias
            } else {
                address
            }
        })
    }

    pub fn addresses(&self, segment: &Segment) -> Range<usize> {
        let start = self.bias.wrapping_add(segment.address);
        start..start + segment.bytes
    }

    pub fn code(&self) -> impl Iterator<Item = Range<usize>> {
        let is_code = |segment: &&Segment| segment.kind == LOAD && segment.flags & EXECUTE != 0;
        self.segments
            .iter()
            .filter(is_code)
            .map(|segment| self.addresses(segment))
    }

    /// The addresses from the start of its first segment to the end of its last.
    pub fn extent(&self) -> Range<usize> {
        let loads = self
            .segments
            .iter()
            .filter(|segment| segment.kind == LOAD)
            .map(|load| self.addresses(load));
        loads
            .reduce(|first, later| first.start..later.end)
            .unwrap_or_default()
    }

    pub fn is_own(&self) -> bool {
        self.code()
            .any(|code| code.contains(&(page_bytes as *const ()).addr()))
    }

    pub fn relocations(&self) -> impl Iterator<Item = &'static Relocation> {
        let tables = tag::RELOCATIONS
            .into_iter()
            .filter_map(|(table, size)| self.table(table).zip(self.value(size)));
        // SAFETY: the loader has read the same tables.
        tables.flat_map(|(table, size)| unsafe {
            slice::from_raw_parts(table as *const _, size / size_of::<Relocation>())
        })
    }

    /// # Safety
    /// The index must come from this object's tables.
    pub unsafe fn name_of(&self, index: usize) -> *const c_char {
        // SAFETY: the caller vouches for it.
        (self.strings + unsafe { entry::<Symbol>(self.symbols, index) }.name as usize) as _
    }

    /// The index and entry of the symbol that it defines by this name, which is given in two parts.
    pub fn find(&self, prefix: &str, name: &str) -> Option<(usize, &'static Symbol)> {
        // SAFETY: the indices come from the tables by which the loader finds symbols.
        unsafe {
            let is_wanted = |&index: &usize| {
                entry::<Symbol>(self.symbols, index).section != 0
                    && text(self.name_of(index)).strip_prefix(prefix.as_bytes())
                        == Some(name.as_bytes())
                    && self
                        .table(tag::VERSIONS)
                        .is_none_or(|versions| entry::<u16>(versions, index) & HIDDEN == 0)
            };
            let found = match self.gnu_hash {
                Some(table) => {
                    gnu_candidates(table, prefix.bytes().chain(name.bytes())).find(is_wanted)
                }
                None => (0..*entry::<u32>(self.table(tag::HASH)?, 1) as usize).find(is_wanted),
            };
            found.map(|index| (index, entry(self.symbols, index)))
        }
    }

    pub fn address_of(&self, symbol: &Symbol) -> usize {
        const CAPABILITIES: usize = 16;
        let address = self.bias.wrapping_add(symbol.value);
        if !symbol.is_indirect() {
            return address;
        }
        // SAFETY: the symbol's type says that this function chooses the real one.
        unsafe {
            core::mem::transmute::<usize, extern "C" fn(usize, usize) -> usize>(address)(
                getauxval(CAPABILITIES),
                0,
            )
        }
    }

    /// Returns whether this is the first object to define it.
    pub fn provide(&self, next: &Next) -> bool {
        let found = (next.address.load(Relaxed) == 0)
            .then(|| self.find("", next.name))
            .flatten();
        found
            .inspect(|(_, symbol)| next.address.store(self.address_of(symbol), Relaxed))
            .is_some()
    }
}

/// The symbols that have this name's hash.
///
/// # Safety
/// `table` must be an object's `.gnu.hash`.
unsafe fn gnu_candidates(
    table: usize,
    name: impl Iterator<Item = u8>,
) -> impl Iterator<Item = usize> {
    let hash = crate::program::gnu_hash(name);
    // SAFETY: the table's head gives the size of each part, and the last of a chain is marked.
    let word = move |index: usize| unsafe { *entry::<u32>(table, index) };
    let count = word(0);
    let first = word(1) as usize;
    let buckets = 4 + 2 * word(2) as usize;
    let chained = move |index: usize| word(buckets + count as usize + index - first);
    let start = hash
        .checked_rem(count)
        .map(|bucket| word(buckets + bucket as usize) as usize)
        .filter(|&at| at != 0);
    let chain = core::iter::successors(start, move |&index| {
        (chained(index) & 1 == 0).then_some(index + 1)
    });
    chain.filter(move |&index| chained(index) | 1 == hash | 1)
}
