//! The flags that say how tasks share a fleet, which `run`, `bench` and `sim` all take.

use spadger_core::Span;
use spadger_wire::{Gang, Label, Needs, Priority, Resource, limits};

use super::failure::{Failure, Fallible};
use super::values;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Sharing")]
pub(super) struct SharingArgs {
    /// Higher runs first, from -128 to 127 [default: 0]
    #[arg(long, value_name = "P", allow_hyphen_values = true, value_parser = values::priority)]
    pub(super) priority: Option<Priority>,
    /// Let a task be stopped for one of a higher priority. It starts over, and spends no retry
    #[arg(long)]
    pub(super) preemptible: bool,
    /// Run only on workers with this label, such as gpu=yes or name=worker-1. Repeat it for all of several
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::label)]
    pub(super) require: Vec<Label>,
    /// Run on no worker with this label, such as name=worker-3. Repeat it for none of several
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::label)]
    pub(super) exclude: Vec<Label>,
    /// Try workers with this label first. Repeat it for any of several
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::label)]
    pub(super) prefer: Vec<Label>,
    /// How long a task waits for a preferred worker before it takes any [default: 10ms]
    #[arg(long, value_name = "T", requires = "prefer")]
    pub(super) prefer_wait: Option<Span>,
    /// The slots of one worker that each task takes [default: 1]
    #[arg(long, value_name = "N", value_parser = values::slots)]
    pub(super) slots_per_task: Option<u32>,
    /// Each task is N members that start together. They are told SPADGER_RANK, SPADGER_GANG_SIZE and SPADGER_GANG_HOSTS
    #[arg(long, value_name = "N", allow_hyphen_values = true, value_parser = values::count::<{ limits::GANG }>)]
    gang: Option<u32>,
    /// The same, with each member on a worker of its own
    #[arg(long, value_name = "N", conflicts_with = "gang", allow_hyphen_values = true, value_parser = values::count::<{ limits::GANG }>)]
    nodes: Option<u32>,
    /// What each task takes of a worker's resource, such as mem=4GiB or gpus=0.25. Repeatable
    #[arg(long, value_name = "NAME=AMOUNT")]
    pub(super) need: Vec<String>,
    /// What each worker that this starts has, such as mem=64GiB, licences=4 or 'gpus=[0,1]'. Repeat it, or separate several with semicolons
    #[arg(long, value_name = "NAME=AMOUNT", value_delimiter = ';')]
    pub(super) resource: Vec<Resource>,
}

impl SharingArgs {
    /// For a command that has no replacement strings.
    pub(super) fn needs_with_resources(&self) -> Fallible<Needs> {
        let parse = |text: &String| {
            text.parse().map_err(|cause| Failure::usage(format!("--need {text}: {cause}")))
        };
        Ok(Needs {
            resources: self.need.iter().map(parse).collect::<Result<_, _>>()?,
            ..self.needs()
        })
    }

    /// All but `--need`.
    pub(super) fn needs(&self) -> Needs {
        Needs {
            labels: self.require.clone(),
            excluded: self.exclude.clone(),
            slots: self.slots_per_task.unwrap_or(1),
            preferred: self.prefer.clone(),
            prefer_wait: self.prefer_wait.unwrap_or(Needs::PREFER_WAIT),
            gang: self.gang.or(self.nodes).map(|size| Gang::new(size, self.nodes.is_some())),
            ..Needs::default()
        }
    }
}
