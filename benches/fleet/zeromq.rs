//! Throughput beside a ZeroMQ broker. `benches/peers.sh` builds that from `zeromq_peer.c`.

use std::time::Duration;

use spadger_report::Table;
use spadger_report::figures::rate;

use crate::Samples;
use crate::support::{Home, all_succeeded, figure};

const ROUNDS: usize = 5;
const MEASURED: Duration = Duration::from_secs(2);
/// A fleet of the same shape as the peer's.
pub(crate) const PROCESSES: &str = "--processes --schedulers 1 --workers 2";

/// A closed loop of tasks that do nothing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Load {
    pub(crate) per_job: usize,
    pub(crate) in_flight: usize,
    pub(crate) payload: usize,
}

impl Load {
    /// The peer's tasks a second.
    pub(crate) fn on_zeromq(self, home: &Home, measured: Duration) -> f64 {
        let (Self { per_job, in_flight, payload }, seconds) = (self, measured.as_secs_f64());
        crate::printed_figure(
            home,
            &format!("zeromq-peer {per_job} {in_flight} {payload} {seconds}"),
        )
    }

    /// The same for `spadger bench`, with these further flags.
    pub(crate) fn on_bench(self, home: &Home, measured: Duration, flags: &str) -> f64 {
        let run = home.report(&format!("bench --duration {measured:?} {flags} {}", self.flags()));
        all_succeeded(&run);
        figure(&run, "tasks_per_sec")
    }

    fn flags(self) -> String {
        let Self { per_job, in_flight, payload } = self;
        format!("--in-flight {in_flight} --tasks-per-job {per_job} --payload {payload}")
    }
}

pub(crate) fn beside_zeromq() {
    let (home, mut table) = (Home::new(), Table::new(1));
    table.row(["tasks a second", "Spadger", "ZeroMQ", "ratio"]);
    for (per_job, in_flight, payload) in
        [(1, 1, 0), (1, 32_768, 0), (100, 32_768, 0), (1, 4096, 1 << 10), (1, 512, 64 << 10)]
    {
        let load = Load { per_job, in_flight, payload };
        let [mut ours, mut theirs] = <[Samples; 2]>::default();
        for _ in 0..ROUNDS {
            theirs.push(load.on_zeromq(&home, MEASURED));
            ours.push(load.on_bench(&home, MEASURED, PROCESSES));
        }
        let ratio = format!("{:.2}×", ours.median() / theirs.median());
        table.row([load.flags(), ours.show(rate), theirs.show(rate), ratio]);
    }
    print!("{table}");
}
