//! Gathering a turn's probes and withdrawals by worker, so that many pools share each message.

use spadger_protocol::{Outbox, Peer, PoolId, Probe, ToWorker, limits};

#[derive(Debug, Default)]
pub(super) struct Bundles {
    /// By the worker's number.
    bundles: Vec<Bundle>,
    /// The workers whose bundles have something.
    workers: Vec<Peer>,
}

#[derive(Debug, Default)]
struct Bundle {
    /// The oldest probe, which the others differ from only in their pools.
    probe: Option<Probe>,
    also_probed: Vec<PoolId>,
    withdrawn: Vec<PoolId>,
}

impl Bundles {
    #[inline]
    pub(super) fn probe(&mut self, worker: Peer, probe: Probe, out: &mut Outbox) {
        let bundle = self.open(worker);
        let is_alike =
            bundle.probe.is_some_and(|first| Probe { pool: probe.pool, ..first } == probe);
        if is_alike && bundle.also_probed.len() < limits::BATCH {
            bundle.also_probed.push(probe.pool);
        } else {
            bundle.send_probes(worker, out);
            bundle.probe = Some(probe);
        }
    }

    /// Withdraws all of a pool's reservations at the worker.
    #[inline]
    pub(super) fn withdraw(&mut self, worker: Peer, pool: PoolId) {
        self.open(worker).withdrawn.push(pool);
    }

    pub(super) fn flush(&mut self, out: &mut Outbox) {
        for worker in self.workers.drain(..) {
            let bundle = &mut self.bundles[worker.0 as usize];
            bundle.send_probes(worker, out);
            for pools in bundle.withdrawn.chunks(limits::BATCH) {
                match *pools {
                    [pool] => out.send(worker, ToWorker::Withdraw { pool, count: u32::MAX }),
                    _ => out.send(worker, ToWorker::Withdrawals(pools.to_vec())),
                }
            }
            bundle.withdrawn.clear();
        }
    }

    #[inline]
    fn open(&mut self, worker: Peer) -> &mut Bundle {
        let index = worker.0 as usize;
        if index >= self.bundles.len() {
            self.bundles.resize_with(index + 1, Bundle::default);
        }
        let bundle = &mut self.bundles[index];
        if bundle.probe.is_none() && bundle.withdrawn.is_empty() {
            self.workers.push(worker);
        }
        bundle
    }
}

impl Bundle {
    fn send_probes(&mut self, worker: Peer, out: &mut Outbox) {
        let Some(first) = self.probe.take() else { return };
        if self.also_probed.is_empty() {
            out.send(worker, ToWorker::Probe(first));
        } else {
            out.send(
                worker,
                ToWorker::Probes { first, others: std::mem::take(&mut self.also_probed) },
            );
        }
    }
}
