//! How an experiment shows its progress, and learns that it is to stop.

/// Whoever is watching an experiment.
pub trait Monitor {
    /// Waits for the next request to stop. Nothing is lost if this is dropped while waiting.
    fn interrupted(&mut self) -> impl Future<Output = ()>;

    /// Offers a line that replaces the last. `text` is called only if it is to be shown.
    fn progress(&mut self, text: impl FnOnce() -> String);

    /// Shows a line that stays.
    fn say(&self, text: &str);

    /// Hears of the schedulers that the next run uses.
    fn fleet_is_ready(&mut self, _schedulers: &[String]) {}
}

/// Runs `work`, unless a request to stop comes first.
pub(crate) async fn unless_interrupted<T>(
    monitor: &mut impl Monitor,
    work: impl Future<Output = T>,
) -> Option<T> {
    tokio::select! {
        biased;
        () = monitor.interrupted() => None,
        result = work => Some(result),
    }
}
