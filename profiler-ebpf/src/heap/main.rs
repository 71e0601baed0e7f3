//! Not built yet.

#![no_std]
#![no_main]

lineheat_ebpf::object_boilerplate!();

#[aya_ebpf::macros::uprobe]
fn nothing(_: aya_ebpf::programs::ProbeContext) -> u32 {
    0
}
