//! `spadger keygen`: writing a key, or describing one.

use std::env;
use std::path::PathBuf;

use spadger_core::Span;
use spadger_net::Key;
use spadger_wire::{Need, Priority, Quota, Tenant};

use super::failure::{Failure, Fallible, SUCCESS};
use super::network_flags::{NetworkArgs, refusal};
use super::values;

#[derive(Debug, clap::Args)]
pub(super) struct KeygenArgs {
    /// The file to write. It must not exist
    file: PathBuf,
    /// Write nothing, and describe the key that is in the file: its id, tenant and expiry
    #[arg(long, conflicts_with = "holder")]
    show: bool,
    /// Write a key that can only submit, as this tenant
    #[arg(long, value_name = "NAME", group = "holder")]
    tenant: Option<String>,
    /// Write a key that can only join as a worker
    #[arg(long, group = "holder", conflicts_with_all = ["weight", "max_priority", "max_slots", "max_resource"])]
    worker: bool,
    /// The tenant's share of slot time, beside other tenants' weights [default: 1]
    #[arg(long, value_name = "W", requires = "tenant", value_parser = values::count::<{ Tenant::MAX_WEIGHT as usize }>)]
    weight: Option<u32>,
    /// The highest priority that the tenant may ask for [default: 0]
    #[arg(long, value_name = "P", requires = "tenant", allow_hyphen_values = true, value_parser = values::priority)]
    max_priority: Option<Priority>,
    /// The most slots that the tenant's tasks hold at once, over the whole fleet. Preemptible tasks may go beyond it
    #[arg(long, value_name = "N", requires = "tenant", allow_hyphen_values = true, value_parser = values::count::<{ Quota::MOST_SLOTS }>)]
    max_slots: Option<u32>,
    /// The same for a resource, such as gpus=4 or mem=256GiB. Repeatable
    #[arg(long, value_name = "NAME=AMOUNT", requires = "tenant")]
    max_resource: Vec<Need>,
    /// How long the tenant's or the workers' key is good for, such as 12h or 90d [default: for ever]
    #[arg(long, value_name = "T", requires = "holder", value_parser = values::positive_span)]
    expires_after: Option<Span>,
    /// The fleet key that signs the tenant's or the workers' [default: ~/.config/spadger/fleet.key]
    #[arg(long, value_name = "FLEET", requires = "holder")]
    key: Option<PathBuf>,
}

pub(super) fn run(args: &KeygenArgs) -> Fallible {
    if args.show {
        let key = Key::load(&args.file).map_err(|cause| refusal("read", &args.file, &cause))?;
        super::print(&format!("{key}\n"))?;
        return Ok(SUCCESS);
    }
    let fleet_key = || {
        let path = args.key.clone().or_else(|| env::var_os("SPADGER_KEY").map(PathBuf::from));
        NetworkArgs { key: path, no_offload: false }.fleet_key()
    };
    let lifetime = args.expires_after.map(Into::into);
    let key = match &args.tenant {
        Some(tenant) => {
            let (weight, priority) = (args.weight.unwrap_or(1), args.max_priority.unwrap_or(0));
            let quota = Quota::new(args.max_slots, &args.max_resource).map_err(Failure::usage)?;
            let tenant =
                Tenant { quota: quota.map(Into::into), ..Tenant::named(tenant, weight, priority) };
            fleet_key()?.issue(&tenant, lifetime).map_err(Failure::usage)?
        }
        None if args.worker => fleet_key()?.issue_for_workers(lifetime).map_err(Failure::usage)?,
        None => Key::generate().map_err(Failure::other)?,
    };
    key.save(&args.file).map_err(|cause| refusal("write", &args.file, &cause))?;
    super::note(&format!("wrote {key} to {}", args.file.display()));
    Ok(SUCCESS)
}
