//! The pages of tasks that a keeper has lately read.

use indexmap::IndexMap;

use crate::Store;
use crate::page::{JobContext, MALFORMED, Page};
use crate::records::Upload;
use crate::store::Stored;
use crate::tag::{Serial, TaskKey};

/// The memory that they may take. More spares reading pages again when many jobs run at once.
const MOST_BYTES: usize = 32 << 20;

/// The last page that was read of each job, the oldest first.
#[derive(Debug, Default)]
pub(super) struct PageCache {
    pages: IndexMap<Serial, OpenPage>,
    bytes: usize,
}

#[derive(Debug)]
pub(super) struct OpenPage {
    pub(super) page: Page,
    pub(super) context: JobContext,
}

impl PageCache {
    /// The page that has a task of this job, or what is wrong with that as it was submitted.
    pub(super) fn get(
        &mut self,
        store: &Store,
        job: &Upload,
        key: TaskKey,
    ) -> Stored<Result<&OpenPage, String>> {
        if !self.pages.get(&key.job).is_some_and(|open| open.page.has(key.task)) {
            let context = match self.remove(key.job) {
                Some(earlier) => earlier.context,
                None => {
                    let setting = store.definition(key.job)?.setting;
                    JobContext::new(job.id, job.tenant.clone(), setting)
                }
            };
            let (first, packed) = store.page(key)?;
            let page = match Page::read(first, &packed, &context) {
                Ok(page) if page.has(key.task) => page,
                other => return Ok(Err(other.err().unwrap_or(MALFORMED.into()))),
            };
            self.bytes += page.bytes;
            while self.bytes > MOST_BYTES
                && let Some((&oldest, _)) = self.pages.first()
            {
                self.remove(oldest);
            }
            self.pages.insert(key.job, OpenPage { page, context });
        }
        Ok(Ok(&self.pages[&key.job]))
    }

    pub(super) fn remove(&mut self, job: Serial) -> Option<OpenPage> {
        self.pages.shift_remove(&job).inspect(|open| self.bytes -= open.page.bytes)
    }
}
