//! The two environment variables that load the library: `LD_PRELOAD` and [`VARIABLE`].
//!
//! The library removes both as a program starts, so that the program sees its usual environment. It
//! adds them again for each program that is started, so `env -i` is followed too. They stay visible
//! in `/proc/PID/environ`, which shows the original strings.

use crate::{
    calls::{self, Call, CallSet},
    machine,
    protocol::VARIABLE,
    system::{self, Resource},
};
use core::{
    ffi::c_char,
    slice,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

/// A list of C strings that ends in a null pointer.
pub type Strings = *mut *const c_char;

pub const PRELOAD: &str = "LD_PRELOAD";

unsafe extern "C" {
    static mut environ: Strings;
}

/// The address of the library's path, as a C string.
static LIBRARY: AtomicUsize = AtomicUsize::new(0);
static SEGMENT: AtomicUsize = AtomicUsize::new(0);
static COOKIE: AtomicU64 = AtomicU64::new(0);

/// Returns the process's own environment.
pub fn current() -> Strings {
    // SAFETY: the C library reads `environ` in the same way, without a lock.
    unsafe { environ }
}

/// Returns the bytes of a C string, without the NUL.
///
/// # Safety
/// `string` must be a C string that outlives the result.
pub unsafe fn text<'a>(string: *const c_char) -> &'a [u8] {
    // SAFETY: the caller guarantees that a NUL ends the string.
    unsafe {
        let length = (0..).take_while(|&index| *string.add(index) != 0).count();
        slice::from_raw_parts(string.cast(), length)
    }
}

/// Returns the entries of a list, without the final null pointer.
///
/// # Safety
/// `list` must be null, or a null-terminated list that outlives the result.
pub unsafe fn entries<'a>(list: Strings) -> &'a [*const c_char] {
    if list.is_null() {
        return &[];
    }
    // SAFETY: the caller guarantees that a null pointer ends the list.
    unsafe {
        let length = (0..)
            .take_while(|&index| !(*list.add(index)).is_null())
            .count();
        slice::from_raw_parts(list, length)
    }
}

/// Returns the value of a `NAME=value` entry, if the entry has this name.
fn value_of<'a>(entry: *const c_char, name: &str) -> Option<&'a [u8]> {
    // SAFETY: an entry of an environment is a C string, and the comparison stops at its end.
    unsafe {
        let is_named = name
            .bytes()
            .chain([b'='])
            .enumerate()
            .all(|(index, byte)| *entry.add(index) as u8 == byte);
        is_named.then(|| text(entry.add(name.len() + 1)))
    }
}

pub fn get<'a>(variables: Strings, name: &str) -> Option<&'a [u8]> {
    // SAFETY: `variables` is an environment that the C library is given too.
    unsafe { entries(variables) }
        .iter()
        .find_map(|&entry| value_of(entry, name))
}

/// Remembers the library's path. `path` must be the loader's own copy, which is never freed.
pub fn set_library(path: *const c_char) {
    LIBRARY.store(path.addr(), Relaxed);
}

fn library() -> &'static [u8] {
    // SAFETY: `link` sets the path before anything else runs, and the loader keeps the string.
    unsafe { text(LIBRARY.load(Relaxed) as _) }
}

/// The value of [`VARIABLE`], which tells the library how to reach lineheat.
#[derive(Clone, Copy)]
pub struct Connection {
    pub segment: usize,
    pub cookie: u64,
    /// The calls that the seccomp filters from before the exec forbid.
    forbidden: CallSet,
}

impl Connection {
    pub fn find(variables: Strings) -> Option<Self> {
        let value = str::from_utf8(get(variables, VARIABLE)?).ok()?;
        let mut numbers = value
            .split(':')
            .map(|digits| u64::from_str_radix(digits, 16).ok());
        Some(Self {
            segment: numbers.next()?? as usize,
            cookie: numbers.next()??,
            forbidden: CallSet(numbers.next().flatten().unwrap_or(0)),
        })
    }

