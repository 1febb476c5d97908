//! UDP sockets, with large buffers and batched system calls.

use std::cell::{Cell, RefCell};
use std::io::{self, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;
use std::task::{Context, Poll};

use bytes::BytesMut;
use quinn_proto::EcnCodepoint;
use quinn_udp::{RecvMeta, UdpSocketState};
use socket2::{Domain, Protocol, Type};
use tokio::io::unix::AsyncFd;

/// The buffer asked for in each direction. The default drops packets in a burst.
const BUFFER: usize = 4 << 20;
/// Buffers filled by one system call, and the most that the kernel coalesces into each.
const BATCH: usize = 16;
const MAX_COALESCED: usize = 1 << 16;
/// The most bytes that one send may be segmented from.
const MAX_SEGMENTED: usize = 65_000;

thread_local! {
    /// Shared by all the nodes of a loop. Only the pages that are used take memory.
    static INBOX: RefCell<Vec<u8>> = RefCell::new(vec![0; BATCH * MAX_COALESCED]);
}

/// Where a scheduler is to listen.
#[derive(Debug)]
pub struct Listener {
    /// One in memory has none.
    socket: Option<UdpSocket>,
    address: SocketAddr,
}

impl Listener {
    /// Binds `address`. Port 0 picks a free one.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = bind(address)?;
        Ok(Self { address: socket.local_addr()?, socket: Some(socket) })
    }

    pub(crate) fn unbound(address: SocketAddr) -> Self {
        Self { socket: None, address }
    }

    /// The address that was bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

/// The receive buffer that the system grants a socket, and the one that is asked for.
pub fn socket_buffer_bytes() -> io::Result<(usize, usize)> {
    let reported =
        socket2::SockRef::from(&bind((Ipv4Addr::LOCALHOST, 0).into())?).recv_buffer_size()?;
    // Linux reports double, to cover its own bookkeeping.
    Ok((reported / 2, BUFFER))
}

/// The most bytes that one datagram carries over loopback, if the system says.
pub(super) fn loopback_payload() -> Option<u16> {
    /// Those of IPv6 and UDP.
    const HEADERS: u32 = 48;
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).ok()?;
    socket.connect(socket.local_addr().ok()?).ok()?;
    let mtu = rustix::net::sockopt::ip_mtu(&socket).ok()?;
    Some(mtu.saturating_sub(HEADERS).try_into().unwrap_or(u16::MAX))
}

fn bind(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket =
        socket2::Socket::new(Domain::for_address(address), Type::DGRAM, Some(Protocol::UDP))?;
    // These are wishes. A system that refuses them still works, with more loss or one family.
    let _ = socket.set_recv_buffer_size(BUFFER);
    let _ = socket.set_send_buffer_size(BUFFER);
    if address.is_ipv6() {
        let _ = socket.set_only_v6(false);
    }
    socket.bind(&address.into())?;
    Ok(socket.into())
}

pub(super) struct Socket {
    io: AsyncFd<OwnedFd>,
    state: UdpSocketState,
    bound_to: IpAddr,
    /// The last kind of failure to send that the user was warned of.
    warned_of: Cell<Option<io::ErrorKind>>,
}

pub(super) struct Datagram {
    pub(super) from: SocketAddr,
    pub(super) to: Option<IpAddr>,
    pub(super) ecn: Option<EcnCodepoint>,
    pub(super) bytes: BytesMut,
}

impl Socket {
    pub(super) fn listening(listener: Listener) -> io::Result<Self> {
        let socket = listener.socket.ok_or(io::ErrorKind::NotConnected)?;
        let state = UdpSocketState::new((&socket).into())?;
        let io = spadger_os::async_fd::watch(socket.into())?;
        Ok(Self { io, state, bound_to: listener.address.ip(), warned_of: Cell::new(None) })
    }

    /// A socket to dial `remote` from.
    pub(super) fn dialling(remote: SocketAddr) -> io::Result<Self> {
        Self::listening(Listener::bind((source_for(remote), 0).into())?)
    }

    /// Whether a further dial, to `remote`, may use this socket too.
    ///
    /// Linux charges a socket for the packets that wait for a neighbour's address to resolve, so a
    /// few dead hosts would fill its buffer and silence the live ones. Loopback has no neighbours.
    pub(super) fn can_share_with(&self, remote: SocketAddr) -> bool {
        remote.ip().is_loopback() && self.bound_to == source_for(remote)
    }

