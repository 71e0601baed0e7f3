//! The memory functions and the panic handler that compiled Rust code needs.
//!
//! The library has its own, because calls to the C library's would pass through a sanitizer's
//! checks.

use core::arch::global_asm;

/// Defines a symbol that no other object sees.
macro_rules! hidden {
    ($($name:literal => $function:ident),*) => {$(
        global_asm!(
            ".text", ".balign 4", concat!(".globl ", $name), concat!(".hidden ", $name), concat!($name, ":"),
            crate::machine::jump!(), sym $function
        );
    )*};
}

hidden!("memcpy" => copy, "memmove" => copy, "memset" => fill, "memcmp" => compare, "bcmp" => compare);
// The precompiled `core` refers to this symbol, although nothing here unwinds.
hidden!("rust_eh_personality" => trap);

unsafe extern "C" fn copy(to: *mut u8, from: *const u8, count: usize) -> *mut u8 {
    for step in 0..count {
        let index = if to.addr() < from.addr() {
            step
        } else {
            count - 1 - step
        };
        // SAFETY: the caller gives two ranges of that length.
        unsafe { *to.add(index) = *from.add(index) };
    }
    to
}

unsafe extern "C" fn fill(to: *mut u8, byte: i32, count: usize) -> *mut u8 {
    for index in 0..count {
        // SAFETY: the caller gives a range of `count` bytes.
        unsafe { *to.add(index) = byte as u8 };
    }
    to
}

unsafe extern "C" fn compare(one: *const u8, other: *const u8, count: usize) -> i32 {
    for index in 0..count {
        // SAFETY: the caller gives two ranges of `count` bytes.
        let difference = unsafe { i32::from(*one.add(index)) - i32::from(*other.add(index)) };
        if difference != 0 {
            return difference;
        }
    }
    0
}

extern "C" fn trap() -> ! {
    // SAFETY: the instruction ends the process.
    unsafe { core::arch::asm!(crate::machine::trap!(), options(noreturn)) }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    trap()
}
