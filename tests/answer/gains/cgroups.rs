//! A CPU quota and a frozen cgroup are called by their names.

use super::built;
use crate::support::{AS_USER, alone};
use std::{
    fs,
    path::{Path, PathBuf},
};

/// A new cgroup of the test's own, which is removed when this is dropped.
struct Cgroup(PathBuf);

impl Cgroup {
    /// Returns `None` if the machine has no such hierarchy, or if the cgroups in it have no such file.
    fn with_file(hierarchy: &str, file: &str) -> Option<Self> {
        let name = format!("lineheat-test-{}-{file}", std::process::id());
        let root = Path::new("/sys/fs/cgroup").join(hierarchy);
        let path = root.join(name);
        root.join("cgroup.procs")
            .exists()
            .then(|| fs::create_dir(&path).ok())??;
        Some(Self(path)).filter(|cgroup| cgroup.0.join(file).exists())
    }

    /// Returns a command that runs its arguments in the cgroup.
    fn launcher(&self) -> String {
        format!(
            "sh -c 'echo $$ > {}/cgroup.procs; exec \"$@\"' sh",
            self.0.display()
        )
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn throttling_is_named_and_is_not_put_down_to_other_programs() {
    let sandbox = built();
    let _alone = alone();
    let limited = |(hierarchy, file, quota): (&str, &str, &str)| {
        let cgroup = Cgroup::with_file(hierarchy, file)?;
        fs::write(cgroup.0.join(file), quota).unwrap();
        Some(cgroup)
    };
    let versions = [
        ("", "cpu.max", "20000 100000"),
        ("cpu", "cpu.cfs_quota_us", "20000"),
    ];
    let cgroup = versions
        .into_iter()
        .find_map(limited)
        .expect("missing prerequisite: the CPU controller of cgroups");
    sandbox
        .sh(&format!(
            "{} lineheat record -- ./p alone",
            cgroup.launcher()
        ))
        .says("% throttled by a CPU quota")
        .says("a CPU quota of 0.2 cores")
        .never_says("Other programs");
}

#[test]
fn a_frozen_cgroup_is_not_a_page_fault() {
    let sandbox = built();
    let versions = [
        ("", "cgroup.freeze", ["1", "0"]),
        ("unified", "cgroup.freeze", ["1", "0"]),
        ("freezer", "freezer.state", ["FROZEN", "THAWED"]),
    ];
    let mut tried = 0;
    for (hierarchy, file, [freeze, thaw]) in versions {
        let Some(cgroup) = Cgroup::with_file(hierarchy, file) else {
            continue;
        };
        tried += 1;
        let directory = cgroup.0.display();
        for user in ["", AS_USER] {
            sandbox
                .sh(&format!(
                    "rm -f lineheat.data pid
                     {user} lineheat record -- sh -c 'echo $$ > pid; exec ./p hogs' &
                     until [ -s pid ] && [ $(ls /proc/$(cat pid)/task | wc -l) = 4 ]; do sleep 0.01; done
                     cat pid > {directory}/cgroup.procs
                     echo {freeze} > {directory}/{file}; sleep 0.5; echo {thaw} > {directory}/{file}
                     wait; lineheat report --metric blocked_ns --top 1"
                ))
                .prints("frozen")
                .never_prints("page fault");
        }
    }
    assert!(tried > 0, "missing prerequisite: the freezer of cgroups");
}
