//! The rights that lineheat started with, and advice on how to get the missing ones.

use rustix::thread::{CapabilitySet, capabilities};
use std::{env, fs, sync::LazyLock};

struct Rights {
    capabilities: CapabilitySet,
    is_root: bool,
}

/// The rights at the first use, which comes before lineheat gives them up. The helper keeps these
/// rights.
static AT_START: LazyLock<Rights> = LazyLock::new(|| Rights {
    capabilities: capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective),
    is_root: rustix::process::geteuid().is_root(),
});

/// Whether lineheat started with all of these capabilities.
pub fn has(capability: CapabilitySet) -> bool {
    AT_START.capabilities.contains(capability)
}

pub fn started_as_root() -> bool {
    AT_START.is_root
}

pub(super) fn has_any_capability() -> bool {
    !AT_START.capabilities.is_empty()
}

/// Whether lineheat's capabilities let it load tracing programs.
pub fn allow_bpf() -> bool {
    has(CapabilitySet::SYS_ADMIN) || has(CapabilitySet::BPF | CapabilitySet::PERFMON)
}

/// Reads a number from `/proc/sys/kernel`.
pub fn kernel_setting(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}"))
        .ok()?
        .trim()
        .parse()
        .ok()
}

/// Whether a seccomp filter is in place, as in most containers.
fn has_seccomp_filter() -> bool {
    fs::read_to_string("/proc/self/status")
        .is_ok_and(|status| status.lines().any(|line| line == "Seccomp:\t2"))
}

const CONTAINER_REMEDY: &str =
    "start the container with `--cap-add=PERFMON --cap-add=BPF --cap-add=SYS_PTRACE`";

const SYSCTL: &str = "`sudo sysctl kernel.perf_event_paranoid=2`";

/// Whether `perf_event_paranoid` is at level 3, which Debian's kernels add. `CAP_PERFMON` is not
/// enough at that level.
fn are_capabilities_overruled() -> bool {
    kernel_setting("perf_event_paranoid") >= Some(3)
}

/// Tells the user how to get the rights for BPF and for system-wide events.
pub fn bpf_remedy() -> String {
    // A root user who is missing these rights is in a container.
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

/// Tells the user how to get perf events on their own processes.
pub fn perf_remedy() -> String {
    match kernel_setting("perf_event_paranoid") {
        None => "this kernel has no perf events; use one built with CONFIG_PERF_EVENTS".to_owned(),
        Some(3..) if started_as_root() => bpf_remedy(),
        Some(3..) => format!("run {SYSCTL}, or use sudo"),
        Some(_) if has_seccomp_filter() => {
            format!("a seccomp filter is in the way; {CONTAINER_REMEDY}")
        }
        Some(_) => bpf_remedy(),
    }
}

/// Raises the limit on open files to its maximum, because there is an event for each CPU and
/// perhaps each thread. Call this after the target is forked, so that the target keeps its own
/// limit.
pub fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let limit = Rlimit {
        current: maximum,
        maximum,
    };
    let _ = setrlimit(Resource::Nofile, limit);
}
