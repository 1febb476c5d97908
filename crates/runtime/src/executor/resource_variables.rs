//! Telling a process what it has been given of the worker's resources.

use spadger_protocol::resource::GPUS;
use spadger_worker::Allocation;

/// Names and values, for a process's environment.
pub(super) type Variables = Vec<(String, String)>;

/// The variables of a command.
pub(super) fn variables<'a>(given: impl IntoIterator<Item = &'a Allocation>) -> Variables {
    let mut variables = Vec::new();
    for Allocation { name, amount, devices } in given {
        let names: Vec<_> = devices.iter().map(|(device, _)| device.as_str()).collect();
        let value = if names.is_empty() { amount.to_string() } else { names.join(",") };
        if name == GPUS && !names.is_empty() {
            for variable in ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"] {
                variables.push((variable.into(), value.clone()));
            }
            // CUDA otherwise numbers the fastest first, and `nvidia-smi` does not.
            let order = std::env::var("CUDA_DEVICE_ORDER").unwrap_or("PCI_BUS_ID".into());
            variables.push(("CUDA_DEVICE_ORDER".into(), order));
        }
        variables.push((format!("SPADGER_RESOURCE_{}", name.to_ascii_uppercase()), value));
    }
    variables
}

/// The variables of a handler's process. It outlives the call, and serves only those with the same
/// variables, so it is told of devices alone.
pub(super) fn device_variables(given: &[Allocation]) -> Variables {
    variables(given.iter().filter(|allocation| !allocation.devices.is_empty()))
}
