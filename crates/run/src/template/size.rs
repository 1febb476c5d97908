//! How large a command is, for filling one with as many values as fit.

use std::ops::Add;
use std::slice;
use std::sync::Arc;

use rustix::process::{Resource, getrlimit};
use spadger_wire::limits;

use super::part::CommandPart;
use super::replacement::Hole;
use super::{Launch, ShellScript, Template, render};
use crate::Item;

/// What Linux allows in one argument with 4 KiB pages, which a script is. It is also the least
/// that it allows in all.
const ARGUMENT_BYTES: usize = 128 << 10;
/// What an argument takes beyond its bytes: a NUL and a pointer.
const ARGUMENT_OVERHEAD: usize = 1 + size_of::<usize>();
/// Left for the program's path, and for the variables that a worker adds.
const HEADROOM: usize = 8 << 10;

/// A command's size, or a limit on that.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CommandSize {
    /// The length of its line as it is displayed, which is what `-s` limits.
    pub(crate) shown: usize,
    /// What it takes of the system's room for arguments.
    pub(crate) system: usize,
}

/// Measures a template's commands.
pub(crate) struct SizeMeter {
    template: Arc<Template>,
    /// What one more value adds to the line, and how many arguments that is.
    growth: Vec<CommandPart>,
    arguments_per_value: usize,
    scratch: Vec<u8>,
}

impl SizeMeter {
    pub(crate) fn new(template: Arc<Template>) -> Self {
        let grows = |part: &&CommandPart| {
            matches!(part, CommandPart::Repeated(_) | CommandPart::Hole(Hole::Each(_), _))
        };
        let growing = template.parts.iter().filter(grows);
        let growth: Vec<_> =
            growing.flat_map(|part| [CommandPart::Text(vec![b' ']), part.clone()]).collect();
        Self { template, arguments_per_value: growth.len() / 2, growth, scratch: Vec::new() }
    }

    /// The most that the system takes, when commands get `added_bytes` of variables from `--env`.
    ///
    /// A fleet's workers are taken to have the usual limits, which are above a payload's.
    pub(crate) fn system_limit(&self, remote: bool, added_bytes: usize) -> usize {
        let room = if remote { limits::PAYLOAD } else { own_room().min(limits::PAYLOAD) };
        let room = room.saturating_sub(added_bytes + HEADROOM);
        if self.template.uses_shell { room.min(ARGUMENT_BYTES - 1) } else { room }
    }

    pub(crate) fn measure(&self, item: &Item) -> CommandSize {
        let system = match self.template.launch(item) {
            Launch::Shell(script) => script.len(),
            Launch::Direct(words) => words.iter().map(|word| word.len() + ARGUMENT_OVERHEAD).sum(),
        };
        CommandSize { shown: self.template.display(item).len(), system }
    }

    /// Whether [`SizeMeter::growth`] can be too low, since a value also fills the likes of `{2}`, or
    /// is quoted as a whole word.
    pub(crate) fn may_underestimate(&self) -> bool {
        self.template.style.literal
            || self.template.holes().any(|hole| matches!(hole, Hole::At(..)))
    }

    /// What `value` would add to the command of `item`, which has some already.
    pub(crate) fn growth(&mut self, item: &Item, value: &Vec<u8>) -> CommandSize {
        let value = slice::from_ref(value);
        let text = &mut self.scratch;
        text.clear();
        let mut is_all_inline = true;
        let mut write = |value: &[u8], place: super::ShellPlace, text: &mut Vec<u8>| {
            is_all_inline &= place.takes_inline(value);
            place.write(value, text);
        };
        render(&self.growth, item, value, &mut write, text);
        let shown = text.len();
        if !self.template.uses_shell {
            return CommandSize {
                shown,
                system: shown + self.arguments_per_value * ARGUMENT_OVERHEAD,
            };
        } else if is_all_inline {
            return CommandSize { shown, system: shown };
        }

        // No script that fits has a variable with a longer name than these.
        let mut script = ShellScript { variables: ARGUMENT_BYTES / 8, ..ShellScript::default() };
        text.clear();
        render(
            &self.growth,
            item,
            value,
            &mut |value, place, text| script.write(value, place, text),
            text,
        );
        CommandSize { shown, system: script.assignments.len() + text.len() }
    }
}

impl CommandSize {
    pub(crate) fn is_within(self, limit: Self) -> bool {
        self.shown <= limit.shown && self.system <= limit.system
    }
}

impl Add for CommandSize {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self { shown: self.shown + more.shown, system: self.system + more.system }
    }
}

/// `getconf ARG_MAX`, which is a quarter of the stack's limit, less this process's environment.
fn own_room() -> usize {
    let stack = getrlimit(Resource::Stack).current.map_or(usize::MAX, |bytes| bytes as usize);
    let variables =
        std::env::vars_os().map(|(name, value)| name.len() + 1 + value.len() + ARGUMENT_OVERHEAD);
    (stack / 4).max(ARGUMENT_BYTES).saturating_sub(variables.sum())
}
