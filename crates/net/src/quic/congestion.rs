//! Congestion control: Cubic, with a way past it for the few packets that must not wait.
//!
//! While its window is full and stream data waits, quinn sends nothing: no ping, no acknowledgement
//! and no `CONNECTION_CLOSE`. Only an acknowledgement opens the window, so two ends that have both
//! lost a window's worth would wait for each other.

use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use quinn_proto::RttEstimator;
use quinn_proto::congestion::{Controller, ControllerFactory, Cubic, CubicConfig};

thread_local! {
    /// quinn owns each controller and gives no way to change it, so the exemption is kept here.
    static EXEMPT: Cell<bool> = const { Cell::new(false) };
}

/// Calls `send` with no congestion window and no pacing. What it sends still counts as in flight.
pub(super) fn exempt<R>(send: impl FnOnce() -> R) -> R {
    EXEMPT.set(true);
    let result = send();
    EXEMPT.set(false);
    result
}

/// Makes each connection's controller.
pub(super) struct Factory(Arc<CubicConfig>);

impl Factory {
    pub(super) fn new(initial_window: u64) -> Self {
        let mut config = CubicConfig::default();
        config.initial_window(initial_window);
        Self(Arc::new(config))
    }
}

impl ControllerFactory for Factory {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        Box::new(ExemptingCubic(Cubic::new(Arc::clone(&self.0), now, mtu)))
    }
}

/// Passes on all that [`Cubic`] implements.
#[derive(Clone)]
struct ExemptingCubic(Cubic);

impl Controller for ExemptingCubic {
    fn window(&self) -> u64 {
        if EXEMPT.get() { u64::MAX } else { self.0.window() }
    }

    fn on_ack(
        &mut self,
        now: Instant,
        sent: Instant,
        bytes: u64,
        app_limited: bool,
        rtt: &RttEstimator,
    ) {
        self.0.on_ack(now, sent, bytes, app_limited, rtt);
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, persistent: bool, lost: u64) {
        self.0.on_congestion_event(now, sent, persistent, lost);
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.0.on_mtu_update(mtu);
    }

    fn initial_window(&self) -> u64 {
        self.0.initial_window()
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(self.clone())
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
