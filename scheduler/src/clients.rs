//! The clients of this scheduler: how much credit each has, and what it has acknowledged.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use spadger_core::{Attachment, NodeId, Span, Time, printable};
use spadger_machine::{Outbox, Peer, PeerInfo, PeerMap};
use spadger_wire::{ClientProfile, Tenant, ToClient, limits};

use crate::batch::AttachmentKey;
use crate::workers::{Receipt, Workers};

/// What all clients together may have outstanding, beyond two tasks a slot. More rides out longer
/// bursts without pushing back; less bounds the scheduler's memory lower.
const SHARED: Credit = Credit { tasks: 1 << 20, bytes: 256 << 20 };
/// The most of that which one client gets.
const EACH: Credit = Credit { tasks: 1 << 16, bytes: 64 << 20 };

/// The shares of a core above which a scheduler says that it is busy, and below which it takes that
/// back. Lower ones leave more room for bursts; higher ones keep clients' links fuller.
const BUSY_ABOVE: f64 = 0.6;
const CALM_BELOW: f64 = 0.3;

#[derive(Debug, Default)]
pub(crate) struct Clients {
    /// They are boxed, since the table also has a place for each worker.
    all: PeerMap<Box<KnownClient>>,
    /// Whether a client has attached or left since the last turn.
    changed: bool,
    /// Whether they have been told that this scheduler is busy.
    is_busy: bool,
}

#[derive(Debug)]
pub(crate) struct KnownClient {
    pub(crate) id: NodeId,
    pub(crate) profile: Arc<ClientProfile>,
    pub(crate) tenant: Tenant,
    pub(crate) connected: Time,
    pub(crate) round_trip: Span,
    pub(crate) is_silent: bool,
    /// Whether it has been told to cancel its work and leave.
    pub(crate) is_dismissed: bool,
    /// If it uses other cells too: how many tasks it has been told that other clients have here.
    pub(crate) others_tasks: Option<u32>,
    /// The attachment that its submissions go to.
    pub(crate) own: Option<AttachmentKey>,
    pub(crate) adopted: Vec<AttachmentKey>,
    /// The last credit that it was told of, if it has been told of any.
    credit: Option<Credit>,
    most_credit: Credit,
    pub(crate) acked_roster: u64,
    /// Counts of `Outcomes` messages.
    pub(crate) sent_outcomes: u64,
    pub(crate) acked_outcomes: u64,
    /// Each with the count of `Outcomes` messages that the client must acknowledge to redeem it.
    receipts: VecDeque<(u64, Receipt)>,
    /// The sum of the receipts' counts.
    unacknowledged: usize,
}

/// How much a client may have outstanding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Credit {
    pub(crate) tasks: u32,
    pub(crate) bytes: u64,
}

impl Clients {
    pub(crate) fn get(&self, peer: Peer) -> Option<&KnownClient> {
        self.all.get(peer).map(Box::as_ref)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Peer, &KnownClient)> {
        self.all.iter().map(|(peer, client)| (peer, &**client))
    }

    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    /// How many have an attachment of their own, which those that only look on do not.
    pub(crate) fn attached(&self) -> usize {
        self.all.values().filter(|client| client.own.is_some()).count()
    }

    /// Those that have been sent the roster.
    pub(crate) fn informed(&self) -> impl Iterator<Item = Peer> {
        self.all.iter().filter(|(_, client)| client.credit.is_some()).map(|(peer, _)| peer)
    }

    pub(crate) fn set_round_trip(&mut self, peer: Peer, round_trip: Span) {
        if let Some(client) = self.all.get_mut(peer) {
            client.round_trip = round_trip;
        }
    }

    /// Tells the clients if this scheduler has become busy, or is no longer.
    pub(crate) fn set_utilization(&mut self, share: f64, out: &mut Outbox) {
        let is_busy = share > if self.is_busy { CALM_BELOW } else { BUSY_ABOVE };
        if std::mem::replace(&mut self.is_busy, is_busy) != is_busy {
            self.informed().for_each(|peer| out.send(peer, ToClient::Busy(is_busy)));
        }
    }

    pub(crate) fn add(
        &mut self,
        now: Time,
        peer: Peer,
        profile: Arc<ClientProfile>,
        info: &PeerInfo,
    ) {
        let client = KnownClient {
            id: info.hello.id,
            profile,
            tenant: info.tenant.clone(),
            connected: now,
            round_trip: info.round_trip,
            is_dismissed: false,
            is_silent: false,
            others_tasks: None,
            own: None,
            adopted: Vec::new(),
            credit: None,
            most_credit: Credit::default(),
            acked_roster: 0,
            sent_outcomes: 0,
            acked_outcomes: 0,
            receipts: VecDeque::new(),
            unacknowledged: 0,
        };
        self.all.insert(peer, Box::new(client));
    }

    pub(crate) fn remove(&mut self, peer: Peer) {
        self.all.remove(peer);
    }

    pub(crate) fn set_own(&mut self, peer: Peer, own: Option<AttachmentKey>) {
        self.all[peer].own = own;
        self.changed = true;
    }

