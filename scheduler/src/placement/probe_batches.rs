//! Gathering a turn's probes and withdrawals by worker, so that many pools share each message.

use spadger_core::PoolId;
use spadger_machine::{Outbox, Peer};
use spadger_wire::{Probe, ToWorker, limits};

#[derive(Debug, Default)]
pub(super) struct ProbeBatches {
    /// By the worker's number.
    batches: Vec<ProbeBatch>,
    /// The workers whose batches have something.
    workers: Vec<Peer>,
}

#[derive(Debug, Default)]
struct ProbeBatch {
    probe: Option<Probe>,
    withdrawn: Vec<PoolId>,
}

impl ProbeBatches {
    #[inline]
    pub(super) fn probe(&mut self, worker: Peer, probe: Probe, out: &mut Outbox) {
        let batch = self.open(worker);
        let is_alike = |first: &Probe| {
            (first.claim, first.count, first.data_owner, first.may_borrow)
                == (probe.claim, probe.count, probe.data_owner, probe.may_borrow)
                && first.needs == probe.needs
        };
        match &mut batch.probe {
            Some(first) if is_alike(first) && first.others.len() < limits::BATCH => {
                first.others.push(probe.pool)
            }
            _ => {
                batch.send_probes(worker, out);
                batch.probe = Some(probe);
            }
        }
    }

    /// Withdraws all of a pool's reservations at the worker.
    #[inline]
    pub(super) fn withdraw(&mut self, worker: Peer, pool: PoolId) {
        self.open(worker).withdrawn.push(pool);
    }

    pub(super) fn flush(&mut self, out: &mut Outbox) {
        for worker in self.workers.drain(..) {
            let batch = &mut self.batches[worker.0 as usize];
            batch.send_probes(worker, out);
            for pools in batch.withdrawn.chunks(limits::BATCH) {
                match *pools {
                    [pool] => out.send(worker, ToWorker::Withdraw { pool, count: u32::MAX }),
                    _ => out.send(worker, ToWorker::Withdrawals(pools.to_vec())),
                }
            }
            batch.withdrawn.clear();
        }
    }

    #[inline]
    fn open(&mut self, worker: Peer) -> &mut ProbeBatch {
        let index = worker.0 as usize;
        if index >= self.batches.len() {
            self.batches.resize_with(index + 1, ProbeBatch::default);
        }
        let batch = &mut self.batches[index];
        if batch.probe.is_none() && batch.withdrawn.is_empty() {
            self.workers.push(worker);
        }
        batch
    }
}

impl ProbeBatch {
    fn send_probes(&mut self, worker: Peer, out: &mut Outbox) {
        if let Some(probe) = self.probe.take() {
            out.send(worker, ToWorker::Probe(probe));
        }
    }
}
