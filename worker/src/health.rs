//! What has lately gone wrong with this worker, for its log and for those who look on.

use spadger_core::{Span, TenantId, Time, printable};
use spadger_wire::{Trouble, limits};

/// How long a trouble is shown, so that it can still be seen after the run that met it.
const SHOWN_FOR: Span = Span::secs(600);
/// The least time between two lines of the log, since every task may have a cause of its own.
const LOGGED_EVERY: Span = Span::secs(1);

#[derive(Debug, Default)]
pub(crate) struct Health {
    /// When it was, its cause, and the tenant whose tasks that may quote.
    latest: Option<(Time, String, Option<TenantId>)>,
    log_from: Time,
}

impl Health {
    pub(crate) fn note(&mut self, now: Time, cause: &str, tenant: Option<TenantId>) {
        let mut cause = printable(cause);
        cause.truncate(cause.floor_char_boundary(limits::CAUSE));
        let is_new = self.trouble(now).is_none_or(|latest| latest.cause != cause);
        if is_new && now >= self.log_from {
            tracing::warn!("trouble at this worker: {cause}");
            self.log_from = now + LOGGED_EVERY;
        }
        self.latest = Some((now, cause, tenant));
    }

    /// Drops the trouble if it was this tenant's complaint, which it has taken back.
    pub(crate) fn clear(&mut self, tenant: TenantId) {
        if self.latest.take_if(|(.., its)| *its == Some(tenant)).is_some() {
            tracing::info!("a job that had stopped using this worker uses it again");
        }
    }

    pub(crate) fn trouble(&self, now: Time) -> Option<Trouble> {
        let (at, cause, tenant) = self.latest.as_ref().filter(|(at, ..)| now - *at < SHOWN_FOR)?;
        Some(Trouble { cause: cause.clone(), ago: now - *at, tenant: *tenant })
    }
}
