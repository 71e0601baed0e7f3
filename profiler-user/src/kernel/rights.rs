//! What the kernel lets lineheat do, and how to get more.

use rustix::thread::{CapabilitySet, capabilities};
use std::{env, fs, sync::LazyLock};

/// The effective capabilities, and whether the user was root. Requests to the helper still have these.
static AT_START: LazyLock<(CapabilitySet, bool)> = LazyLock::new(|| {
    (capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective), rustix::process::geteuid().is_root())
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
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// Whether a seccomp filter is in place, as in most containers.
fn is_filtered() -> bool {
    fs::read_to_string("/proc/self/status").is_ok_and(|status| status.lines().any(|line| line == "Seccomp:\t2"))
}

const CONTAINER_REMEDY: &str = "start the container with `--cap-add=PERFMON --cap-add=BPF --cap-add=SYS_PTRACE`";

/// How to get the rights for BPF and for system-wide events.
pub fn bpf_remedy() -> String {
    if started_as_root() {
        return CONTAINER_REMEDY.to_owned();
    }
    let binary = env::current_exe().map_or("lineheat".into(), |path| path.to_string_lossy().into_owned());
    format!("use sudo, or run `sudo setcap cap_bpf,cap_perfmon+ep {}`", shell_words::quote(&binary))
}

/// How to get perf events on one's own processes.
pub fn perf_remedy() -> String {
    match kernel_setting("perf_event_paranoid") {
        None => "this kernel has no perf events; use one built with CONFIG_PERF_EVENTS".to_owned(),
        Some(3..) => "run `sudo sysctl kernel.perf_event_paranoid=2`, or use sudo".to_owned(),
        Some(_) if is_filtered() => format!("a seccomp filter is in the way; {CONTAINER_REMEDY}"),
        Some(_) => bpf_remedy(),
    }
}

/// Events are many, one for each CPU and perhaps each thread. Call this after
/// the target is forked, so that it keeps the limit it would have had.
pub fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
