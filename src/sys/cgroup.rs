//! The processor time and the memory that a container allows.
//!
//! `available_parallelism` rounds a quota down, and mixes it with the affinity of whichever thread asks.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

/// The threads that it takes to use up the tightest quota of the process's control groups, if there is one.
pub fn threads() -> Option<usize> {
    of_this_process("cpu", threads_of)
}

/// The bytes that the process can still take before one of its control groups is full, if any has a limit.
#[cfg(unix)]
pub fn spare_memory() -> Option<usize> {
    of_this_process("memory", spare_memory_of)
}

fn of_this_process(controller: &str, limit_of: fn(&Path) -> Option<usize>) -> Option<usize> {
    let (groups, mounts) = (read_to_string("/proc/self/cgroup").ok()?, read_to_string("/proc/self/mountinfo").ok()?);
    tightest(&groups, &mounts, controller, limit_of)
}

fn tightest(groups: &str, mounts: &str, controller: &str, limit_of: fn(&Path) -> Option<usize>) -> Option<usize> {
    let of_mount = |line: &str| {
        let (mount_point, group) = own_group(groups, line, controller)?;
        group.ancestors().take_while(|parent| parent.starts_with(mount_point)).filter_map(limit_of).min()
    };
    mounts.lines().filter_map(of_mount).min()
}

/// If a line of `mountinfo` describes control groups with this controller: its mount point, and our group's folder.
fn own_group<'a>(groups: &str, line: &'a str, controller: &str) -> Option<(&'a str, PathBuf)> {
    let (place, system) = line.split_once(" - ")?;
    let mut place = place.split(' ').skip(3);
    let (root, mount_point) = (place.next()?, place.next()?);
    // Version 2 has one hierarchy, whose list of controllers is empty.
    let controller = match system.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => "",
        ["cgroup", _, options] if options.split(',').any(|option| option == controller) => controller,
        _ => return None,
    };
    let group = groups.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|name| name == controller).then_some(group)
    })?;
    Some((mount_point, Path::new(mount_point).join(Path::new(group).strip_prefix(root).ok()?)))
}

fn threads_of(group: &Path) -> Option<usize> {
    let read = |name| read_to_string(group.join(name)).ok();
    let text = read("cpu.max").or_else(|| Some(read("cpu.cfs_quota_us")? + " " + &read("cpu.cfs_period_us")?))?;
    // No quota is written as "max" or -1, neither of which parses.
    let mut numbers = text.split_whitespace().map(|number| number.parse::<usize>().ok().filter(|&number| number > 0));
    Some(numbers.next()??.div_ceil(numbers.next()??))
}

/// Cached files do not count as used, since the system drops them when it must. Its other lists of pages do: the
/// anonymous ones, which include shared memory such as files in `/dev/shm`, and the locked ones.
#[cfg(any(unix, test))]
fn spare_memory_of(group: &Path) -> Option<usize> {
    let read = |name| read_to_string(group.join(name)).ok();
    // Above `memory.high` a process is not killed, but all but stopped. No limit is written as "max".
    let limits = ["memory.max", "memory.high", "memory.limit_in_bytes"].into_iter();
    let limit: usize = limits.filter_map(|name| read(name)?.trim().parse().ok()).min()?;
    let usage = read("memory.stat")?;
    let bytes = |key: &str| usage.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok());
    // In version 1, only the totals include the groups below.
    let on_list = |list| bytes(&format!("total_{list}")).or_else(|| bytes(list)).unwrap_or(0usize);
    Some(limit.saturating_sub(["active_anon", "inactive_anon", "unevictable"].map(on_list).iter().sum()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_quota_of_a_group_and_its_parents_is_rounded_up() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text| std::fs::write(folder.path().join(name), text).unwrap();
        std::fs::create_dir_all(folder.path().join("pod/job")).unwrap();
        let mount = |root, system| format!("30 20 0:26 {root} {} rw shared:4 - {system}\n", folder.path().display());

        let version_2 = || tightest("0::/pod/job\n", &mount("/", "cgroup2 cgroup2 rw"), "cpu", threads_of);
        write("pod/job/cpu.max", "max 100000\n");
        assert_eq!(version_2(), None);
        write("pod/cpu.max", "190000 100000\n");
        assert_eq!(version_2(), Some(2));
        write("pod/job/cpu.max", "50000 100000\n");
        assert_eq!(version_2(), Some(1));

        let groups = "3:cpuset:/other\n2:cpu,cpuacct:/docker/1\n";
        let version_1 = || tightest(groups, &mount("/docker/1", "cgroup cgroup rw,cpu,cpuacct"), "cpu", threads_of);
        write("cpu.cfs_period_us", "100000\n");
        write("cpu.cfs_quota_us", "-1\n");
        assert_eq!(version_1(), None);
        write("cpu.cfs_quota_us", "300000\n");
        assert_eq!(version_1(), Some(3));
    }

    #[test]
    fn spare_memory_leaves_out_cached_files_but_not_shared_or_locked_memory() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text| std::fs::write(folder.path().join(name), text).unwrap();
        write("memory.limit_in_bytes", "9000\n");
        write("memory.stat", "active_anon 10\ntotal_cache 5000\ntotal_active_anon 2000\ntotal_unevictable 500\n");
        assert_eq!(spare_memory_of(folder.path()), Some(6500));
        std::fs::remove_file(folder.path().join("memory.limit_in_bytes")).unwrap();

        // Half of `anon` is locked, and so is 10 of `file`.
        write("memory.stat", "anon 100\nfile 600\nshmem 200\ninactive_anon 220\nactive_anon 30\nunevictable 60\n");
        for (max, high, spare) in [
            ("1000\n", "max\n", Some(690)),
            ("1000\n", "800\n", Some(490)),
            ("max\n", "300\n", Some(0)),
            ("max\n", "max\n", None),
        ] {
            write("memory.max", max);
            write("memory.high", high);
            assert_eq!(spare_memory_of(folder.path()), spare);
        }
    }
}