    /// Returns whether workers were still keeping outcomes of it for the client.
    pub(crate) fn forget_attachment(
        &mut self,
        peer: Peer,
        key: AttachmentKey,
        attachment: Attachment,
    ) -> bool {
        if self.all[peer].own == Some(key) {
            self.set_own(peer, None);
        }
        let client = &mut self.all[peer];
        client.adopted.retain(|&adopted| adopted != key);
        let before = client.unacknowledged;
        client.drop_receipts(|receipt| receipt.attachment == attachment);
        client.unacknowledged < before
    }

    pub(crate) fn drop_receipts_of(&mut self, worker: Peer) {
        for (_, client) in self.all.iter_mut() {
            client.drop_receipts(|receipt| receipt.worker == worker);
        }
    }

    /// Tells attached clients of changes to the roster and to their credit.
    pub(crate) fn inform(&mut self, workers: &mut Workers, out: &mut Outbox) {
        let change = workers.revise_roster();
        if !self.changed && change.is_none() {
            return;
        }
        self.changed = false;
        let credit = Credit::share(self.attached(), workers.total_slots());
        for (peer, client) in self.all.iter_mut().filter(|(_, client)| client.own.is_some()) {
            let pages = match client.credit {
                None => workers.whole_roster(),
                Some(_) => change.clone().unwrap_or_default(),
            };
            for page in pages {
                out.send(peer, page);
            }
            if client.credit.is_none() && self.is_busy {
                out.send(peer, ToClient::Busy(true));
            }
            if client.credit != Some(credit) {
                client.credit = Some(credit);
                client.most_credit.tasks = client.most_credit.tasks.max(credit.tasks);
                client.most_credit.bytes = client.most_credit.bytes.max(credit.bytes);
                out.send(peer, ToClient::Credit { tasks: credit.tasks, bytes: credit.bytes });
            }
        }
    }
}

impl Index<Peer> for Clients {
    type Output = KnownClient;

    #[inline]
    fn index(&self, peer: Peer) -> &KnownClient {
        &self.all[peer]
    }
}

impl IndexMut<Peer> for Clients {
    #[inline]
    fn index_mut(&mut self, peer: Peer) -> &mut KnownClient {
        &mut self.all[peer]
    }
}

impl KnownClient {
    pub(crate) fn attachments(&self) -> impl Iterator<Item = AttachmentKey> {
        self.own.into_iter().chain(self.adopted.iter().copied())
    }

    /// Who it says that it is, and what its key proves.
    pub(crate) fn describe(&self) -> String {
        let ClientProfile { user, host, .. } = &*self.profile;
        printable(&format!("{user}@{host} with {}", self.tenant.describe_key()))
    }

    /// The most credit that it was ever told of, and so may be using.
    pub(crate) fn most_credit(&self) -> Credit {
        self.most_credit
    }

    /// How many outcomes workers are keeping until it acknowledges them.
    pub(crate) fn unacknowledged(&self) -> usize {
        self.unacknowledged
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.receipts.is_empty() && self.adopted.is_empty()
    }

    /// Keeps a receipt until the client has acknowledged all the outcomes sent so far.
    pub(crate) fn keep_receipt(&mut self, receipt: Receipt) {
        self.unacknowledged += receipt.count as usize;
        // A worker that sends only outcomes which are dropped adds to one receipt.
        if let Some((needed, last)) = self.receipts.back_mut()
            && (*needed, last.worker, last.attachment)
                == (self.sent_outcomes, receipt.worker, receipt.attachment)
            && let Some(count) = last.count.checked_add(receipt.count)
        {
            (last.count, last.bytes) = (count, last.bytes + receipt.bytes);
        } else {
            self.receipts.push_back((self.sent_outcomes, receipt));
        }
    }

    pub(crate) fn next_acknowledged_receipt(&mut self) -> Option<Receipt> {
        let (_, receipt) =
            self.receipts.pop_front_if(|(needed, _)| *needed <= self.acked_outcomes)?;
        self.unacknowledged -= receipt.count as usize;
        Some(receipt)
    }

    pub(crate) fn check_invariants(&self) {
        assert!(self.acked_outcomes <= self.sent_outcomes);
        assert!(self.receipts.iter().is_sorted_by_key(|(needed, _)| needed));
        assert_eq!(self.unacknowledged, self.count_receipts());
    }

    fn drop_receipts(&mut self, unwanted: impl Fn(&Receipt) -> bool) {
        self.receipts.retain(|(_, receipt)| !unwanted(receipt));
        self.unacknowledged = self.count_receipts();
    }

    fn count_receipts(&self) -> usize {
        self.receipts.iter().map(|(_, receipt)| receipt.count as usize).sum()
    }
}

impl Credit {
    /// One client's share. It moves in powers of two, so that it is seldom announced.
    fn share(clients: usize, slots: u64) -> Self {
        let clients = clients.next_power_of_two() as u64;
        let queued = (u64::from(SHARED.tasks) / clients).min(EACH.tasks.into());
        let running = 2 * slots.next_power_of_two();
        Self {
            tasks: (queued + running).min(limits::OUTSTANDING as u64) as u32,
            bytes: (SHARED.bytes / clients).min(EACH.bytes),
        }
    }
}
