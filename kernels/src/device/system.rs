//! How much of the system's memory this process may use, given its container's limits.
//!
//! A process is bound by its own control group and by every group above it, under version 1 or 2.

use std::fs;
use std::path::{Path, PathBuf};

/// The file names and keys of one version of control groups (cgroups).
struct Version {
    /// Its controller in `/proc/self/cgroup`.
    controller: &'static str,
    mount: &'static str,
    /// The files that hold a limit, of which the least applies.
    limits: &'static [&'static str],
    usage: &'static str,
    /// The keys in `memory.stat` that count the page cache.
    page_cache: [&'static str; 2],
}

const VERSIONS: [Version; 2] = [
    Version {
        controller: "memory",
        mount: "sys/fs/cgroup/memory",
        limits: &["memory.limit_in_bytes"],
        usage: "memory.usage_in_bytes",
        page_cache: ["total_active_file", "total_inactive_file"],
    },
    Version {
        controller: "",
        mount: "sys/fs/cgroup",
        limits: &["memory.max", "memory.high"],
        usage: "memory.current",
        page_cache: ["active_file", "inactive_file"],
    },
];

/// A control group with a limit.
struct Group {
    version: &'static Version,
    folder: PathBuf,
    limit: usize,
}

/// The system's memory, under the limits that applied when it was found.
pub(super) struct SystemMemory {
    meminfo: PathBuf,
    total: usize,
    groups: Vec<Group>,
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// Returns the number that follows `key` at the start of a line.
fn number_after(key: &str, table: &str) -> Option<usize> {
    table.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == key).then(|| words.next()?.parse().ok())?
    })
}

impl SystemMemory {
    /// Returns the [total](Self::total), which is looked up once for the process.
    pub fn total_once() -> usize {
        static TOTAL: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
        *TOTAL.get_or_init(|| Self::find().total())
    }

    pub fn find() -> Self {
        // SAFETY: `sysconf` only reads a setting.
        let physical =
            unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) * libc::sysconf(libc::_SC_PAGESIZE) };
        Self::under(Path::new("/"), physical as usize)
    }

    fn under(root: &Path, physical: usize) -> Self {
        let memberships = read(root.join("proc/self/cgroup"));
        let mut groups = Vec::new();
        for version in &VERSIONS {
            let path = memberships.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
                controllers.split(',').any(|name| name == version.controller).then_some(path)
            });
            // A container may have its own group mounted at the root, and the full path then does
            // not exist. The last ancestor is that root.
            let paths = path.into_iter().flat_map(|path| Path::new(path).ancestors());
            groups.extend(
                paths.filter_map(|path| Group::at(version, root.join(version.mount).join(path))),
            );
        }
        groups.retain(|group| group.limit < physical);
        let total = groups.iter().map(|group| group.limit).fold(physical, usize::min);
        Self { meminfo: root.join("proc/meminfo"), total, groups }
    }

    /// Returns the most memory that the process could ever have.
    pub fn total(&self) -> usize {
        self.total
    }

    /// Returns the memory that the process could take now, including the reclaimable page cache.
    pub fn available(&self) -> usize {
        let system = number_after("MemAvailable:", &read(&self.meminfo)).map(|kib| kib << 10);
        self.groups.iter().map(Group::available).chain(system).fold(self.total, usize::min)
    }
}

impl Group {
    fn at(version: &'static Version, folder: PathBuf) -> Option<Self> {
        let own = version.limits.iter().flat_map(|name| read(folder.join(name)).trim().parse());
        // Version 1 also gives the limits of ancestors that a container cannot see.
        let inherited =
            number_after("hierarchical_memory_limit", &read(folder.join("memory.stat")));
        Some(Self { version, limit: own.chain(inherited).min()?, folder })
    }

    fn available(&self) -> usize {
        let usage: usize = read(self.folder.join(self.version.usage)).trim().parse().unwrap_or(0);
        let counts = read(self.folder.join("memory.stat"));
        let cache = self.version.page_cache.iter().filter_map(|key| number_after(key, &counts));
        self.limit.saturating_sub(usage.saturating_sub(cache.sum()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The total and the available bytes of a machine with 1,024,000 bytes and these files.
    fn memory_with(membership: &str, files: &[(&str, &str)]) -> [usize; 2] {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        write("proc/meminfo", "MemTotal: 1000 kB\nMemFree: 10 kB\nMemAvailable:    800 kB");
        write("proc/self/cgroup", membership);
        files.iter().for_each(|(path, text)| write(&format!("sys/fs/cgroup/{path}"), text));
        let memory = SystemMemory::under(root.path(), 1000 << 10);
        [memory.total(), memory.available()]
    }

    #[test]
    fn with_no_limit_the_page_cache_is_available() {
        assert_eq!(memory_with("0::/a", &[("a/memory.max", "max")]), [1000 << 10, 800 << 10]);
        let unlimited = [("memory/memory.limit_in_bytes", "9223372036854771712")];
        assert_eq!(memory_with("4:memory:/", &unlimited), [1000 << 10, 800 << 10]);
    }

    #[test]
    fn an_ancestor_limits_a_version_2_group() {
        let files = [
            ("pod/job/memory.max", "max"),
            ("pod/job/memory.high", "7000"),
            ("pod/memory.max", "5000"),
            ("pod/memory.current", "4500"),
            ("pod/memory.stat", "anon 1500\ninactive_file 2000\nactive_file 1000"),
            ("other/memory.max", "10"),
        ];
        assert_eq!(memory_with("0::/pod/job", &files), [5000, 3500]);
    }

    #[test]
    fn a_version_1_container_sees_its_own_group_at_the_top() {
        let files = [
            ("memory/memory.limit_in_bytes", "6000"),
            ("memory/memory.usage_in_bytes", "3000"),
            ("memory/memory.stat", "hierarchical_memory_limit 4000\ntotal_inactive_file 500"),
        ];
        let membership = "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n0::/";
        assert_eq!(memory_with(membership, &files), [4000, 1500]);
    }
}
