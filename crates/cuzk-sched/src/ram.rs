//! How much host memory this process may use.

use std::fs::read_to_string;
use std::path::Path;

use crate::error::{Error, Result};

/// The RAM budget in bytes: `limit`, or nine tenths of what the machine and every enclosing cgroup
/// allow, whichever is lower. The last tenth is for memory that the engine does not count.
///
/// Without a `limit` it fails where the machine's memory cannot be read, as outside Linux.
pub fn ram_budget(limit: Option<u64>) -> Result<u64> {
    budget_under(Path::new("/"), limit)
}

fn budget_under(root: &Path, limit: Option<u64>) -> Result<u64> {
    let allowed = machine(root).into_iter().chain(cgroups(root)).min();
    allowed.map(|bytes| bytes / 10 * 9).into_iter().chain(limit).min().ok_or_else(|| Error::Start {
        reason: "the size of RAM is not in /proc/meminfo; set a RAM limit".into(),
    })
}

fn machine(root: &Path) -> Option<u64> {
    let text = read_to_string(root.join("proc/meminfo")).ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    line.split_whitespace().next()?.parse::<u64>().ok()?.checked_mul(1024)
}

/// The lowest limit from this process's cgroup up to the root. In a container the deeper folders
/// may be missing, and the root is the container's own cgroup. No limit reads as `max` in
/// version 2, and as a huge number in version 1.
fn cgroups(root: &Path) -> Option<u64> {
    let mut limits = Vec::new();
    for line in read_to_string(root.join("proc/self/cgroup")).ok()?.lines() {
        let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let (mount, files): (_, &[_]) = match controllers {
            "" => ("sys/fs/cgroup", &["memory.max", "memory.high"]),
            list if list.split(',').any(|name| name == "memory") => {
                ("sys/fs/cgroup/memory", &["memory.limit_in_bytes"])
            }
            _ => continue,
        };
        for group in Path::new(path.trim_start_matches('/')).ancestors() {
            let folder = root.join(mount).join(group);
            let texts = files.iter().filter_map(|file| read_to_string(folder.join(file)).ok());
            limits.extend(texts.filter_map(|text| text.trim().parse::<u64>().ok()));
        }
    }
    limits.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MACHINE: (&str, &str) = ("proc/meminfo", "MemFree: 1 kB\nMemTotal:    1000 kB\n");

    fn budget(files: &[(&str, &str)], limit: Option<u64>) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        budget_under(root.path(), limit).ok()
    }

    #[test]
    fn the_lower_of_machine_and_limit_wins() {
        assert_eq!(budget(&[MACHINE], None), Some(921_600));
        assert_eq!(budget(&[MACHINE], Some(5)), Some(5));
        assert_eq!(budget(&[MACHINE], Some(u64::MAX)), Some(921_600));
        assert_eq!(budget(&[], Some(5)), Some(5));
        assert_eq!(budget(&[], None), None);
    }

    #[test]
    fn an_outer_v2_cgroup_binds() {
        let mut files = vec![
            MACHINE,
            ("proc/self/cgroup", "0::/a/b:c\n"),
            ("sys/fs/cgroup/a/b:c/memory.max", "max\n"),
            ("sys/fs/cgroup/other/memory.max", "10\n"),
        ];
        assert_eq!(budget(&files, None), Some(921_600));
        files.push(("sys/fs/cgroup/a/memory.max", "1000\n"));
        assert_eq!(budget(&files, None), Some(900));
        files.push(("sys/fs/cgroup/a/b:c/memory.high", "100\n"));
        assert_eq!(budget(&files, None), Some(90));
    }

    #[test]
    fn a_v1_cgroup_binds_inside_a_container_too() {
        let mut files = vec![
            MACHINE,
            ("proc/self/cgroup", "5:cpu,cpuacct:/x\n4:memory:/docker/1\n0::/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"),
        ];
        assert_eq!(budget(&files, None), Some(921_600));
        files[2].1 = "2000\n";
        assert_eq!(budget(&files, None), Some(1800));
        files.push(("sys/fs/cgroup/memory/docker/1/memory.limit_in_bytes", "1000\n"));
        assert_eq!(budget(&files, None), Some(900));
    }
}
