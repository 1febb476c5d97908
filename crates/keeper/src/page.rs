//! A job's tasks as they are stored: in pages of a few hundred, each compressed.
//!
//! The submitter makes the pages, so a keeper reads no user's flags or files. It trusts nothing in them.

use std::ffi::OsStr;
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use spadger_client::Terms;
use spadger_wire::task_io::{CommandLine, CommandOptions, CommandTask, Returning, Stdin};
use spadger_wire::{DataOwner, Payload, Policy, ProcessSetting, Runner, Tenant, limits};

use crate::JobId;
use crate::calls::{self, Piece};

/// A page ends at so many tasks or bytes. More compresses better; fewer makes one task quicker to find.
pub(crate) const MOST_TASKS: u32 = 256;
const FULL_BYTES: usize = 256 << 10;
/// What a page may come to, with a last task that is as large as any.
const MOST_BYTES: usize = limits::STDIN + 8 * limits::PAYLOAD;
/// The segments that so many bytes are sent in.
pub(crate) const MOST_SEGMENTS: u32 = (MOST_BYTES / calls::FULL) as u32 + 1;

pub(crate) const MALFORMED: &str = "its tasks are malformed";

/// One task of a stored job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredTask {
    /// What it runs.
    pub work: StoredWork,
    /// What it was made from, for those who read its results. The keeper does not look inside.
    pub item: Bytes,
}

/// What a stored task runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StoredWork {
    /// A handler, with this input.
    #[serde(rename = "h")]
    Call(Bytes),
    /// A command.
    #[serde(rename = "c")]
    Command(Box<StoredCommand>),
}

/// A command, short of what its whole job has in its [`ProcessSetting`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredCommand {
    program: Option<Bytes>,
    arguments: Vec<Bytes>,
    variables: Vec<(Bytes, Bytes)>,
    folder: Option<Bytes>,
    niceness: Option<i8>,
    stdin: Option<Bytes>,
    returns: Vec<Bytes>,
    /// The digits that stand for its slot number: which of its words each is in, and where.
    slot_places: Vec<(usize, usize)>,
}

/// Gathers tasks into pages.
#[derive(Debug, Default)]
pub struct PageWriter {
    terms: Vec<Arc<Terms>>,
    tasks: Vec<(usize, StoredTask)>,
    bytes: usize,
}

/// A page that has been read.
#[derive(Debug)]
pub(crate) struct Page {
    /// The place of its first task in the job.
    pub(crate) first: u32,
    terms: Vec<Arc<Terms>>,
    /// Each with the place of its terms.
    tasks: Vec<(usize, StoredTask)>,
    /// About how much memory it takes.
    pub(crate) bytes: usize,
}

/// What a job's tasks are run with, beside what their pages say.
#[derive(Debug)]
pub(crate) struct JobContext {
    tenant: Tenant,
    setting: ProcessSetting,
}

impl StoredCommand {
    /// The command in a task's `payload`. It must have been made for slot 1.
    pub fn of(payload: &Bytes) -> Option<Self> {
        let CommandTask { line, options, returns, mut attached } = CommandTask::decode(payload)?;
        let shared = |bytes| payload.slice_ref(bytes);
        let variables =
            line.variables.into_iter().map(|(name, value)| (shared(name), shared(value)));
        Some(Self {
            program: line.program.map(shared),
            arguments: line.arguments.into_iter().map(shared).collect(),
            variables: variables.collect(),
            folder: line.folder.map(shared),
            niceness: options.niceness,
            stdin: attached.pop(),
            returns: returns.into_iter().map(shared).collect(),
            slot_places: Vec::new(),
        })
    }

    /// Finds where its slot number stands, by what differs in the same command for slot 2.
    pub fn find_slot_places(&mut self, mut other: Self) {
        let mut places = Vec::new();
        for (index, (own, other)) in self.words().zip(other.words()).enumerate() {
            let differing = (0..own.len()).filter(|&at| own.get(at) != other.get(at));
            places.extend(differing.map(|at| (index, at)));
        }
        self.slot_places = places;
    }

