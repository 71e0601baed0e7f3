//! Lets the few tests that measure time, or that load the CPUs on purpose, run with no other test beside them.
//!
//! Every test shares one lock from its first command until its thread ends. [`alone`] takes that lock exclusively.

use std::{
    cell::{Cell, RefCell},
    sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

static MACHINE: RwLock<()> = RwLock::new(());

// The test harness gives each test a thread of its own, so these belong to one test.
thread_local! {
    static SHARED_GUARD: RefCell<Option<RwLockReadGuard<'static, ()>>> = const { RefCell::new(None) };
    static IS_ALONE: Cell<bool> = const { Cell::new(false) };
}

/// No other test runs while this guard lives.
#[must_use = "the test is alone only until the guard is dropped"]
pub struct Alone {
    _guard: RwLockWriteGuard<'static, ()>,
}

/// Waits for the running tests to end, and holds back the others until the guard is dropped.
///
/// Call this after building the test's programs and before starting any process that outlives a command.
/// The wait leaves CPUs idle unless such tests are adjacent in the run, so most of them are in `tests/accuracy`.
pub fn alone() -> Alone {
    assert!(!IS_ALONE.get(), "this test is alone already");
    SHARED_GUARD.set(None);
    // The lock protects no data, so a test that failed while holding it has left nothing to distrust.
    let guard = MACHINE.write().unwrap_or_else(PoisonError::into_inner);
    IS_ALONE.set(true);
    Alone { _guard: guard }
}

impl Drop for Alone {
    fn drop(&mut self) {
        IS_ALONE.set(false);
    }
}

/// Keeps the tests that set `LINEHEAT_NO_UPROBE_MULTI` from overlapping, until the guard is dropped.
///
/// The kernel adds and removes such probes one at a time for the whole machine, and a removal is slow. While one
/// test removes its probes, another's target would give up waiting for probes and run without them.
pub fn single_uprobes() -> MutexGuard<'static, ()> {
    static SINGLE_UPROBES: Mutex<()> = Mutex::new(());
    // Taking the two locks in one order rules out a deadlock.
    share_machine();
    SINGLE_UPROBES
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
}

/// Waits until no other test is alone, and keeps any from being so until this test ends.
pub(super) fn share_machine() {
    // Taking the lock a second time would deadlock behind a test that waits to be alone.
    if IS_ALONE.get() || SHARED_GUARD.with_borrow(Option::is_some) {
        return;
    }
    let guard = MACHINE.read().unwrap_or_else(PoisonError::into_inner);
    SHARED_GUARD.set(Some(guard));
}
