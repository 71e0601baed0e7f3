//! Patches symbols and relocations, to catch the calls that this library's own definitions would
//! miss.
//!
//! Some allocators have extra entry points, such as `mallocx` and their own `operator new`. The
//! library cannot simply define them, because programs test for such names to learn which allocator
//! they have. So where an allocator defines one, the references to it are redirected to a spare
//! slot of `hooks`.
//!
//! Some lookups do not start at the front of the global scope: those of a library that is loaded
//! with `RTLD_DEEPBIND`, and `dlsym` on a library's handle. For these lookups, the definitions that
//! this library hides are patched.

use crate::{
    INTERPOSED,
    allocators::{self, OPERATORS, PREFIXES},
    environment::text,
    hooks::{self, SPARE_SLOTS},
    image,
    objects::{self, LOAD, Object, Symbol},
    system,
};
use core::sync::atomic::{
    AtomicBool, AtomicU8, AtomicUsize,
    Ordering::{Acquire, Relaxed, Release},
};

/// The relocations that store a function's address: in data, in the GOT and for the PLT.
const ADDRESSES: [u32; 3] = if cfg!(target_arch = "x86_64") {
    [1, 6, 7]
} else {
    [257, 1025, 1026]
};
const READ_ONLY_AFTER_RELOCATION: u32 = 0x6474_e552;

/// A function whose references are to be redirected.
struct Redirection {
    /// The address of the function's name, as a C string.
    name: AtomicUsize,
    /// The load bias of the object that defines the function.
    owner: AtomicUsize,
    /// The entry point of the function's spare slot.
    entry: AtomicUsize,
}

static CHOSEN: [Redirection; SPARE_SLOTS] = [const {
    Redirection {
        name: AtomicUsize::new(0),
        owner: AtomicUsize::new(0),
        entry: AtomicUsize::new(0),
    }
}; SPARE_SLOTS];
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// Gives each of the object's extra allocator functions a spare slot. Returns whether it has any.
pub fn choose(object: &Object) -> bool {
    let before = COUNT.load(Relaxed);
    let defines = |prefix, name| object.find(prefix, name).is_some();
    // The C library's extra functions call the standard ones, which are hooked already.
    if defines("", "__libc_start_main") {
        return false;
    }
    for prefix in PREFIXES
        .into_iter()
        .filter(|prefix| defines(prefix, "malloc") && defines(prefix, "free"))
    {
        for (role, name) in allocators::functions(prefix) {
            add(object, role, prefix, name);
        }
        if prefix.is_empty() {
            for (role, name) in allocators::listed(OPERATORS) {
                add(object, role, "", name);
            }
        }
    }
    COUNT.load(Relaxed) != before
}

/// Redirects one function, if this object's definition is the one that the loader would choose.
fn add(object: &Object, role: u64, prefix: &str, name: &str) {
    let Some((index, symbol)) = object.find(prefix, name) else {
        return;
    };
    let mut first = None;
    objects::each(|other| {
        if first.is_none() && other.find(prefix, name).is_some() {
            first = Some(other.bias);
        }
    });
    let count = COUNT.load(Relaxed);
    let Some(chosen) = CHOSEN.get(count).filter(|_| first == Some(object.bias)) else {
        return;
    };
    let entry = hooks::fill_spare_slot(count, role, object.address_of(symbol));
    // SAFETY: the index came from the object.
    let name = unsafe { object.name_of(index) };
    chosen.name.store(name.addr(), Relaxed);
    chosen.owner.store(object.bias, Relaxed);
    chosen.entry.store(entry, Relaxed);
    COUNT.store(count + 1, Relaxed);
    // Libraries that are loaded later find the slot through the patched symbol.
    patch(object, symbol, entry);
}

/// Makes the loader's later lookups of the symbol give `entry`. Returns whether that was possible.
fn patch(object: &Object, symbol: &Symbol, entry: usize) -> bool {
    !symbol.is_indirect()
        && overwrite(
            object,
            (&raw const symbol.value).addr(),
            entry.wrapping_sub(object.bias),
        )
}

