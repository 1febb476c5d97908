//! Carrying a worker's packets through ssh, where UDP does not get through.
//!
//! Each end has a socket for each scheduler. The worker dials the agent's, on loopback, and the fleet's
//! end passes its packets on. They stay encrypted from the worker to the scheduler.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;

use bytes::Bytes;
use tokio::net::UdpSocket;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_local};

use crate::protocol::{Order, Reply};

/// One end. What its sockets receive goes to the other, as messages `M`.
pub(crate) struct Tunnel<M> {
    ports: BTreeMap<SocketAddr, Port>,
    other_end: mpsc::Sender<M>,
}

struct Port {
    socket: Rc<UdpSocket>,
    /// Where packets from the other end go.
    peer: Rc<Cell<Option<SocketAddr>>>,
    reader: JoinHandle<()>,
}

impl<M: 'static> Tunnel<M> {
    pub(crate) fn new(other_end: mpsc::Sender<M>) -> Self {
        Self { ports: BTreeMap::new(), other_end }
    }

    /// Passes on a packet from the other end. As on any network, it may be dropped.
    pub(crate) fn deliver(&self, scheduler: SocketAddr, packet: &[u8]) {
        if let Some(Port { socket, peer, .. }) = self.ports.get(&scheduler)
            && let Some(peer) = peer.get()
        {
            let _ = socket.try_send_to(packet, peer);
        }
    }

    /// The port for `scheduler`, which `open` makes if there is none.
    fn port(
        &mut self,
        scheduler: SocketAddr,
        open: impl FnOnce() -> io::Result<std::net::UdpSocket>,
        wrap: fn(SocketAddr, Bytes) -> M,
    ) -> io::Result<&Port> {
        if !self.ports.contains_key(&scheduler) {
            let socket = open()?;
            socket.set_nonblocking(true)?;
            let peer = Rc::new(Cell::new(socket.peer_addr().ok()));
            let socket = Rc::new(UdpSocket::from_std(socket)?);
            let (own, sender, other_end) = (socket.clone(), peer.clone(), self.other_end.clone());
            let reader = spawn_local(async move {
                let mut buffer = vec![0; 1 << 16];
                loop {
                    // An error is only the echo of an earlier packet that found nobody.
                    let Ok((length, from)) = own.recv_from(&mut buffer).await else { continue };
                    sender.set(Some(from));
                    let packet = wrap(scheduler, Bytes::copy_from_slice(&buffer[..length]));
                    if other_end.send(packet).await.is_err() {
                        return;
                    }
                }
            });
            self.ports.insert(scheduler, Port { socket, peer, reader });
        }
        Ok(&self.ports[&scheduler])
    }
}

impl Tunnel<Reply> {
    /// The address at which the worker finds `scheduler`.
    pub(crate) fn entrance(&mut self, scheduler: SocketAddr) -> io::Result<SocketAddr> {
        let open = || std::net::UdpSocket::bind((Ipv4Addr::LOCALHOST, 0));
        self.port(scheduler, open, Reply::Packet)?.socket.local_addr()
    }
}

impl Tunnel<Order> {
    /// Lets packets out to `scheduler`. A host can have them sent nowhere else.
    pub(crate) fn open_exit(&mut self, scheduler: SocketAddr) -> io::Result<()> {
        let any: IpAddr = if scheduler.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let open = || {
            let socket = std::net::UdpSocket::bind((any, 0))?;
            socket.connect(scheduler).map(|()| socket)
        };
        self.port(scheduler, open, Order::Packet).map(drop)
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.reader.abort();
    }
}
