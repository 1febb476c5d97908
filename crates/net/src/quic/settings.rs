//! QUIC's settings, tuned for short messages between nearby hosts.

use std::sync::Arc;
use std::time::Duration;

use quinn_proto::{AckFrequencyConfig, MtuDiscoveryConfig, TransportConfig, VarInt};
use spadger_wire::codec::Channel;

use super::{congestion, round_trip, socket};

/// The largest packet, which only loopback carries. Larger ones are no faster.
pub(super) const LOOPBACK_MTU: u16 = 16_000;
/// What every path carries.
const LEAST_MTU: u16 = 1200;
/// Bytes that a peer may send ahead of what has been read.
const STREAM_WINDOW: u32 = 4 << 20;
/// Bytes that QUIC holds until they are acknowledged. It has a window for each channel, and the
/// connection has no flow control of its own, so work never takes the room that control needs.
const SEND_WINDOW: u64 = Channel::ALL.len() as u64 * STREAM_WINDOW as u64;

pub(super) fn transport(loopback: bool, offload: bool) -> TransportConfig {
    // A lost packet is resent only after the acknowledgement delay, so that sets the tail. Most
    // acknowledgements ride on replies, and the threshold keeps a burst from drawing its own.
    let mut acks = AckFrequencyConfig::default();
    acks.max_ack_delay(Some(Duration::from_millis(1))).ack_eliciting_threshold(VarInt::from_u32(8));

    // A link is quiet until a burst, so the window cannot be left to grow with use.
    let congestion = congestion::Factory::new(if loopback { 1 << 20 } else { 128 << 10 });

    // Loopback's limit is known, and a probe's padding is slow to parse.
    let mut mtu = MtuDiscoveryConfig::default();
    let known_mtu = loopback.then(socket::loopback_payload).flatten();
    let initial_mtu = known_mtu.map_or(LEAST_MTU, |most| most.clamp(LEAST_MTU, LOOPBACK_MTU));
    if known_mtu.is_some() {
        mtu.upper_bound(initial_mtu);
    }

    let mut config = TransportConfig::default();
    config
        // A peer proves a new key on this one stream.
        .max_concurrent_bidi_streams(VarInt::from_u32(1))
        .max_concurrent_uni_streams(VarInt::from_u32(Channel::ALL.len() as u32))
        .stream_receive_window(STREAM_WINDOW.into())
        .send_window(SEND_WINDOW)
        .datagram_receive_buffer_size(None)
        // The link layer decides when a peer is gone.
        .max_idle_timeout(None)
        .initial_rtt(round_trip::INITIAL.into())
        .ack_frequency_config(Some(acks))
        .congestion_controller_factory(Arc::new(congestion))
        .initial_mtu(initial_mtu)
        .mtu_discovery_config(Some(mtu))
        .enable_segmentation_offload(offload);
    config
}
