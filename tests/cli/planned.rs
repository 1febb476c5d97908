//! Planned events lose nothing: drains, and clients that sleep.
