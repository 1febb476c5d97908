//! Taking over an attachment from a scheduler that its client has given up on.
//!
//! Every worker that the old scheduler could grant to is fenced, and names the tasks that started
//! there. The client then knows that the rest never did, and never will.

use std::collections::{BTreeSet, VecDeque};

use spadger_protocol::{
    Attachment, Message, NodeId, Outbox, Peer, TaskId, Time, Violation, limits,
};

use crate::attachments::TableKey;
use crate::books::Books;

/// Departed workers remembered. A roster lists one only until its client hears that it left.
const MAX_DEPARTED: usize = 4096;

/// An adoption whose workers have not all answered.
#[derive(Debug)]
pub(crate) struct Adoption {
    epoch: u32,
    awaited: BTreeSet<NodeId>,
    certain: bool,
    /// When workers that have not connected are given up on. Connected ones answer or go down.
    give_up_at: Option<Time>,
}

impl Adoption {
    pub(crate) fn awaits(&self, worker: NodeId) -> bool {
        self.awaited.contains(&worker)
    }
}

/// The adoptions in progress.
#[derive(Debug, Default)]
pub(crate) struct Adoptions {
    open: Vec<TableKey>,
    /// Workers that drained to nothing, and so need no fence. The newest is at the back.
    departed: VecDeque<NodeId>,
}

/// A client's request to adopt.
#[derive(Debug)]
pub(crate) struct Request {
    pub(crate) client: Peer,
    pub(crate) attachment: Attachment,
    pub(crate) epoch: u32,
    pub(crate) roster: Vec<NodeId>,
    pub(crate) give_up_at: Time,
}

impl Adoptions {
    pub(crate) fn begin(
        &mut self,
        request: Request,
        books: &mut Books,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let Request { client, attachment, epoch, roster, give_up_at } = request;
        if books.clients.all[client].adopted.len() >= limits::SCHEDULERS {
            return Err(Violation("too many adoptions"));
        }
        let mut awaited = BTreeSet::from_iter(roster);
        for id in &self.departed {
            awaited.remove(id);
        }
        for peer in awaited.iter().filter_map(|&id| books.workers.find(id)) {
            out.send(peer, Message::Fence { attachment, epoch });
        }
        let key = books.open(attachment, client);
        let table = &mut books.attachments[key];
        table.adoption =
            Some(Adoption { epoch, awaited, certain: true, give_up_at: Some(give_up_at) });
        table.has_strays = true;
        books.clients.all[client].adopted.push(key);
        self.open.push(key);
        Ok(())
    }

    pub(crate) fn abandon(&mut self, key: TableKey) {
        self.open.retain(|&other| other != key);
    }

    pub(crate) fn awaits(&self, worker: NodeId, books: &Books) -> bool {
        self.each(books).any(|(_, adoption)| adoption.awaits(worker))
    }

    /// Fences a worker that has only now connected.
    pub(crate) fn greet(&self, peer: Peer, id: NodeId, books: &Books, out: &mut Outbox) {
        for (attachment, adoption) in self.each(books).filter(|(_, adoption)| adoption.awaits(id)) {
            out.send(peer, Message::Fence { attachment, epoch: adoption.epoch });
        }
    }

    /// Takes part of a worker's answer, and passes it on to the client.
    pub(crate) fn started(
        from: Peer,
        attachment: Attachment,
        epoch: u32,
        ids: Vec<TaskId>,
        books: &mut Books,
        out: &mut Outbox,
    ) {
        let Some(key) = Self::awaiting(from, attachment, epoch, books) else { return };
        let table = &mut books.attachments[key];
        books.workers.all[from].granted += ids.len() as u32;
        for displaced in ids.iter().filter_map(|&id| table.inherit(id, from)) {
            books.workers.all[displaced].granted -= 1;
        }
        out.send(table.client, Message::Started { attachment, epoch, ids });
    }

    /// Takes the end of a worker's answer.
    pub(crate) fn fenced(
        from: Peer,
        attachment: Attachment,
        epoch: u32,
        certain: bool,
        books: &mut Books,
    ) {
        if let Some(key) = Self::awaiting(from, attachment, epoch, books)
            && let Some(adoption) = &mut books.attachments[key].adoption
        {
            adoption.awaited.remove(&books.workers.all[from].id);
            adoption.certain &= certain;
        }
    }

    /// Notes that a worker started nothing that its clients lack the outcome of, and never will.
    pub(crate) fn depart(&mut self, worker: NodeId, books: &mut Books) {
        if self.departed.len() == MAX_DEPARTED {
            self.departed.pop_front();
        }
        self.departed.push_back(worker);
        for &key in &self.open {
            if let Some(adoption) = &mut books.attachments[key].adoption {
                adoption.awaited.remove(&worker);
            }
        }
    }

    /// Ends the adoptions that have no one left to wait for.
    pub(crate) fn advance(&mut self, now: Time, books: &mut Books, out: &mut Outbox) {
        self.open.retain(|&key| {
            let table = &mut books.attachments[key];
            let adoption = table.adoption.as_mut().expect("only adoptions in progress are listed");
            adoption.give_up_at.take_if(|at| *at <= now);
            let hopeless =
                |&id: &NodeId| adoption.give_up_at.is_none() && books.workers.find(id).is_none();
            if !adoption.awaited.iter().all(hopeless) {
                return true;
            }
            let certain = adoption.certain && adoption.awaited.is_empty();
            out.send(table.client, Message::Adopted { attachment: table.attachment, certain });
            table.adoption = None;
            false
        });
    }

    pub(crate) fn deadline(&self, books: &Books) -> Option<Time> {
        self.each(books).filter_map(|(_, adoption)| adoption.give_up_at).min()
    }

    fn each<'a>(&self, books: &'a Books) -> impl Iterator<Item = (Attachment, &'a Adoption)> {
        let tables = self.open.iter().map(|&key| &books.attachments[key]);
        tables.filter_map(|table| Some((table.attachment, table.adoption.as_ref()?)))
    }

    fn awaiting(from: Peer, attachment: Attachment, epoch: u32, books: &Books) -> Option<TableKey> {
        let key = books.attachments.find(attachment)?;
        let adoption = books.attachments[key].adoption.as_ref()?;
        (adoption.epoch == epoch && adoption.awaits(books.workers.all[from].id)).then_some(key)
    }
}