    /// Makes this the image's own connection, which is passed on to the programs that the image
    /// starts.
    pub fn adopt(self) {
        SEGMENT.store(self.segment, Relaxed);
        COOKIE.store(self.cookie, Relaxed);
        calls::forbid(self.forbidden);
    }

    /// Whether the connection leads to the lineheat that records this image.
    pub fn is_own(self) -> bool {
        self.cookie == COOKIE.load(Relaxed)
    }
}

/// The calls without which the library cannot examine a program, or start to count in it.
const NEEDED_FOR_EXEC: &[Call] = &[
    Call::Status,
    Call::UserId,
    Call::GroupId,
    Call::EffectiveUserId,
    Call::EffectiveGroupId,
    Call::ProcessId,
    Call::Map,
    Call::Protect,
    Call::WipeOnFork,
    Call::AttachSegment,
];

/// Whether a program that is started now could load the library, and reach lineheat.
pub fn can_pass_on() -> bool {
    calls::are_allowed(NEEDED_FOR_EXEC)
        && system::can_open_after_exec(LIBRARY.load(Relaxed) as _)
        && system::can_reach_segment(SEGMENT.load(Relaxed))
}

/// Whether a program that is started now has address space for the library. Under a lower limit,
/// the library would take most of it, or would fail to attach and have no way to say so.
pub fn has_address_space() -> bool {
    const MIN_ADDRESS_SPACE: usize = 80 << 20;
    system::limit(Resource::AddressSpace).is_none_or(|bytes| bytes >= MIN_ADDRESS_SPACE)
}

/// Removes the library from the environment, and leaves the user's own `LD_PRELOAD` entries.
pub fn hide(variables: Strings) {
    const AT_IGNORE: usize = 1;
    // SAFETY: the list and its strings are the process's own to change, and no other thread runs
    // yet.
    unsafe {
        let count = entries(variables).len();
        let mut kept = 0;
        for index in 0..count {
            let mut entry = *variables.add(index);
            if value_of(entry, VARIABLE).is_some() {
                continue;
            }
            match value_of(entry, PRELOAD).and_then(|value| value.strip_prefix(library())) {
                Some([]) => continue,
                Some([b':', ..]) => {
                    // The name is written again in front of the user's libraries, over the end of
                    // this library's path.
                    let start = entry.add(library().len() + 1).cast_mut();
                    for (at, byte) in PRELOAD.bytes().chain([b'=']).enumerate() {
                        *start.add(at) = byte as c_char;
                    }
                    entry = start;
                }
                _ => {}
            }
            *variables.add(kept) = entry;
            kept += 1;
        }
        // Some runtimes look for the auxiliary vector right after the list's null pointer. A gap of
        // two words is made to look like an `AT_IGNORE` entry of that vector.
        for index in kept..count {
            let is_auxv_tag = index == kept + 1 && count == kept + 2;
            let word = if is_auxv_tag { AT_IGNORE } else { 0 };
            *variables.add(index) = word as _;
        }
    }
}

/// Memory for an extended environment or command. It lasts until the call that starts the program
/// returns.
pub struct Scratch {
    start: *mut u8,
    bytes: usize,
    filled: usize,
}

impl Scratch {
    fn new(bytes: usize) -> Option<Self> {
        Self::release();
        let start = system::map(bytes)?;
        machine::thread().scratch.set((start.addr(), bytes));
        Some(Self {
            start,
            bytes,
            filled: 0,
        })
    }

    /// Unmaps the thread's scratch memory, if there is any.
    pub fn release() {
        if let (start @ 1.., bytes) = machine::thread().scratch.take() {
            // SAFETY: the call that used the memory has returned, or has become another program.
            unsafe { system::unmap(start as _, bytes) };
        }
    }

    fn end(&self) -> *const c_char {
        self.start.wrapping_add(self.filled).cast()
    }

