//! What becomes of a framed handler's long answer: it is kept on the worker, or sent in parts.

use bytes::Bytes;
use spadger_core::Span;
use spadger_wire::Status;
use spadger_wire::task_io::Printed;
use spadger_worker::Ending;

use super::answer_file::AnswerFile;
use super::session::Session;
use crate::store::Keeping;

/// The most of an answer that waits in memory to be kept. A longer one is sent.
const MOST_HELD: usize = 256 << 20;

impl<'a> Session<'a> {
    /// Takes the next of a long answer. Python's large results come as files, so any other is sent.
    pub(super) async fn take_part(&mut self, part: Bytes) {
        self.held.push(part);
        let is_held = self.keeping().is_some() && !self.is_python && self.parts == 0;
        if !is_held || self.held.len() * self.held[0].len() > MOST_HELD {
            self.send_held().await;
        }
    }

    /// The ending of a call whose answer ends with `last`, after parts that have been held back.
    pub(super) async fn end_held(&mut self, last: Bytes, ran: Span) -> Ending {
        let pieces = self.held.iter().chain([&last]).cloned().collect();
        if let Some(keeping) = self.keeping()
            && let Some(kept) = keeping.keep(pieces, ran).await
        {
            self.held.clear();
            return kept;
        }
        self.send_held().await;
        Ending { status: Status::Succeeded, ran, output: last.into() }
    }

    /// The ending of a call whose answer is in the file of this name.
    pub(super) async fn end_with_file(&mut self, name: Bytes, ran: Span) -> Result<Ending, String> {
        let folder = self.pipeline.handler.pool.answer_folder();
        let mut file = AnswerFile::take(folder, name, self.keeping(), ran).await?;
        if let Some(kept) = file.kept.take() {
            return Ok(kept);
        }
        while let Some(stdout) = file.next().await? {
            self.send_part(Printed { stdout, ..Printed::default() }).await;
        }
        Ok(Ending::silent(Status::Succeeded, ran))
    }

    fn keeping(&self) -> Option<&'a Keeping> {
        self.pipeline.found.as_ref()?.keeping.as_ref()
    }

    async fn send_held(&mut self) {
        for stdout in std::mem::take(&mut self.held) {
            self.send_part(Printed { stdout, ..Printed::default() }).await;
        }
    }
}
