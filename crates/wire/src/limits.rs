//! The fleet's limits. Those on what a message holds are part of the wire protocol: a node refuses
//! more, so raising one takes a new version.

/// Bytes in one task's payload, or in one part of its output.
pub const PAYLOAD: usize = 1 << 20;
/// Bytes of standard input that a command may carry on top of that. Each hop copies
/// them within one turn, so more would hold heartbeats up.
pub const STDIN: usize = 32 << 20;
/// Bytes in a blob, or in a handler's answer.
pub const BLOB: u64 = 64 << 30;
/// Blobs that one task lists.
pub const BLOBS: usize = 512;
/// Blobs that one task says are no longer needed.
pub const DROPPED_BLOBS: usize = 16;
/// Bytes of a blob that travel in one message.
pub const CHUNK: usize = 256 << 10;
/// Chunks of values that one client has asked for, and has yet to be sent.
pub const FETCHED_CHUNKS: usize = 32;
/// Files of fewer bytes travel together, in bundles of about this size, and each task gets copies.
pub const LARGE_FILE: u64 = 4 << 20;
/// Bytes in the list of a task's blobs, with their names and any handler's command.
pub const DATA: usize = 64 << 10;
/// More than any class [holds in memory](crate::Class::bytes), with its needs and its list of blobs.
pub const CLASS: usize = 512 << 10;
/// Tasks in one job.
pub const JOB: usize = 1_000_000;
/// Members of one gang.
pub const GANG: usize = 1024;
/// Tasks, outcomes or ids in one message. Longer lists are split.
pub const BATCH: usize = 4096;
/// Senders close a batch once its payloads reach this many bytes, which keeps it within a frame.
pub const BATCH_BYTES: usize = 1 << 20;
/// Bytes in one frame.
pub const FRAME: usize = 4 << 20;
/// Bytes in one frame on the work channel , which may hold a command's standard input.
pub const WORK_FRAME: usize = FRAME + STDIN;
/// Tasks that one attachment can have outstanding, however much credit it has from its scheduler.
pub const OUTSTANDING: usize = 1 << 21;
/// Tracked tasks that a scheduler may always grant beyond those that its client knows of. More
/// lets a wider job start without a round trip to the client; fewer loses less with a host.
pub const LEAST_ALLOWANCE: usize = 4;
/// Slots on one worker.
pub const SLOTS: u32 = 1 << 16;
/// Workers in one cell.
pub const WORKERS: usize = 1 << 16;
/// Schedulers in one cell.
pub const SCHEDULERS: usize = 1024;
/// Cells in one fleet.
pub const CELLS: usize = 4096;
/// Workers in one fleet.
pub const FLEET_WORKERS: usize = CELLS * WORKERS;
/// Schedulers in one fleet, which its directory lists.
pub const FLEET_SCHEDULERS: usize = 4 * CELLS;
/// Entries of the directory in one frame.
pub const DIRECTORY_PAGE: usize = 2048;
/// Bytes in the name of a cell.
pub const CELL_NAME: usize = 63;
/// Clients of one scheduler.
pub const CLIENTS: usize = 4096;
/// Attachments that one scheduler adopts for one client at a time. The client keeps others waiting.
pub const ADOPTIONS: usize = 64;
/// Seeks that one client has at one scheduler.
pub const SEEKS: usize = 64;
/// Bytes in a name, an address, or a label's key or value.
pub const NAME: usize = 260;
/// Labels on one worker.
pub const LABELS: usize = 32;
/// Handlers on one worker.
pub const HANDLERS: usize = 64;
/// Resources of one worker, or that one task needs.
pub const RESOURCES: usize = 16;
/// Bytes in the name of a resource.
pub const RESOURCE_NAME: usize = 32;
/// Devices of one worker, over all its resources.
pub const DEVICES: usize = 128;
/// Bytes in the name of a device.
pub const DEVICE_NAME: usize = 48;
/// Workers described in one message, which keeps it within a frame however long their labels are.
pub const PAGE: usize = 80;
/// Clients described in one message, for the same reason.
pub const CLIENT_PAGE: usize = 32;
/// Bytes of output that are acknowledged at once, because a worker may be waiting to send more.
pub const URGENT_BYTES: usize = 1 << 20;
/// Tenants that a scheduler counts apart. The last place is shared by all the rest.
pub const COUNTED_TENANTS: usize = 64;
/// Workers that one attempt avoids, because earlier ones went wrong there.
pub const AVOIDED: usize = 1024;
/// Bytes in what is said to be wrong with a worker.
pub const CAUSE: usize = 1024;
/// Handlers that one client has brought, and that a worker keeps running for it.
pub const BROUGHT_HANDLERS: usize = 8;
/// Kinds of worker that a fleet can get.
pub const PROSPECTS: usize = 64;
/// The slots that those are said to add. Beyond that, demand shows as they come.
pub const PROMISED_SLOTS: u32 = 16 << 10;
/// Classes for which one client says that it awaits such workers.
pub const AWAITED_CLASSES: usize = 16;
/// The bytes of those classes' names and labels together.
pub const AWAITED_BYTES: usize = 8 << 10;
/// Keepers of one fleet.
pub const KEEPERS: usize = 256;
/// Bytes in a call to a keeper, or in its answer. With the caller's details, that fits a frame.
pub const CALL: usize = FRAME - (64 << 10);
/// Calls to keepers that one client has unanswered at one scheduler.
pub const CALLS: usize = 4;
/// Stored jobs that a keeper runs at once for one key. Others wait their turn.
pub const ACTIVE_JOBS: usize = 1024;

/// How long after it starts, thaws or is found again a scheduler expects workers to be still finding it.
pub const WORKERS_ARRIVE_WITHIN: spadger_core::Span = spadger_core::Span::secs(8);
