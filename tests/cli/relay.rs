//! A UDP relay on loopback, which stands in for a bad path.

use std::collections::BTreeMap;
use std::net::{SocketAddr, UdpSocket};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

/// Its threads end once it is dropped.
pub(crate) struct Relay {
    pub(crate) address: SocketAddr,
    front: Arc<UdpSocket>,
    buffer: usize,
    /// Larger datagrams are dropped. Zero cuts the path.
    mtu: Arc<AtomicUsize>,
}

impl Relay {
    /// A relay whose sockets have receive buffers of `buffer` bytes.
    pub(crate) fn new(buffer: usize) -> Self {
        let front = bind(buffer);
        Self {
            address: front.local_addr().unwrap(),
            front,
            buffer,
            mtu: Arc::new(usize::MAX.into()),
        }
    }

    pub(crate) fn set_mtu(&self, bytes: usize) {
        self.mtu.store(bytes, Relaxed);
    }

    pub(crate) fn lead_to(&self, server: SocketAddr) {
        let (front, buffer, mtu, mut backs) =
            (self.front.clone(), self.buffer, Arc::downgrade(&self.mtu), BTreeMap::new());
        pump(front.clone(), mtu.clone(), move |bytes, client| {
            let back = backs.entry(client).or_insert_with(|| {
                let (back, front) = (bind(buffer), front.clone());
                pump(back.clone(), mtu.clone(), move |bytes, _| drop(front.send_to(bytes, client)));
                back
            });
            let _ = back.send_to(bytes, server);
        });
    }
}

fn bind(buffer: usize) -> Arc<UdpSocket> {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
    socket2::SockRef::from(&socket).set_recv_buffer_size(buffer).unwrap();
    socket.into()
}

fn pump(
    socket: Arc<UdpSocket>,
    mtu: Weak<AtomicUsize>,
    mut forward: impl FnMut(&[u8], SocketAddr) + Send + 'static,
) {
    std::thread::spawn(move || {
        let mut bytes = vec![0; 1 << 16];
        while let Some(mtu) = mtu.upgrade().map(|mtu| mtu.load(Relaxed)) {
            if let Some((length, from)) =
                socket.recv_from(&mut bytes).ok().filter(|&(length, _)| length <= mtu)
            {
                forward(&bytes[..length], from);
            }
        }
    });
}
