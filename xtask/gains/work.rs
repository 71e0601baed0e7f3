// The Rust counterpart of work.h, which explains the markers and the loop.

#[collapse_debuginfo(yes)]
macro_rules! work {
    ($ms:expr) => {{
        let mut left = ($ms * 800_000.0) as u64;
        let mut value = 3_u64;
        while left > 0 {
            value = value.wrapping_mul(value).wrapping_add(1);
            // SAFETY: the assembly is only a comment.
            unsafe { std::arch::asm!("/* {0} */", inout(reg) value, options(nomem, nostack)) };
            left -= 1;
        }
    }};
}

fn is_marked(marker: &str) -> bool {
    std::env::var("GAINS_MARKER").is_ok_and(|marked| marked == marker)
}

fn number_from_environment(name: &str) -> f64 {
    let text = std::env::var(name).unwrap_or_default();
    text.parse().unwrap_or(0.0)
}

/// Returns `ms`, less the cut if this is the marked line.
pub(crate) fn scaled(marker: &str, ms: f64) -> f64 {
    if is_marked(marker) {
        ms * (1.0 - number_from_environment("GAINS_CUT") / 100.0)
    } else {
        ms
    }
}

/// Returns the delay for a line of a real program. Only the marked line has one.
pub(crate) fn added(marker: &str) -> f64 {
    if is_marked(marker) {
        scaled(marker, number_from_environment("GAINS_DELAY_MS"))
    } else {
        0.0
    }
}
