//! Which GPUs this process may use, and which variable narrows them down for a task.
//!
//! CUDA reads `CUDA_VISIBLE_DEVICES`. AMD has two layers. `ROCR_VISIBLE_DEVICES` chooses among the
//! host's GPUs, and then HIP's mask chooses among those, counting from 0. HIP takes that mask from
//! `HIP_VISIBLE_DEVICES`, or else from `CUDA_VISIBLE_DEVICES`.
//!
//! For example, `ROCR_VISIBLE_DEVICES=4,5 CUDA_VISIBLE_DEVICES=1` leaves the host's GPU 5.

use std::fs;

use super::HostFiles;

pub(crate) const CUDA_MASK: &str = "CUDA_VISIBLE_DEVICES";
pub(crate) const ROCR_MASK: &str = "ROCR_VISIBLE_DEVICES";
const HIP_MASK: &str = "HIP_VISIBLE_DEVICES";
/// Every variable that narrows down the GPUs. The last is the one that AMD's OpenCL reads.
pub(crate) const MASKS: [&str; 4] = [CUDA_MASK, ROCR_MASK, HIP_MASK, "GPU_DEVICE_ORDINAL"];
/// The variable that lists the GPUs which a process may use.
pub(crate) const GPU_LIST: &str = "SPADGER_RESOURCE_GPUS";

/// The GPUs that a process sees.
#[derive(Debug)]
pub(crate) struct Gpus {
    /// As `mask` names them when no other mask is set.
    pub(crate) devices: Vec<String>,
    /// The variable that tells a task which of them it has.
    pub(crate) mask: &'static str,
    /// Whether a mask limits this process to them. Otherwise the host may have more than were found.
    is_grant: bool,
}

impl Gpus {
    pub(crate) fn of_this_process() -> Self {
        HostFiles::this().gpus()
    }

    /// The devices that a worker has, if it declares these. `gpus=2` comes here as `0,1`, and means
    /// the first two that were granted.
    pub(super) fn within_grant(&self, declared: &[String]) -> Result<Vec<String>, String> {
        if !self.is_grant || declared.iter().all(|device| self.devices.contains(device)) {
            return Ok(declared.to_vec());
        }
        let is_count = declared.iter().enumerate().all(|(index, it)| *it == index.to_string());
        match self.devices.get(..declared.len()) {
            Some(first) if is_count => Ok(first.to_vec()),
            _ => Err(format!(
                "gpus=[{}] is declared, but {} grants only [{}]",
                declared.join(","),
                self.mask,
                self.devices.join(",")
            )),
        }
    }
}

impl HostFiles<'_> {
    pub(super) fn gpus(&self) -> Gpus {
        let nvidia_count = self.nvidia_count();
        let [cuda, rocr, hip] = [CUDA_MASK, ROCR_MASK, HIP_MASK].map(|name| self.listed_in(name));
        let (granted, mask) = match (rocr, hip.or(cuda.clone())) {
            (rocr, _) if nvidia_count > 0 && (cuda.is_some() || rocr.is_none()) => {
                (cuda, CUDA_MASK)
            }
            (Some(outer), None) => (Some(outer), ROCR_MASK),
            (Some(outer), Some(inner)) if inner != outer => {
                let chosen =
                    inner.iter().map_while(|place| outer.get(place.parse::<usize>().ok()?));
                (Some(chosen.cloned().collect()), ROCR_MASK)
            }
            // Slurm sets every mask to the same list, unless it has been told the GPUs' maker.
            (_, inner) if self.root.join("dev/kfd").exists() => (inner, ROCR_MASK),
            (_, inner) => (inner, CUDA_MASK),
        };
        // Slurm sets a mask if it has granted any. A container has the files of its own GPUs alone,
        // which CUDA numbers from 0.
        let found = if (self.variable)("SLURM_JOB_ID").is_some() { 0 } else { nvidia_count };
        let is_grant = granted.is_some();
        let devices = granted.unwrap_or_else(|| (0..found).map(|it| it.to_string()).collect());
        Gpus { devices, mask, is_grant }
    }

    /// The devices in a mask, if it is set. It ends at the first entry that is none, such as `-1`.
    fn listed_in(&self, mask: &str) -> Option<Vec<String>> {
        let is_device = |name: &&str| {
            name.parse::<u32>().is_ok() || name.starts_with("GPU-") || name.starts_with("MIG-")
        };
        let list = (self.variable)(mask)?;
        Some(list.split(',').map(str::trim).take_while(is_device).map(Into::into).collect())
    }

    fn nvidia_count(&self) -> usize {
        let is_gpu = |entry: &fs::DirEntry| {
            let name = entry.file_name();
            let number = name.to_str().and_then(|name| name.strip_prefix("nvidia"));
            number.is_some_and(|number| number.parse::<u32>().is_ok())
        };
        fs::read_dir(self.root.join("dev")).into_iter().flatten().flatten().filter(is_gpu).count()
    }
}
