//! Lists the loaded ELF objects, and looks up their dynamic symbols.
//!
//! `dlsym` cannot be used, because it allocates and changes what `dlerror` returns.

use crate::{NextDefinition, environment::text};
use core::{
    ffi::c_char,
    ops::Range,
    slice,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

pub const LOAD: u32 = 1;
const DYNAMIC: u32 = 2;
pub const EXECUTE: u32 = 1;

/// The tags of entries in the dynamic segment.
mod tag {
    pub const HASH: usize = 4;
    pub const STRINGS: usize = 5;
    pub const SYMBOLS: usize = 6;
    pub use crate::program::GNU_HASH;
    pub const VERSIONS: usize = 0x6fff_fff0;
    /// The tags of the address and the size of each relocation table: `DT_RELA` and `DT_JMPREL`.
    pub const RELOCATIONS: [(usize, usize); 2] = [(7, 8), (23, 2)];
}

const INDIRECT_FUNCTION: u8 = 10;
/// The bit in a symbol's version which means that only a reference to that exact version finds the
/// symbol.
const HIDDEN: u16 = 0x8000;

/// An `Elf64_Phdr`.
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

/// An `Elf64_Sym`.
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
    /// Whether the symbol is an IFUNC, whose value is a resolver that returns the real function.
    pub fn is_indirect(&self) -> bool {
        self.info & 0xf == INDIRECT_FUNCTION
    }
}

/// An `Elf64_Rela`.
#[repr(C)]
pub struct Relocation {
    pub offset: usize,
    pub kind: u32,
    pub symbol: u32,
    pub addend: isize,
}

/// The start of a `dl_phdr_info`.
#[repr(C)]
struct PhdrInfo {
    bias: usize,
    name: *const c_char,
    segments: *const Segment,
    count: u16,
}

type Visit<'a> = &'a mut dyn FnMut(&Object);

unsafe extern "C" {
    fn dl_iterate_phdr(
        visit: extern "C" fn(&PhdrInfo, usize, *mut ()) -> i32,
        data: *mut (),
    ) -> i32;
    safe fn getauxval(key: usize) -> usize;
}

pub fn page_bytes() -> usize {
    const AT_PAGESZ: usize = 6;
    getauxval(AT_PAGESZ)
}

/// A loaded program or library. Its references stay valid while it is loaded, which is for ever if
/// it was loaded at the start.
#[derive(Clone)]
pub struct Object {
    pub bias: usize,
    pub name: *const c_char,
    pub segments: &'static [Segment],
    /// The entries of the dynamic segment, as tag and value.
    entries: &'static [[usize; 2]],
    strings: usize,
    symbols: usize,
    gnu_hash: Option<usize>,
}

/// Visits the loaded objects, in the order in which the loader searches them for symbols.
pub fn each(mut visit: impl FnMut(&Object)) {
    extern "C" fn pass_on(reported: &PhdrInfo, _: usize, visit: *mut ()) -> i32 {
        if let Some(object) = Object::of(reported) {
            // SAFETY: `visit` is the pointer that `dl_iterate_phdr` is given below.
            unsafe { (*visit.cast::<Visit>())(&object) };
        }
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

/// Visits the objects that were loaded at the start and come after this library. The second
/// argument of `visit` is this library.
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

/// Returns an entry of a table in a loaded object.
///
/// # Safety
/// `table` must be the address of an array of more than `index` values of type `T`.
unsafe fn entry<T>(table: usize, index: usize) -> &'static T {
    // SAFETY: the caller guarantees that the entry exists.
    unsafe { &*(table as *const T).add(index) }
}

impl Object {
    /// Returns `None` for an object without dynamic symbols.
    fn of(reported: &PhdrInfo) -> Option<Self> {
        let &PhdrInfo {
            bias,
            name,
            segments,
            count,
        } = reported;
        // SAFETY: the loader keeps the program headers mapped.
        let segments = unsafe { slice::from_raw_parts(segments, count.into()) };
        let dynamic = segments.iter().find(|segment| segment.kind == DYNAMIC)?;
        let first_entry = bias.wrapping_add(dynamic.address) as *const _;
        // SAFETY: the loader keeps the dynamic segment mapped, and each entry has 16 bytes.
        let entries = unsafe { slice::from_raw_parts(first_entry, dynamic.bytes / 16) };
        let object = Self {
            bias,
            name,
            segments,
            entries,
            strings: 0,
            symbols: 0,
            gnu_hash: None,
        };
        Some(Self {
            strings: object.table(tag::STRINGS)?,
            symbols: object.table(tag::SYMBOLS)?,
            gnu_hash: object.table(tag::GNU_HASH),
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

    /// Returns the address of the table with this tag. glibc has already added the load bias to the
    /// entry, and musl has not.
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

    /// Returns the addresses from the start of the object's first segment to the end of its last.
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

    /// Whether the object is this library.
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

    /// Returns the name of a symbol.
    ///
    /// # Safety
    /// `index` must come from this object's tables.
    pub unsafe fn name_of(&self, index: usize) -> *const c_char {
        // SAFETY: the caller guarantees that the symbol exists.
        (self.strings + unsafe { entry::<Symbol>(self.symbols, index) }.name as usize) as _
    }

    /// Returns the index and entry of the symbol that the object defines as `prefix` followed by
    /// `name`.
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

    /// Returns the symbol's address at run time, which for an IFUNC means calling its resolver.
    pub fn address_of(&self, symbol: &Symbol) -> usize {
        const AT_HWCAP: usize = 16;
        let address = self.bias.wrapping_add(symbol.value);
        if !symbol.is_indirect() {
            return address;
        }
        type Resolver = extern "C" fn(usize, usize) -> usize;
        // SAFETY: the symbol's type says that its value is a resolver.
        let resolve = unsafe { core::mem::transmute::<usize, Resolver>(address) };
        resolve(getauxval(AT_HWCAP), 0)
    }

    /// Resolves `next` to this object's definition, unless it is resolved already. Returns whether
    /// it did so.
    pub fn resolve(&self, next: &NextDefinition) -> bool {
        if next.address.load(Relaxed) != 0 {
            return false;
        }
        let Some((_, symbol)) = self.find("", next.name) else {
            return false;
        };
        next.address.store(self.address_of(symbol), Relaxed);
        true
    }
}

/// Returns the indices of the symbols that have this name's hash.
///
/// # Safety
/// `table` must be an object's `.gnu.hash`.
unsafe fn gnu_candidates(
    table: usize,
    name: impl Iterator<Item = u8>,
) -> impl Iterator<Item = usize> {
    let hash = crate::program::gnu_hash(name);
    // SAFETY: the table's header gives the size of each part, and the last entry of a chain is
    // marked.
    let word = move |index: usize| unsafe { *entry::<u32>(table, index) };
    let count = word(0);
    let first = word(1) as usize;
    // The buckets follow a header of four words and a Bloom filter of double words. The chains
    // follow the buckets.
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