    fn words(&mut self) -> impl Iterator<Item = &mut Bytes> {
        self.program.iter_mut().chain(&mut self.arguments).chain(&mut self.folder)
    }

    fn payload(&self, setting: &ProcessSetting, slot: u32) -> Option<Payload> {
        let mut command = self.clone();
        let places = std::mem::take(&mut command.slot_places);
        let mut words: Vec<_> = command.words().collect();
        for places in places.chunk_by(|a, b| a.0 == b.0) {
            let word = words.get_mut(places[0].0)?;
            **word = with_slot(word, places.iter().map(|&(_, at)| at), slot)?;
        }
        let Self { program, arguments, variables, folder, niceness, stdin, returns, .. } = command;
        let expects_folder = folder.is_none();
        let folder = match (&setting.folder, folder) {
            (Some(base), Some(own)) => Some(join(base, &own)),
            (base, own) => own.or(base.clone()),
        };
        let variables = setting.variables.iter().cloned().chain(variables).collect();
        let options = CommandOptions {
            stdin: if stdin.is_some() { Stdin::Attached } else { Stdin::Empty },
            niceness,
            live_output: true,
            // They may be fetched to a host that lacks the files which were sent.
            returning: Returning { includes_unchanged: true, room: None },
            own_environment: setting.own_environment,
            expects_folder,
        };
        let line = CommandLine { program, arguments, variables, folder };
        Some(CommandTask { line, options, returns, attached: Vec::from_iter(stdin) }.encode())
    }

    fn size(&self) -> usize {
        let variables = self.variables.iter().map(|(_, value)| value);
        let all = self.arguments.iter().chain(variables).chain(&self.stdin).chain(&self.returns);
        all.map(|bytes| bytes.len() + 8).sum()
    }
}

impl PageWriter {
    /// Adds a task. If that fills the page, it returns its pieces.
    pub fn add(&mut self, terms: &Arc<Terms>, task: StoredTask) -> Vec<Piece> {
        if self.terms.last() != Some(terms) {
            self.bytes += terms.class.bytes();
            self.terms.push(Arc::clone(terms));
        }
        self.bytes += task.item.len();
        self.bytes += match &task.work {
            StoredWork::Call(input) => input.len(),
            StoredWork::Command(command) => command.size(),
        };
        self.tasks.push((self.terms.len() - 1, task));
        let is_full = self.tasks.len() == MOST_TASKS as usize || self.bytes >= FULL_BYTES;
        if is_full { self.finish() } else { Vec::new() }
    }

    /// Ends the page, and returns its pieces, if it has any tasks.
    pub fn finish(&mut self) -> Vec<Piece> {
        let Self { terms, tasks, .. } = std::mem::take(self);
        if tasks.is_empty() {
            return Vec::new();
        }
        // Terms are the wire's, and gain fields more often than the store changes its version.
        let terms = Bytes::from(rmp_serde::to_vec_named(&terms).expect("terms always encode"));
        let plain = rmp_serde::to_vec(&(terms, &tasks)).expect("tasks always encode");
        let packed = Bytes::from(lz4_flex::block::compress_prepend_size(&plain));
        let piece = |(segment, bytes)| Piece::Page {
            tasks: tasks.len() as u32,
            segment,
            bytes: packed.slice_ref(bytes),
        };
        (0..).zip(packed.chunks(calls::FULL)).map(piece).collect()
    }
}

impl JobContext {
    /// Every process is told its job's id. That also keeps two jobs from sharing a handler's processes.
    pub(crate) fn new(id: JobId, tenant: Tenant, mut setting: ProcessSetting) -> Self {
        setting.variables.push(("SPADGER_JOB".into(), id.to_string().into()));
        Self { tenant, setting }
    }

