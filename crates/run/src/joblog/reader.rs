//! Reading a job log's lines, as a crash or an editor may have left them.

use std::io::{self, BufRead, Read};
use std::time::{Duration, SystemTime};

use encoding_rs::{Encoding, UTF_8};

use super::record::{HEADER, NO_HOST};

/// Far longer than any command that a task can carry.
const LONGEST_LINE: u64 = 16 << 20;

/// What a line says of a task.
pub(crate) struct LoggedLine<'a> {
    pub(crate) task: u64,
    pub(crate) host: &'a [u8],
    /// The bytes of its input.
    pub(super) sent: u64,
    pub(crate) started: Option<SystemTime>,
    pub(crate) ran: Option<Duration>,
    pub(super) ending: LoggedEnding,
    /// Its exit status, which is -1 if it did not end by itself, and the signal that ended it.
    pub(crate) exit: (i64, i64),
    /// As the log has it.
    pub(crate) command: &'a [u8],
}

/// How a logged task ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum LoggedEnding {
    Succeeded = 1,
    /// It may have run.
    Failed,
    /// It never reached a worker.
    Unstarted,
}

/// Whether a file that starts with `text` is a job log.
pub(crate) fn starts_log(text: &str) -> bool {
    let line = text.lines().next().unwrap_or_default();
    HEADER.starts_with(line.trim_end()) || parse(line.as_bytes()).is_some()
}

/// Gives `take` each line about a task. A last line without a newline comes with where it starts,
/// and is `None` if too little of it is there.
pub(crate) fn read(
    mut log: impl BufRead,
    mut take: impl FnMut(Option<LoggedLine<'_>>, Option<u64>) -> Result<(), String>,
) -> io::Result<()> {
    let mut line = Vec::new();
    let mut start = 0;
    for number in 1u64.. {
        line.clear();
        let length = log.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? as u64;
        let whole = line.pop_if(|last| *last == b'\n').is_some();
        line.pop_if(|last| *last == b'\r');
        // The log is appended to and cut in place, so its bytes are never transcoded.
        let text = match Encoding::for_bom(&line) {
            Some((encoding, bom_len)) if encoding == UTF_8 => &line[bom_len..],
            _ => &line[..],
        };
        let is_header = HEADER.as_bytes().starts_with(text.trim_ascii());
        let taken = match parse(text) {
            _ if length == 0 => break,
            line if !whole && length < LONGEST_LINE && (number > 1 || is_header) => {
                take(line, Some(start))
            }
            Some(line) => take(Some(line), None),
            None if is_header => Ok(()),
            None => {
                Err(format!("line {number} is not a job log's nine columns, separated by tabs"))
            }
        };
        taken.map_err(io::Error::other)?;
        start += length;
    }
    Ok(())
}

fn parse(line: &[u8]) -> Option<LoggedLine<'_>> {
    let fields: Vec<_> = line.splitn(9, |&byte| byte == b'\t').collect();
    let [task, host, started, ran, sent, _, exit, signal, command] = fields[..] else {
        return None;
    };
    let number = |field: &[u8]| str::from_utf8(field).ok()?.trim().parse::<i64>().ok();
    let seconds = |field: &[u8]| {
        Duration::try_from_secs_f64(str::from_utf8(field).ok()?.trim().parse().ok()?).ok()
    };
    let exit = (number(exit)?, number(signal)?);
    Some(LoggedLine {
        task: u64::try_from(number(task)?).ok().filter(|&task| task > 0)?,
        host,
        sent: number(sent).map_or(0, i64::unsigned_abs),
        started: seconds(started).and_then(|since| SystemTime::UNIX_EPOCH.checked_add(since)),
        ran: seconds(ran),
        exit,
        ending: match exit {
            (0, 0) => LoggedEnding::Succeeded,
            _ if host == NO_HOST.as_bytes() => LoggedEnding::Unstarted,
            _ => LoggedEnding::Failed,
        },
        command,
    })
}
