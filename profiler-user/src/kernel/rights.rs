//! What the kernel lets lineheat do, and how to get more.

use rustix::thread::{CapabilitySet, capabilities};
use std::{env, fs, sync::LazyLock};

/// The effective capabilities, and whether the user was root. Requests to the helper still have these.
static AT_START: LazyLock<(CapabilitySet, bool)> = LazyLock::new(|| {
    (
        capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective),
        rustix::process::geteuid().is_root(),
    )
});

pub fn has(capability: CapabilitySet) -> bool {
    AT_START.0.contains(capability)
}

pub fn started_as_root() -> bool {
    AT_START.1
}

pub(super) fn has_any_capability() -> bool {
    !AT_START.0.is_empty()
}

pub fn allow_bpf() -> bool {
    has(CapabilitySet::SYS_ADMIN) || has(CapabilitySet::BPF | CapabilitySet::PERFMON)
}

/// A number from `/proc/sys/kernel`.
pub fn kernel_setting(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}"))
        .ok()?
        .trim()
        .parse()
        .ok()
}

/// Whether a seccomp filter is in place, as in most containers.
fn is_filtered() -> bool {
    fs::read_to_string("/proc/self/status")
        .is_ok_and(|status| status.lines().any(|line| line == "Seccomp:\t2"))
}

const CONTAINER_REMEDY: &str =
    "start the container with `--cap-add=PERFMON --cap-add=BPF --cap-add=SYS_PTRACE`";

const SYSCTL: &str = "`sudo sysctl kernel.perf_event_paranoid=2`";

/// Debian's kernels have a level of their own, at which `CAP_PERFMON` is not enough.
fn are_capabilities_overruled() -> bool {
    kernel_setting("perf_event_paranoid") >= Some(3)
}

/// How to get the rights for BPF and for system-wide events.
pub fn bpf_remedy() -> String {
    if started_as_root() {
        let on_host = if are_capabilities_overruled() {
            format!(", and run {SYSCTL} on the host")
        } else {
            String::new()
        };
        return format!("{CONTAINER_REMEDY}{on_host}");
    }
    let binary = env::current_exe().map_or("lineheat".into(), |path| {
        path.to_string_lossy().into_owned()
    });
    let setcap = format!(
        "`sudo setcap cap_bpf,cap_perfmon+ep {}`",
        shell_words::quote(&binary)
    );
    match (are_capabilities_overruled(), allow_bpf()) {
        (true, true) => format!("use sudo, or run {SYSCTL}"),
        (true, false) => format!("use sudo, or run both {SYSCTL} and {setcap}"),
        (false, _) => format!("use sudo, or run {setcap}"),
    }
}

/// How to get perf events on one's own processes.
pub fn perf_remedy() -> String {
    match kernel_setting("perf_event_paranoid") {
        None => "this kernel has no perf events; use one built with CONFIG_PERF_EVENTS".to_owned(),
        Some(3..) if started_as_root() => bpf_remedy(),
        Some(3..) => format!("run {SYSCTL}, or use sudo"),
        Some(_) if is_filtered() => format!("a seccomp filter is in the way; {CONTAINER_REMEDY}"),
        Some(_) => bpf_remedy(),
    }
}

/// Events are many, one for each CPU and perhaps each thread. Call this after
/// the target is forked, so that it keeps the limit it would have had.
pub fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}
