//! The public API against the real `debuginfod`, and against scripted faults.
//!
//! Needs gcc, dwz, tar, openssl, evmctl, debuginfod and debuginfod-find.

mod cache;
mod elfutils;
mod faults;
mod network;
mod signatures;
mod support;