    /// Appends as many bytes as fit. The last byte of the mapping always stays 0.
    fn push(&mut self, bytes: impl IntoIterator<Item = u8>) -> &mut Self {
        for byte in bytes.into_iter().take(self.bytes - 1 - self.filled) {
            // SAFETY: `take` keeps `filled` within the mapping.
            unsafe { *self.start.add(self.filled) = byte };
            self.filled += 1;
        }
        self
    }

    /// Appends [`VARIABLE`] with its value.
    fn push_variable(&mut self) -> &mut Self {
        let hex = |number: u64| {
            (0..16)
                .rev()
                .map(move |digit| b"0123456789abcdef"[(number >> (4 * digit)) as usize % 16])
        };
        self.push(VARIABLE.bytes().chain([b'=']))
            .push(hex(SEGMENT.load(Relaxed) as u64));
        self.push([b':']).push(hex(COOKIE.load(Relaxed)));
        self.push([b':']).push(hex(calls::forbidden().0))
    }

    /// Appends `text` as one single-quoted shell word.
    fn push_quoted(&mut self, text: &[u8]) -> &mut Self {
        let escaped = text.iter().flat_map(|byte| {
            if *byte == b'\'' {
                b"'\\''"
            } else {
                slice::from_ref(byte)
            }
        });
        self.push([b'\'']).push(escaped.copied()).push([b'\''])
    }
}

/// An upper bound on the variable names, numbers and shell words that surround the texts of varying
/// length.
const FIXED_BYTES: usize = 256;

/// Returns a copy of `variables` that preloads the library in front of any others.
pub fn with_library(variables: Strings) -> Option<Strings> {
    // SAFETY: `variables` is an environment that the C library is given too.
    let given = unsafe { entries(variables) };
    // The loader uses the last `LD_PRELOAD`.
    let theirs = given
        .iter()
        .enumerate()
        .rev()
        .find_map(|(index, &entry)| Some((index, value_of(entry, PRELOAD)?)));
    let list_bytes = size_of::<usize>() * (given.len() + 3);
    let mut scratch = Scratch::new(
        list_bytes + library().len() + theirs.map_or(0, |(_, value)| value.len()) + FIXED_BYTES,
    )?;
    scratch.filled = list_bytes;
    let variable = scratch.end();
    let preload = scratch.push_variable().push([0]).end();
    scratch
        .push(PRELOAD.bytes().chain([b'=']))
        .push(library().iter().copied());
    if let Some((_, value)) = theirs {
        scratch.push([b':']).push(value.iter().copied());
    }
    // SAFETY: the mapping starts with `list_bytes` of zeroed space for the list.
    let list = unsafe { slice::from_raw_parts_mut(scratch.start.cast(), given.len() + 2) };
    // The list always grows by two entries, because `hide` can disguise only a gap of two. So the
    // variable appears twice if the user has an `LD_PRELOAD` to replace.
    for (place, &entry) in list.iter_mut().zip(given.iter().chain([&variable; 2])) {
        *place = entry;
    }
    *list.get_mut(theirs.map_or(given.len(), |(index, _)| index))? = preload;
    Some(list.as_mut_ptr())
}

/// Returns a shell command that runs `command` in a second shell, which has the library.
pub fn command_with_library(command: &[u8]) -> Option<*const c_char> {
    const MAX_ARGUMENT_BYTES: usize = 128 << 10;
    // Quoting can turn one byte into four.
    let mut scratch = Scratch::new(4 * (command.len() + library().len()) + FIXED_BYTES)?;
    scratch
        .push(*b"export ")
        .push_variable()
        .push(*b" LD_PRELOAD=")
        .push_quoted(library());
    scratch
        .push(*b"\"${LD_PRELOAD+:$LD_PRELOAD}\"; exec /bin/sh -c ")
        .push_quoted(command)
        .push(*b" sh");
    (scratch.filled < MAX_ARGUMENT_BYTES).then_some(scratch.start.cast_const().cast())
}
