//! The records that lineheat's BPF programs share with user space.
//!
//! This crate is internal to lineheat: its layouts change with the programs.

#![no_std]

/// Defines a `repr(C)` record. Asserting its size shows that it has no hidden
/// padding, which the verifier would see as uninitialised stack.
macro_rules! record {
    ($(#[$doc:meta])* $name:ident, $size:literal { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[repr(C)]
        #[derive(Clone, Copy)]
        #[cfg_attr(feature = "user", derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable))]
        pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }
        const _: () = assert!(size_of::<$name>() == $size && 0 $(+ size_of::<$type>())* == $size);
    };
}

pub mod allocators;
pub mod family;
pub mod gates;
pub mod go_threads;
pub mod heap;
pub mod sampler;
pub mod stacks;
pub mod tasks;
pub mod times;
pub mod waits;
