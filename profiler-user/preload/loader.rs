//! Hooks for `dlopen` and `dlmopen`, whose libraries and handles can reach the allocator without
//! passing this library.
//!
//! Both calls are forwarded by a jump, because the loader takes the search path and `$ORIGIN` from
//! their return address. A library in a new `dlmopen` namespace has its own C library, so it can
//! only be reported as missing.

use crate::{
    NextDefinition, environment::text, image, machine::then_jump, maps, objects,
    protocol::Obstacle, redirect,
};
use core::{arch::naked_asm, ffi::c_char, sync::atomic::Ordering::Relaxed};

pub static DLOPEN: NextDefinition = NextDefinition::named("dlopen");
pub static DLMOPEN: NextDefinition = NextDefinition::named("dlmopen");

const RTLD_DEEPBIND: i32 = 8;
const LM_ID_BASE: isize = 0;

#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn dlopen() {
    naked_asm!(then_jump!(), sym prepare_dlopen)
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn dlmopen() {
    naked_asm!(then_jump!(), sym prepare_dlmopen)
}

extern "C" fn prepare_dlopen(name: *const c_char, flags: i32) -> *const () {
    let next = hidden_function(&DLOPEN);
    prepare_to_load(name, flags);
    next
}

extern "C" fn prepare_dlmopen(namespace: isize, name: *const c_char, flags: i32) -> *const () {
    let next = hidden_function(&DLMOPEN);
    if namespace == LM_ID_BASE {
        prepare_to_load(name, flags);
    } else {
        report(Obstacle::Namespace, name);
    }
    next
}

fn prepare_to_load(name: *const c_char, flags: i32) {
    // With no name, the handle stands for the global scope, in which this library comes first.
    if name.is_null() || image::recording().is_none() {
        return;
    }
    maps::note_load();
    if !redirect::cover_hidden_definitions() && flags & RTLD_DEEPBIND != 0 {
        report(Obstacle::DeepBound, name);
    }
}

fn report(obstacle: Obstacle, name: *const c_char) {
    if !name.is_null() {
        // SAFETY: the loader reads the name as a C string too.
        image::report_unseen(obstacle, unsafe { text(name) });
    }
}

/// Returns the address to jump to: the next definition, or a function that fails.
fn hidden_function(next: &NextDefinition) -> *const () {
    extern "C" fn fail() -> usize {
        0
    }
    // SAFETY: the function is only jumped to.
    if let Some(function) = unsafe { next.get() } {
        return function;
    }
    // Before glibc 2.34 both functions are in libdl, which the C library may load after the start.
    objects::each(|object| {
        if !object.is_own() {
            object.resolve(next);
        }
    });
    match next.address.load(Relaxed) {
        0 => fail as *const (),
        address => address as *const (),
    }
}
