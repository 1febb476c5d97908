//! Making one task's output from that of a gang's members.
//!
//! What they print is passed on as it comes, in whole lines. The gang's ending is that of the first
//! member to fail, or else that of rank 0.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use spadger_core::Span;
use spadger_wire::task_io::{Exit, Printed, Usage, describe_ending};
use spadger_wire::{Outcome, Payload, Status};

use super::Member;

/// A longer line is passed on in pieces, between which another member's may come.
const LONGEST_LINE: usize = 16 << 10;

/// What a gang has given its source so far, and how it is to end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Transcript {
    parts: u64,
    ran: Span,
    exit: Option<Exit>,
    error: Option<String>,
    /// The largest member's memory, and the time of them all.
    usage: Option<Usage>,
    /// The whole of the last output, if the members are not commands.
    answer: Option<Bytes>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct MemberOutput {
    parts: u64,
    /// The start of a line of its standard output, and of its standard error.
    unfinished: [Bytes; 2],
}

impl Transcript {
    /// Takes part of a command's output, or its ending. Returns the part for the source, if any.
    pub(crate) fn pass_on(
        &mut self,
        member: &mut MemberOutput,
        outcome: &Outcome,
    ) -> Option<Payload> {
        let is_last = outcome.status.is_ending();
        let mut printed = Printed::decode(&outcome.output).unwrap_or_default();
        // After a failover, parts may come a second time.
        if printed.part < member.parts && !is_last {
            return None;
        }
        member.parts += 1;
        for (text, unfinished) in
            [&mut printed.stdout, &mut printed.stderr].into_iter().zip(&mut member.unfinished)
        {
            if !unfinished.is_empty() {
                *text = [&unfinished[..], text].concat().into();
            }
            let line_start = text.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
            let is_kept = !is_last && text.len() - line_start <= LONGEST_LINE;
            *unfinished = Bytes::copy_from_slice(&text.split_off(if is_kept {
                line_start
            } else {
                text.len()
            }));
        }
        if let Some(Usage { peak_memory, cpu_time, files_in, files_out }) = printed.usage {
            let all = self.usage.get_or_insert_default();
            *all = Usage {
                peak_memory: all.peak_memory.max(peak_memory),
                cpu_time: all.cpu_time + cpu_time,
                files_in: all.files_in.max(files_in),
                files_out: all.files_out.max(files_out),
            };
        }
        let Printed { stdout, stderr, returned, .. } = printed;
        if stdout.is_empty() && stderr.is_empty() && returned.is_empty() {
            return None;
        }
        self.parts += 1;
        Some(
            Printed { part: self.parts - 1, stdout, stderr, returned, ..Printed::default() }
                .encode(),
        )
    }

    pub(crate) fn note_time(&mut self, ran: Span) {
        self.ran = self.ran.max(ran);
    }

    /// Has the gang end as this member has. Its name is added to any failure once it `has_run`.
    pub(crate) fn end_as(
        &mut self,
        member: &Member,
        outcome: &Outcome,
        is_command: bool,
        has_run: bool,
    ) {
        if !is_command {
            return self.answer = Some(outcome.output.clone().into_bytes());
        }
        let Printed { exit, error, .. } = Printed::decode(&outcome.output).unwrap_or_default();
        (self.exit, self.error) = (exit, error);
        let Some(hold) = member.hold.as_ref().filter(|_| has_run) else { return };
        let error = self.error.take();
        if outcome.status == Status::Succeeded {
            return;
        }
        let what = describe_ending(outcome.status, exit, error.as_deref());
        self.error = Some(format!("rank {}, on {}: {what}", member.rank, hold.name));
    }

    /// The gang's outcome, which is `bare` but for its time and its output.
    pub(crate) fn finish(self, bare: Outcome) -> Outcome {
        let Self { parts, ran, exit, error, usage, answer } = self;
        let last = Printed { part: parts, exit, error, usage, ..Printed::default() };
        let printed = || if last == Printed::default() { Payload::EMPTY } else { last.encode() };
        Outcome { ran, output: answer.map_or_else(printed, Payload::from), ..bare }
    }
}
