//! Refusing the options of GNU parallel and xargs that `run` lacks, each with the nearest way.

use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::cli::failure::Failure;

/// Options, separated by spaces and with no hyphens inside their names, and what to do instead.
const NEAREST: [(&str, &str); 30] = [
    ("--sshdelay -M --controlmaster", "each host has one connection, for all of its tasks"),
    ("--filterhosts --filterhost", "a host that is down is always left out"),
    ("--onall --nonall", "give --require name={}, and the workers' names as values"),
    ("--hostgroups --hostgroup --hgrp --hostgrp", "label the workers, and give --require KEY={}"),
    ("--rsyncopts", "files travel over the fleet's own links, and rsync is not used"),
    (
        "--sql --sqlmaster --sqlworker --sqlandworker",
        "give --connect to share the work, and --json or --results FILE.csv to keep the results",
    ),
    (
        "--semaphore --semaphorename --id --semaphoretimeout --st --fg --bg --wait",
        "pipe the commands into one `spadger run -j N`, or use `spadger submit` and `spadger wait`",
    ),
    (
        "--rpl --parens --plus",
        "use the shell's own expansions, as in 'x={}; echo \"${x%.tar.gz}\"'",
    ),
    ("--filter", "filter the input with awk or grep, or test in the command"),
    ("--template --tmpl", "write the file in the command, with sed or envsubst"),
    ("--skipfirstline", "give --header :, or pipe the input through `tail -n +2`"),
    ("--processslotvar", "set the variable in the command, as in 'SLOT=$(({%} - 1)) program'"),
    ("-x --exit", "-n takes fewer values where they do not fit: give a larger -s"),
    ("-p --interactive", "look at --dry-run first"),
    (
        "-o --opentty --tty --tmux --tmuxpane",
        "commands have no terminal: give --line-buffer to watch them",
    ),
    ("--latestline --ll", "give --line-buffer --tag"),
    (
        "--color --colour --ctag --ctagstring --colorfailed --colourfailed --cf",
        "give --tag or --tagstring",
    ),
    (
        "--roundrobin --round --blocktimeout --bt",
        "give --pipepart --block -1 for one command in each slot, or --pipe -N for prompt blocks",
    ),
    ("--cat --fifo", "give --pipe, and /dev/stdin as the file's name"),
    ("--tee --shard --bin --groupby", "split the input into files first, and give those as values"),
    ("--regexp --regex", "give --recstart and --recend plain text"),
    ("--removerecsep --rrs", "remove the separators in the command, with sed or tr"),
    (
        "--compress --compressprogram --decompressprogram",
        "give --tmpdir a larger disk, or compress in the command",
    ),
    ("--load --limit", "give a lower -j, --delay or --nice"),
    ("--memfree --memsuspend --noswap", "say what each task takes, as in --need mem=4GiB"),
    ("--termseq", "a command gets SIGTERM, and SIGKILL 200 ms later"),
    (
        "--totaljobs --total",
        "progress has an ETA once the input's size is known, as it is for a file",
    ),
    (
        "-J --profile --recordenv --shebang --hashbang --embed",
        "put the options in a script or an alias",
    ),
    (
        "--showlimits --maxlinelengthallowed --numberofcpus --numberofcores --numberofthreads --numberofsockets",
        "ask `getconf ARG_MAX`, `nproc` or `spadger status`",
    ),
    ("-V --version --minversion", "ask `spadger --version`"),
];

/// Says what is wrong with a command line of `run`.
pub(in crate::cli) fn explain(error: clap::Error) -> Failure {
    let (ErrorKind::UnknownArgument, Some(ContextValue::String(given))) =
        (error.kind(), error.get(ContextKind::InvalidArg))
    else {
        return error.into();
    };
    let option = given.split('=').next().unwrap_or(given);
    let name = match option.strip_prefix("--") {
        Some(long) => format!("--{}", long.replace('-', "")),
        None => option.into(),
    };
    let known = NEAREST.iter().find(|(options, _)| options.split(' ').any(|known| known == name));
    let nearest = match (known, error.get(ContextKind::SuggestedArg)) {
        (Some((_, nearest)), _) => (*nearest).into(),
        (None, Some(ContextValue::String(similar))) if is_near(option, similar) => {
            format!("did you mean {similar}?")
        }
        _ => "`spadger run --help` lists the options".into(),
    };
    Failure::usage(format!("{option} is not supported: {nearest}"))
}

/// Whether `given` looks like a slip for `similar`, or its start. Clap alone suggests too freely.
fn is_near(given: &str, similar: &str) -> bool {
    let missing = |from: &str, within: &str| from.chars().filter(|&c| !within.contains(c)).count();
    similar.starts_with(given)
        || (given.len().abs_diff(similar.len()) <= 1
            && missing(given, similar) <= 1
            && missing(similar, given) <= 1)
}
