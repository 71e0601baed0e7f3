//! What compiled code takes for granted. The C library's own would pass through a sanitizer's checks.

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
// The precompiled `core` names it.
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
    // SAFETY: the caller gives a range of that length.
    (0..count).for_each(|index| unsafe { *to.add(index) = byte as u8 });
    to
}

unsafe extern "C" fn compare(one: *const u8, other: *const u8, count: usize) -> i32 {
    // SAFETY: the caller gives two ranges of that length.
    let mut differences = (0..count)
        .map(|index| unsafe { i32::from(*one.add(index)) - i32::from(*other.add(index)) });
    differences.find(|&difference| difference != 0).unwrap_or(0)
}

extern "C" fn trap() -> ! {
    // SAFETY: the instruction ends the process.
    unsafe { core::arch::asm!(crate::machine::trap!(), options(noreturn)) }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    trap()
}
