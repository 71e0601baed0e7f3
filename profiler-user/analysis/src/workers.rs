//! The threads behind parallel iterators.

use rayon::ThreadPoolBuilder;
use std::sync::LazyLock;

/// Call it ahead of a parallel iterator. Where no threads can be had, rayon would panic; now it uses this one.
pub fn prepare() {
    static HAS_POOL: LazyLock<bool> =
        LazyLock::new(|| ThreadPoolBuilder::new().build_global().is_ok());
    if !*HAS_POOL {
        // The thread is the pool's only worker from now on.
        std::mem::forget(
            ThreadPoolBuilder::new()
                .num_threads(1)
                .use_current_thread()
                .build(),
        );
    }
}
