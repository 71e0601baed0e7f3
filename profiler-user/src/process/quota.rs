//! Reading the CPU quotas of a process's cgroups, and how long each has throttled its processes.
//!
//! To the scheduler's tracepoints, a throttled thread looks like one that waits for a CPU. Only `cpu.stat` tells them apart.

use lineheat_model::profile::Throttling;
use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

const MOUNT_POINT: &str = "/sys/fs/cgroup";

/// The cgroups around a process that have a quota, each with all of its throttling so far.
#[derive(Clone, Default)]
pub struct Quotas(BTreeMap<PathBuf, Throttling>);

impl Quotas {
    pub fn of(pid: u32) -> Self {
        let membership = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
        Self::under(Path::new(MOUNT_POINT), &membership)
    }

    /// `membership` is the text of `/proc/PID/cgroup`.
    fn under(mount_point: &Path, membership: &str) -> Self {
        let mut quotas = BTreeMap::new();
        for row in membership.lines() {
            let mut fields = row.splitn(3, ':').skip(1);
            let Some(controllers) = fields.next() else {
                continue;
            };
            let Some(cgroup) = fields.next() else {
                continue;
            };
            // The second version of cgroups has one hierarchy, which names no controllers.
            if !controllers.is_empty() && !controllers.split(',').any(|name| name == "cpu") {
                continue;
            }
            // A container may see its own cgroup at the top, so every ancestor is tried, and not only for its quota.
            for ancestor in Path::new(cgroup.trim_start_matches('/')).ancestors() {
                let directory = mount_point.join(controllers).join(ancestor);
                if let Some(throttling) = read_throttling(&directory) {
                    quotas.insert(directory, throttling);
                }
            }
        }
        Self(quotas)
    }

    /// Returns the quota that throttled most since `earlier`. A cgroup that was entered since then counts from zero.
    pub fn since(mut self, earlier: &Self) -> Option<Throttling> {
        // In the first version of cgroups, a process that has exited no longer says where it was.
        for directory in earlier.0.keys() {
            self.0
                .extend(read_throttling(directory).map(|now| (directory.clone(), now)));
        }
        let differences = self.0.into_iter().map(|(directory, now)| Throttling {
            time: now
                .time
                .saturating_sub(earlier.0.get(&directory).map_or(0, |then| then.time)),
            ..now
        });
        differences
            .filter(|throttling| throttling.time != 0)
            .max_by_key(|throttling| throttling.time)
    }
}

/// Returns `None` if the cgroup has no quota.
fn read_throttling(directory: &Path) -> Option<Throttling> {
    let read = |name: &str| fs::read_to_string(directory.join(name)).ok();
    // Each version of cgroups has its own files and units.
    let limits = read("cpu.max")
        .or_else(|| Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?))?;
    let mut numbers = limits.split_whitespace().map(str::parse::<u64>);
    let quota = numbers.next()?.ok()?;
    let period = numbers.next()?.ok()?;
    let statistics = read("cpu.stat")?;
    let field = |name: &str| -> Option<u64> {
        statistics
            .lines()
            .find_map(|row| row.strip_prefix(name))?
            .trim()
            .parse()
            .ok()
    };
    Some(Throttling {
        millicores: quota
            .saturating_mul(1000)
            .checked_div(period)?
            .try_into()
            .ok()?,
        time: field("throttled_time")
            .or_else(|| Some(field("throttled_usec")?.saturating_mul(1000)))?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quota_of_an_ancestor_is_found_in_both_versions() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        write("pod/app/cpu.max", "max 100000\n");
        write("pod/app/cpu.stat", "throttled_usec 0\n");
        write("pod/cpu.max", "150000 100000\n");
        write("pod/cpu.stat", "nr_throttled 1\nthrottled_usec 2\n");
        let start = Quotas::under(root.path(), "0::/pod/app\n");
        assert_eq!(
            Quotas::under(root.path(), "0::/pod/app\n").since(&start),
            None
        );
        write("pod/cpu.stat", "nr_throttled 2\nthrottled_usec 7\n");
        let expected = Throttling {
            millicores: 1500,
            time: 5000,
        };
        assert_eq!(
            Quotas::under(root.path(), "0::/pod/app\n").since(&start),
            Some(expected)
        );

        write("cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
        write("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
        write("cpu,cpuacct/cpu.stat", "throttled_time 9\n");
        let expected = Throttling {
            millicores: 500,
            time: 9,
        };
        let in_container = Quotas::under(root.path(), "3:memory:/pod\n2:cpu,cpuacct:/docker/1f\n");
        assert_eq!(in_container.since(&Quotas::default()), Some(expected));
    }
}