    /// Makes `terms` this job's, and checks them against the limits and its key's rights.
    fn adopt(&self, terms: &mut Terms) -> Result<(), String> {
        let class = &mut terms.class;
        if let Some(data) = &mut class.data {
            let data = Arc::make_mut(data);
            let owner = self.tenant.key.and_then(|key| NonZeroU32::new(key.0 as u32));
            (data.tenant, data.owner) =
                (self.tenant.id, DataOwner(owner.unwrap_or(NonZeroU32::MIN)));
            // A stored job's results are all in the store.
            data.keeps_answer = false;
            if let Some(handler) = &mut data.handler {
                handler.setting = self.setting.clone();
            }
            data.check()?;
        }
        self.tenant.check_rights(class)?;
        let is_real = *class.runner() != Runner::Synthetic;
        let is_valid = is_real && class.placement.policy == Policy::Adaptive && class.is_valid();
        if is_valid { Ok(()) } else { Err(MALFORMED.into()) }
    }
}

impl Page {
    /// Reads the page of a job that starts with the task `first`, from all its segments together.
    pub(crate) fn read(first: u32, packed: &[u8], job: &JobContext) -> Result<Self, String> {
        let (size, packed) = lz4_flex::block::uncompressed_size(packed).map_err(|_| MALFORMED)?;
        if size > MOST_BYTES {
            return Err(MALFORMED.into());
        }
        let plain = lz4_flex::block::decompress(packed, size).map_err(|_| MALFORMED)?;
        let (terms, tasks): (Bytes, Vec<(usize, StoredTask)>) =
            rmp_serde::from_slice(&plain).map_err(|_| MALFORMED)?;
        let mut terms: Vec<Terms> = rmp_serde::from_slice(&terms).map_err(|_| MALFORMED)?;
        let is_wrong = |(place, task): &(usize, StoredTask)| {
            *place >= terms.len() || task.item.len() > calls::LONGEST
        };
        if tasks.len() > MOST_TASKS as usize || tasks.iter().any(is_wrong) {
            return Err(MALFORMED.into());
        }
        terms.iter_mut().try_for_each(|terms| job.adopt(terms))?;
        let setting =
            job.setting.variables.iter().map(|(name, value)| 64 + name.len() + value.len());
        let bytes = size + 512 * (terms.len() + tasks.len()) + setting.sum::<usize>();
        Ok(Self { first, terms: terms.into_iter().map(Arc::new).collect(), tasks, bytes })
    }

    /// Whether it has the task at this place in the job.
    pub(crate) fn has(&self, task: u32) -> bool {
        task.checked_sub(self.first).is_some_and(|place| (place as usize) < self.tasks.len())
    }

    /// The item of a task that it has.
    pub(crate) fn item(&self, task: u32) -> Bytes {
        self.tasks[(task - self.first) as usize].1.item.clone()
    }

    /// The terms and the payload of a task that it has, which is to have this `slot` number.
    pub(crate) fn task(
        &self,
        task: u32,
        slot: u32,
        job: &JobContext,
    ) -> Result<(&Arc<Terms>, Payload), String> {
        let (place, StoredTask { work, .. }) = &self.tasks[(task - self.first) as usize];
        let terms = &self.terms[*place];
        let payload = match work {
            StoredWork::Call(input) => Some(Payload::from(input.clone())),
            StoredWork::Command(command) => command.payload(&job.setting, slot),
        };
        let payload = payload.filter(|payload| payload.len() <= terms.class.max_payload());
        Ok((terms, payload.ok_or(MALFORMED)?))
    }
}

/// `word` with the byte at each of `places` replaced by `slot`, unless those are out of order.
fn with_slot(word: &[u8], places: impl Iterator<Item = usize>, slot: u32) -> Option<Bytes> {
    let (mut filled, mut from) = (Vec::new(), 0);
    for at in places {
        filled.extend_from_slice(word.get(from..at)?);
        filled.extend_from_slice(slot.to_string().as_bytes());
        from = at + 1;
    }
    filled.extend_from_slice(word.get(from..)?);
    Some(filled.into())
}

fn join(base: &[u8], path: &[u8]) -> Bytes {
    let joined = Path::new(OsStr::from_bytes(base)).join(OsStr::from_bytes(path));
    Bytes::copy_from_slice(joined.as_os_str().as_bytes())
}
