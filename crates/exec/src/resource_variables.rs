//! Telling a process what it has been given of the worker's slots and resources.

use std::ffi::OsStr;
use std::sync::Arc;

use spadger_os::environment;
use spadger_wire::resource::GPUS;
use spadger_wire::{Resource, Supply};
use spadger_worker::Allocation;

use crate::linux::discovery::{CUDA_MASK, GPU_LIST, Gpus, ROCR_MASK};

/// What OpenMP and the numerical libraries take their number of threads from.
const THREAD_COUNTS: [&str; 7] = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
];

/// Names and values, for a process's environment.
pub(crate) type Variables = Arc<[(String, String)]>;

/// Makes the variables of one worker's processes.
#[derive(Debug)]
pub(crate) struct ResourceVariables {
    /// The variable that tells a process which GPUs it has.
    mask: &'static str,
    /// The worker's GPUs, unless they are all that it sees. Any others may be another worker's.
    own_gpus: Option<String>,
    /// The variables of a task that has one slot and nothing else.
    plain: Variables,
}

impl ResourceVariables {
    pub(crate) fn new(resources: &[Resource]) -> Self {
        let Gpus { devices: visible, mask, .. } = Gpus::of_this_process();
        let own_gpus = resources.iter().find_map(|resource| match &resource.supply {
            Supply::Devices(own) if resource.name == GPUS => {
                (own.is_empty() || *own != visible).then(|| own.join(","))
            }
            _ => None,
        });
        let unfinished = Self { mask, own_gpus, plain: Variables::default() };
        Self { plain: unfinished.make(1, &[]), ..unfinished }
    }

    /// The variables of a command.
    pub(crate) fn of_command(&self, slots: u32, given: &[Allocation]) -> Variables {
        if slots == 1 && given.is_empty() { self.plain.clone() } else { self.make(slots, given) }
    }

    /// The variables of a handler's process. It outlives the call, and serves only those with the same
    /// variables, so it is told of no amounts.
    pub(crate) fn of_handler(&self, slots: u32, mut given: Vec<Allocation>) -> Variables {
        given.retain(|allocation| allocation.name == GPUS || !allocation.devices.is_empty());
        self.of_command(slots, &given)
    }

    fn make(&self, slots: u32, given: &[Allocation]) -> Variables {
        let mut variables = Vec::new();
        let mut set = |name: &str, value: &str| variables.push((name.into(), value.into()));
        set("SPADGER_TASK_SLOTS", &slots.to_string());
        if slots > 1 {
            for name in
                THREAD_COUNTS.into_iter().filter(|name| environment::variable(name).is_none())
            {
                set(name, &slots.to_string());
            }
        }

        let mut gpus = self.own_gpus.clone();
        for Allocation { name, amount, devices, .. } in given {
            let names: Vec<_> = devices.iter().map(|(device, _)| device.as_str()).collect();
            if name == GPUS {
                gpus = Some(names.join(","));
            } else {
                let value = if names.is_empty() { amount.to_string() } else { names.join(",") };
                set(&format!("SPADGER_RESOURCE_{}", name.to_ascii_uppercase()), &value);
            }
        }
        match gpus.as_deref() {
            None => {}
            Some("") => [GPU_LIST, CUDA_MASK, ROCR_MASK].into_iter().for_each(|name| set(name, "")),
            Some(list) => {
                set(GPU_LIST, list);
                set(self.mask, list);
                // CUDA otherwise numbers the fastest first, and `nvidia-smi` does not.
                let order = environment::text("CUDA_DEVICE_ORDER").unwrap_or("PCI_BUS_ID".into());
                set("CUDA_DEVICE_ORDER", &order);
            }
        }
        variables.into()
    }
}

/// Adds `given` to a command's `own` variables. It overrides them, except for numbers of threads.
pub(crate) fn add_to<'a>(own: &mut Vec<(&'a OsStr, &'a OsStr)>, given: &'a Variables) {
    for (name, value) in given.iter() {
        let is_users = THREAD_COUNTS.contains(&name.as_str())
            && own.iter().any(|(other, _)| *other == name.as_str());
        if !is_users {
            own.push((name.as_ref(), value.as_ref()));
        }
    }
}