/// Patches the definitions that this library hides, on the first call only. Returns whether all
/// allocator functions are patched.
pub fn cover_hidden_definitions() -> bool {
    const PENDING: u8 = 0;
    const COVERED: u8 = 1;
    const FAILED: u8 = 2;
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    static OUTCOME: AtomicU8 = AtomicU8::new(PENDING);
    if !HAS_BEGUN.swap(true, Relaxed) {
        let mut is_covered = true;
        objects::each_hidden(|object, own| {
            is_covered &= cover_allocator(object);
            cover_interposed(object, own);
        });
        OUTCOME.store(if is_covered { COVERED } else { FAILED }, Release);
    }
    image::current().retry(|| Some(OUTCOME.load(Acquire)).filter(|&outcome| outcome != PENDING))
        == Some(COVERED)
}

/// Patches the object's standard allocator functions. Each gets its own spare slot, so that a call
/// still reaches the same allocator as without lineheat.
fn cover_allocator(object: &Object) -> bool {
    let mut is_covered = true;
    for (role, name) in hooks::standard_functions() {
        if let Some((_, symbol)) = object.find("", name) {
            let slot = COUNT.fetch_add(1, Relaxed);
            is_covered &= slot < SPARE_SLOTS
                && patch(
                    object,
                    symbol,
                    hooks::fill_spare_slot(slot, role, object.address_of(symbol)),
                );
        }
    }
    is_covered
}

/// Patches the object's definitions of the other hooked functions, but only where the hook calls
/// this very object. Otherwise a preloaded library in between could look up the definition after
/// its own, get this library's hook, and loop for ever.
fn cover_interposed(object: &Object, own: &Object) {
    for (name, next) in INTERPOSED {
        if object.extent().contains(&next.address.load(Relaxed))
            && let Some((_, hidden)) = object.find("", name)
            && let Some((_, hook)) = own.find("", name)
        {
            patch(object, hidden, own.address_of(hook));
        }
    }
}

/// Redirects the references of the objects that are loaded already.
pub fn apply() {
    let chosen = CHOSEN.get(..COUNT.load(Relaxed)).unwrap_or_default();
    if chosen.is_empty() {
        return;
    }
    objects::each(|object| {
        for relocation in object
            .relocations()
            .filter(|one| ADDRESSES.contains(&one.kind) && one.addend == 0)
        {
            // SAFETY: the index came from the object, and both names are C strings in string
            // tables. Each chosen name has at least three letters, so the quick comparison stops
            // before passing a NUL.
            let is_named = |one: &&Redirection| unsafe {
                let ours = one.name.load(Relaxed) as *const core::ffi::c_char;
                let theirs = object.name_of(relocation.symbol as usize);
                let starts_alike = (0..3).all(|index| *theirs.add(index) == *ours.add(index));
                starts_alike && text(ours) == text(theirs)
            };
            if let Some(found) = chosen
                .iter()
                .find(is_named)
                .filter(|found| found.owner.load(Relaxed) != object.bias)
            {
                overwrite(
                    object,
                    object.bias.wrapping_add(relocation.offset),
                    found.entry.load(Relaxed),
                );
            }
        }
    });
}

/// Writes a word in a loaded object, even in a read-only page. Returns whether that was possible.
fn overwrite(object: &Object, address: usize, value: usize) -> bool {
    const READ: usize = 1;
    const WRITE: usize = 2;
    let page_of = |address| address & !(objects::page_bytes() - 1);
    let of_kind = |kind| {
        object
            .segments
            .iter()
            .filter(move |segment| segment.kind == kind)
    };
    let Some(load) = of_kind(LOAD).find(|load| object.addresses(load).contains(&address)) else {
        return false;
    };
    let mut sealed = of_kind(READ_ONLY_AFTER_RELOCATION).map(|segment| object.addresses(segment));
    let is_sealed = sealed.any(|sealed| (sealed.start..page_of(sealed.end)).contains(&address));
    // The bits of a segment's flags are those of a protection in reverse order.
    let protection = if is_sealed {
        READ
    } else {
        (load.flags.reverse_bits() >> 29) as usize
    };
    // SAFETY: the word is one that the loader fills or reads, and its page gets its protection
    // back.
    unsafe {
        if protection & WRITE != 0 {
            (address as *mut usize).write_unaligned(value);
        } else if address.is_multiple_of(8)
            && system::protect(page_of(address), 1, protection | WRITE)
        {
            (address as *mut usize).write_volatile(value);
            system::protect(page_of(address), 1, protection);
        } else {
            return false;
        }
    }
    true
}
