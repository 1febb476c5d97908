//! Stored jobs, beside `run` and HyperQueue. Every commit is synced, as it always is.

use std::fs;
use std::time::Instant;

use spadger_report::Table;
use spadger_report::figures::rate;

use crate::data::FRAMED;
use crate::real::{alternate, compare, seconds, time};
use crate::support::{Daemons, Home, Process, Signal, memory_of};
use crate::{Samples, printed_figure};

const COMMANDS: u32 = 5000;
const CALLS: u32 = 1_000_000;
const CHAIN: u32 = 200;
const HANDLER: &str = "--framed-handler echo='python3 framed.py'";
const STORE: &str = "k/store/jobs.sqlite";

/// A scheduler, a worker of two slots and a keeper. Scripts reach them after `connect`.
struct KeptFleet {
    daemons: Daemons,
    keeper: Process,
    connect: String,
}

impl KeptFleet {
    fn start() -> Self {
        let daemons = Daemons::with_flags(1, 1, "", "--slots 2 --allow-commands");
        fs::write(daemons.home.path("framed.py"), FRAMED).unwrap();
        let connect = format!("export SPADGER_CONNECT={};", daemons.addresses());
        Self { keeper: daemons.keeper("k", ""), daemons, connect }
    }

    fn time(&self, script: &str) -> f64 {
        time(&self.daemons.home, &format!("{} set -e; {script}", self.connect))
    }
}

fn hyperqueue(home: &Home, arguments: &str) -> f64 {
    fs::write(home.path("peer.py"), include_str!("hyperqueue_peer.py")).unwrap();
    let run =
        format!("ip link set lo up; hostname localhost; python3 peer.py {arguments} >&2; cat rate");
    printed_figure(home, &format!("unshare --map-root-user --net --uts sh -ec '{run}'"))
}

fn new_table() -> Table {
    let mut table = Table::new(1);
    table.row(["", "median (least to most)", "the first over it"]);
    table
}

/// From the start of `submit` to the end of `wait`, on this machine's own keeper and on a fleet.
pub(crate) fn rates() {
    let (fleet, mut table) = (KeptFleet::start(), new_table());
    let home = &fleet.daemons.home;
    for (place, connect) in [("locally", ""), ("on a fleet", &fleet.connect)] {
        let stored = |count: u32, work: &str| {
            let script = format!("{connect} spadger wait $(seq {count} | spadger submit {work})");
            f64::from(count) / time(home, &script)
        };
        let run = |count: u32, work: &str| {
            let script = format!("{connect} seq {count} | spadger run {work} > /dev/null");
            f64::from(count) / time(home, &script)
        };
        let [ours, unstored, peer] =
            alternate([&|| stored(COMMANDS, "/bin/true"), &|| run(COMMANDS, "/bin/true"), &|| {
                hyperqueue(home, &COMMANDS.to_string())
            }]);
        let name = format!("5,000 × /bin/true, {place}: a second");
        compare(&mut table, &[(&name, &ours), ("  run", &unstored), ("  HyperQueue", &peer)], rate);

        let [ours, unstored] = alternate([&|| stored(CALLS, HANDLER), &|| run(CALLS, HANDLER)]);
        let name = format!("A million calls of a framed handler, {place}");
        compare(&mut table, &[(&name, &ours), ("  run", &unstored)], rate);
    }
    print!("{table}");
}

/// Jobs of one command, each after the one before.
pub(crate) fn chain() {
    let (fleet, mut table) = (KeptFleet::start(), new_table());
    let submit = format!("for _ in {{1..{CHAIN}}}; do spadger submit --after last /bin/true; done");
    let once_stored = || {
        fleet.time(&format!("rm -f go; spadger submit --name gate test -e go; {submit}; touch go"));
        f64::from(CHAIN) / fleet.time("spadger retry gate; spadger wait last")
    };
    let with_submitting = || f64::from(CHAIN) / fleet.time(&format!("{submit}; spadger wait last"));
    let peer = || hyperqueue(&fleet.daemons.home, &format!("{CHAIN} chained"));
    let [ours, whole, peer] = alternate([&once_stored, &with_submitting, &peer]);
    let rows = [
        ("A chain of 200 jobs: a second", &ours),
        ("  with its 200 submits", &whole),
        ("  HyperQueue", &peer),
    ];
    compare(&mut table, &rows, rate);
    print!("{table}");
}

/// What a million tasks cost a new keeper.
pub(crate) fn million() {
    let [mut submit, mut memory, mut disk] = <[Samples; 3]>::default();
    for _ in 0..3 {
        let fleet = KeptFleet::start();
        let home = &fleet.daemons.home;
        fleet.time(&format!("seq {CALLS} > input"));
        submit.push(fleet.time(&format!("spadger submit {HANDLER} < input")));
        fleet.time("spadger wait last; spadger output last | cmp - input");
        memory.push(memory_of(fleet.keeper.id()).unwrap().1);
        // It then moves its journal into the store.
        fleet.keeper.signal(Signal::TERM);
        fleet.keeper.end();
        let [store, input] = [STORE, "input"].map(|it| fs::metadata(home.path(it)).unwrap().len());
        disk.push((store - 2 * input) as f64 / f64::from(CALLS));
    }
    let mut table = Table::new(1);
    table.row(["Submitting a million tasks".into(), submit.show(seconds)]);
    table.row(["The keeper's peak memory".into(), memory.show(|mb| format!("{mb:.0} MB"))]);
    table.row(["On disk, besides input and output".into(), disk.show(|it| format!("{it:.0} B"))]);
    print!("{table}");
}

/// A keeper that has 10,000 jobs of a thousand tasks, which have all ended.
pub(crate) fn large() {
    let mut fleet = KeptFleet::start();
    let _worker = fleet.daemons.worker_with(&format!("--slots 2 {HANDLER}"));
    let submit = "spadger submit --name job$job --handler echo < input";
    fleet.time(&format!("seq 1000 > input; for job in {{1..10000}}; do {submit}; done > ids"));
    fleet.time("spadger wait $(cat ids)");
    let [list, output] =
        alternate([&|| fleet.time("test $(spadger jobs --all | wc -l) = 10001"), &|| {
            fleet.time("test $(spadger output job4321 --task 765) = 765")
        }]);
    let memory = memory_of(fleet.keeper.id()).unwrap().1;
    let mut restart = Samples::default();
    for _ in 0..5 {
        drop(fleet.keeper);
        let began = Instant::now();
        fleet.keeper = fleet.daemons.keeper("k", "");
        fleet.time("test $(spadger output last --task 1) = 1");
        restart.push(began.elapsed().as_secs_f64());
    }
    let mut table = Table::new(1);
    table.row(["jobs --all".into(), list.show(seconds)]);
    table.row(["output --task".into(), output.show(seconds)]);
    table.row(["From a restart to its first answer".into(), restart.show(seconds)]);
    table.row(["The keeper's peak memory".into(), format!("{memory:.0} MB")]);
    print!("{table}");
}
