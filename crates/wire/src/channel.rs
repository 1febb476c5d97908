//! The streams that messages travel on.

/// One of a connection's streams. Its number is that of the QUIC stream, among the sender's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    /// Small frames, which are sent first.
    Control = 0,
    /// Tasks, outcomes, and whatever must keep its place among them.
    Work = 1,
    /// Chunks of blobs and calls to keepers, which are sent last.
    Data = 2,
}

impl Channel {
    /// All, the most urgent first.
    pub const ALL: [Self; 3] = [Self::Control, Self::Work, Self::Data];
}