    /// Whether packets that have yet to leave this host take half of the send buffer.
    #[allow(unsafe_code, reason = "neither std, socket2 nor rustix has SIOCOUTQ")]
    pub(super) fn is_half_full(&self) -> bool {
        use std::os::fd::AsRawFd;

        let mut queued: libc::c_int = 0;
        // SAFETY: the descriptor is open, and this request writes one `int` through the pointer.
        let result = unsafe { libc::ioctl(self.io.as_raw_fd(), libc::TIOCOUTQ, &raw mut queued) };
        let size = socket2::SockRef::from(self.io.get_ref()).send_buffer_size();
        result == 0 && size.is_ok_and(|size| queued as usize > size / 2)
    }

    /// How many packets of `mtu` bytes one system call can send.
    pub(super) fn segments(&self, mtu: u16) -> usize {
        self.state.max_gso_segments().min(MAX_SEGMENTED / usize::from(mtu))
    }

    /// Passes on about `enough` datagrams, and returns whether more are waiting.
    pub(super) fn receive(
        &self,
        cx: &mut Context<'_>,
        enough: usize,
        mut take: impl FnMut(Datagram),
    ) -> bool {
        for _ in 0..enough.div_ceil(BATCH) {
            let Poll::Ready(Ok(mut ready)) = self.io.poll_read_ready(cx) else { return false };
            match INBOX.with_borrow_mut(|inbox| self.receive_batch(inbox, &mut take)) {
                Ok(BATCH) => {}
                // A short batch emptied the socket, which saves the call that would find that out.
                Ok(_) => ready.clear_ready(),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => ready.clear_ready(),
                Err(_) => {}
            }
        }
        true
    }

    fn receive_batch(
        &self,
        inbox: &mut [u8],
        take: &mut impl FnMut(Datagram),
    ) -> io::Result<usize> {
        let mut chunks = inbox.chunks_mut(MAX_COALESCED);
        let mut buffers: [_; BATCH] =
            std::array::from_fn(|_| IoSliceMut::new(chunks.next().unwrap_or_default()));
        let mut metas = [RecvMeta::default(); BATCH];
        let count = self.state.recv(self.io.get_ref().into(), &mut buffers, &mut metas)?;
        for (meta, buffer) in metas.iter().zip(&buffers).take(count) {
            let ecn = meta.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8));
            for bytes in buffer[..meta.len].chunks(meta.stride.max(1)) {
                take(Datagram { from: meta.addr, to: meta.dst_ip, ecn, bytes: bytes.into() });
            }
        }
        Ok(count)
    }

    pub(super) fn send(&self, transmit: &quinn_proto::Transmit, buffer: &[u8]) -> io::Result<()> {
        let packets = quinn_udp::Transmit {
            destination: transmit.destination,
            ecn: transmit.ecn.and_then(|ecn| quinn_udp::EcnCodepoint::from_bits(ecn as u8)),
            contents: &buffer[..transmit.size],
            segment_size: transmit.segment_size,
            src_ip: transmit.src_ip,
        };
        match self.state.try_send(self.io.get_ref().into(), &packets) {
            // A probe for a larger MTU has found the limit.
            Err(error) if error.raw_os_error() == Some(libc::EMSGSIZE) => Ok(()),
            result => result,
        }
    }

    /// Tells the user that a packet could not be sent, unless the last warning said the same.
    pub(super) fn warn(&self, remote: SocketAddr, error: &io::Error) {
        if self.warned_of.replace(Some(error.kind())) == Some(error.kind()) {
            return;
        }
        match error.kind() {
            io::ErrorKind::WouldBlock => tracing::warn!(
                "packets to {remote} are being dropped: the socket's send buffer is full"
            ),
            _ => tracing::warn!("packets to {remote} cannot be sent: {error}"),
        }
    }
}

/// How many datagrams `transmit` is cut into.
pub(super) fn datagrams(transmit: &quinn_proto::Transmit) -> u64 {
    transmit.segment_size.map_or(1, |size| transmit.size.div_ceil(size)) as u64
}

/// A socket that only dials loopback stays off the network.
fn source_for(remote: SocketAddr) -> IpAddr {
    match (remote.is_ipv4(), remote.ip().is_loopback()) {
        (true, true) => Ipv4Addr::LOCALHOST.into(),
        (true, false) => Ipv4Addr::UNSPECIFIED.into(),
        (false, true) => Ipv6Addr::LOCALHOST.into(),
        (false, false) => Ipv6Addr::UNSPECIFIED.into(),
    }
}
