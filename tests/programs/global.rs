// With `--cfg own`, it has an allocator that never calls malloc.
use std::{
    alloc::{GlobalAlloc, Layout},
    hint::black_box,
    sync::atomic::{AtomicUsize, Ordering},
};

#[cfg_attr(own, global_allocator)]
#[allow(dead_code)]
static ALLOCATOR: Bump = Bump(AtomicUsize::new(0));
static mut MEMORY: [u8; 1 << 20] = [0; 1 << 20];

struct Bump(AtomicUsize);

unsafe impl GlobalAlloc for Bump {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let start = (&raw mut MEMORY).cast::<u8>().add(
            self.0
                .fetch_add(layout.size() + layout.align(), Ordering::Relaxed),
        );
        start.add(start.align_offset(layout.align()))
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

fn main() {
    let mut numbers = Vec::new();
    for number in 0..1024u32 {
        black_box(&mut numbers).push(number); // grows
    }
}
