//! Telling a gang's member where the others are.

use std::net::Ipv4Addr;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use spadger_os::entropy;
use spadger_worker::Membership;
use tokio::net::TcpSocket;

use crate::resource_variables::Variables;

/// They are below those that Linux gives to outgoing connections, and to Kubernetes' services.
const PORTS: Range<u32> = 20_000..30_000;
const MOST_TRIED: usize = 16;

/// A port that nothing uses now, and that this process has not lately given out.
pub(crate) fn spare_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> =
        LazyLock::new(|| u32::from_le_bytes(entropy::bytes()).into());
    let next = || (PORTS.start + NEXT.fetch_add(1, Ordering::Relaxed) % PORTS.len() as u32) as u16;
    let is_free = |&port: &u16| {
        TcpSocket::new_v4().and_then(|it| it.bind((Ipv4Addr::UNSPECIFIED, port).into())).is_ok()
    };
    std::iter::repeat_with(next).take(MOST_TRIED).find(is_free).unwrap_or_else(next)
}

/// The `others` of a member's variables, with those of its gang. The last four are PyTorch's.
pub(crate) fn variables(member: &Membership<'_>, others: &Variables) -> Variables {
    let (rank, size) = (member.rank.to_string(), member.hosts.len().to_string());
    let own = [
        ("SPADGER_RANK", rank.clone()),
        ("SPADGER_GANG_SIZE", size.clone()),
        ("SPADGER_GANG_HOSTS", member.hosts.join(",")),
        ("RANK", rank),
        ("WORLD_SIZE", size),
        ("MASTER_ADDR", member.hosts[0].clone()),
        ("MASTER_PORT", member.port.to_string()),
    ];
    others.iter().cloned().chain(own.map(|(name, value)| (name.into(), value))).collect()
}
