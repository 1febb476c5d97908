//! Finding the memory and the GPUs that this process may use, within its container or Slurm job.

mod gpus;

use std::fs;
use std::path::Path;

use spadger_wire::resource::{GPUS, MEMORY};
use spadger_wire::{Amount, Resource, Supply};

pub(crate) use self::gpus::{CUDA_MASK, GPU_LIST, Gpus, MASKS, ROCR_MASK};

/// Where a host is looked at. Tests give it another.
struct HostFiles<'a> {
    root: &'a Path,
    variable: &'a dyn Fn(&str) -> Option<String>,
}

/// The `declared` resources, and this host's memory and GPUs unless those are among them. It refuses
/// GPUs that this process was not granted.
///
/// What is found is shared among `sharers` workers, of which this is number `index`, from 0.
pub fn with_discovered(
    declared: &[Resource],
    index: usize,
    sharers: usize,
) -> Result<Vec<Resource>, String> {
    let host = HostFiles::this();
    let gpus = host.gpus();
    let mut resources = declared.to_vec();
    for resource in resources.iter_mut().filter(|resource| resource.name == GPUS) {
        if let Supply::Devices(devices) = &mut resource.supply {
            *devices = gpus.within_grant(devices)?;
        }
    }

    let memory = Amount::whole(host.memory().unwrap_or(0) / sharers as u64);
    let found = [(MEMORY, Supply::Amount(memory)), (GPUS, Supply::Devices(gpus.devices))];
    for (name, supply) in found {
        let mut resource = Resource { name: name.into(), supply };
        if resource.total() > Amount::ZERO
            && declared.iter().all(|other| other.name != name)
            // What was not asked for must not keep a worker from starting.
            && Resource::check_all(std::slice::from_ref(&resource)).is_ok()
        {
            keep_share_of_gpus(&mut resource, index, sharers);
            resources.push(resource);
        }
    }
    Ok(resources)
}

/// If `resource` is a host's GPUs, leaves only those of worker `index` out of `sharers`.
pub fn keep_share_of_gpus(resource: &mut Resource, index: usize, sharers: usize) {
    if let Resource { name, supply: Supply::Devices(devices) } = resource
        && name == GPUS
    {
        *devices = devices.drain(..).skip(index).step_by(sharers).collect();
    }
}

/// The bytes of memory that this process may use, where the system tells.
pub fn usable_memory() -> Option<u64> {
    HostFiles::this().memory()
}

impl HostFiles<'_> {
    fn this() -> Self {
        Self { root: Path::new("/"), variable: &spadger_os::environment::text }
    }

    /// The least of the machine's bytes and every limit on them.
    fn memory(&self) -> Option<u64> {
        let machine = self.read("proc/meminfo").and_then(|text| bytes_in(&text, "MemTotal"));
        [machine, self.cgroup_limit(), self.slurm_limit()].into_iter().flatten().min()
    }

    /// A limit may be on this process's group or any above it, in either version of cgroups.
    fn cgroup_limit(&self) -> Option<u64> {
        let mut limits = Vec::new();
        for line in self.read("proc/self/cgroup")?.lines() {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            let (mount, file) = match controllers {
                "" => ("sys/fs/cgroup", "memory.max"),
                _ if controllers.split(',').any(|name| name == "memory") => {
                    ("sys/fs/cgroup/memory", "memory.limit_in_bytes")
                }
                _ => continue,
            };
            for group in Path::new(path).ancestors() {
                let text = self.read(Path::new(mount).join(group).join(file));
                limits.extend(text.and_then(|text| text.trim().parse::<u64>().ok()));
            }
        }
        limits.into_iter().min()
    }

    /// Slurm counts in MiB, and 0 stands for the whole node.
    fn slurm_limit(&self) -> Option<u64> {
        let number = |name| (self.variable)(name)?.parse::<u64>().ok();
        let by_cpu = || number("SLURM_MEM_PER_CPU")?.checked_mul(number("SLURM_CPUS_ON_NODE")?);
        let by_gpu = || number("SLURM_MEM_PER_GPU")?.checked_mul(self.gpus().devices.len() as u64);
        let mib = number("SLURM_MEM_PER_NODE").or_else(by_gpu).or_else(by_cpu);
        mib.filter(|&mib| mib > 0)?.checked_mul(1 << 20)
    }

    fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        fs::read_to_string(self.root.join(path)).ok()
    }
}

/// The bytes on the line `KEY: NUMBER kB`, as files of `/proc` have it.
pub(crate) fn bytes_in(text: &str, key: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    value.trim().strip_suffix(" kB")?.parse::<u64>().ok().map(|kib| kib << 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn look(files: &[(&str, &str)], variables: &[(&str, &str)]) -> (Option<u64>, String) {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [("proc/meminfo", "MemTotal:    8388608 kB\n")].iter().chain(files) {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        }
        let variable =
            |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into());
        let host = HostFiles { root: root.path(), variable: &variable };
        (host.memory(), host.gpus().devices.join(","))
    }

    #[test]
    fn memory_is_the_least_of_the_machines_and_every_limit() {
        assert_eq!(look(&[], &[]).0, Some(8 << 30));
        let nested = [
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/memory.max", "1000\n"),
        ];
        assert_eq!(look(&nested, &[]).0, Some(1000));
        let container = [
            ("proc/self/cgroup", "3:cpu,cpuacct:/docker/a\n2:memory:/docker/a\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "2000\n"),
        ];
        assert_eq!(look(&container, &[]).0, Some(2000));
        assert_eq!(look(&[], &[("SLURM_MEM_PER_NODE", "512")]).0, Some(512 << 20));
        assert_eq!(look(&[], &[("SLURM_MEM_PER_NODE", "0")]).0, Some(8 << 30));
        let by_cpu = [("SLURM_MEM_PER_CPU", "100"), ("SLURM_CPUS_ON_NODE", "3")];
        assert_eq!(look(&[], &by_cpu).0, Some(300 << 20));
        let by_gpu = [("SLURM_MEM_PER_GPU", "100"), ("CUDA_VISIBLE_DEVICES", "2,3")];
        assert_eq!(look(&[], &by_gpu).0, Some(200 << 20));
    }

    #[test]
    fn gpus_are_those_that_were_granted_or_else_those_that_are_there() {
        let files = [("dev/nvidia2", ""), ("dev/nvidia5", ""), ("dev/nvidiactl", "")];
        assert_eq!(look(&files, &[]).1, "0,1");
        assert_eq!(look(&files, &[("CUDA_VISIBLE_DEVICES", "3, GPU-a1")]).1, "3,GPU-a1");
        assert_eq!(look(&[], &[("ROCR_VISIBLE_DEVICES", "1")]).1, "1");
        let within = [("ROCR_VISIBLE_DEVICES", "4,5,6"), ("HIP_VISIBLE_DEVICES", "2,0")];
        assert_eq!(look(&[], &within).1, "6,4");
        let stray = [("ROCR_VISIBLE_DEVICES", "4,5"), ("CUDA_VISIBLE_DEVICES", "1")];
        assert_eq!((look(&[], &stray).1, look(&files, &stray).1), ("5".into(), "1".into()));
        for hidden in ["", "-1", "NoDevFiles"] {
            assert_eq!(look(&files, &[("CUDA_VISIBLE_DEVICES", hidden)]).1, "");
        }
        assert_eq!(look(&files, &[("SLURM_JOB_ID", "7")]).1, "");
    }
}
