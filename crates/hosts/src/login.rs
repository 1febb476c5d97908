//! Lists of hosts, as GNU parallel writes them: `[SLOTS/][USER@]HOST[:PORT]`.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::net::Ipv6Addr;
use std::path::Path;
use std::str::FromStr;

use encoding_rs::UTF_8;
use spadger_core::excerpt;
use spadger_wire::limits;

/// What stands for this machine.
const HERE: &str = ":";
/// Each host takes an ssh process here. A larger fleet is better run as daemons.
const MOST_HOSTS: usize = 1024;
const MOST_FILE_BYTES: u64 = 1 << 20;

/// One host, and how to log in to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    /// It has nothing that ssh would take for an option, or that the shell of a `ProxyCommand` would act on.
    destination: String,
    port: Option<u16>,
    /// The slots that were given for it, in place of its cores.
    pub(crate) slots: Option<u32>,
}

impl Login {
    /// Reads hosts that are separated by commas.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, String> {
        text.split(',').map(str::trim).filter(|host| !host.is_empty()).map(str::parse).collect()
    }

    /// Reads a file with a host on each line. `#` begins a comment.
    pub fn read_file(path: &Path) -> Result<Vec<Self>, String> {
        let refuse = |cause: String| format!("{}: {cause}", path.display());
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MOST_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|cause| refuse(cause.to_string()))?;
        if bytes.len() as u64 > MOST_FILE_BYTES {
            return Err(refuse("it is over 1 MiB, and so no list of hosts".into()));
        }
        // A byte-order mark overrides UTF-8.
        let (text, ..) = UTF_8.decode(&bytes);
        let mut logins = Vec::new();
        for (index, line) in text.lines().flat_map(|line| line.split('\r')).enumerate() {
            let hosts = line.split('#').next().unwrap_or_default();
            let parsed = Self::parse_list(hosts);
            logins.extend(parsed.map_err(|cause| refuse(format!("line {}: {cause}", index + 1)))?);
        }
        Ok(logins)
    }

    /// `logins`, with each host once.
    pub fn distinct(logins: Vec<Self>) -> Result<Vec<Self>, String> {
        let mut distinct: Vec<Self> = Vec::new();
        for login in logins {
            let is_same = |it: &&Self| it.destination == login.destination && it.port == login.port;
            match distinct.iter().find(is_same) {
                Some(earlier) if *earlier == login => {}
                Some(_) => return Err(format!("{login} is listed twice, with different slots")),
                None if distinct.len() == MOST_HOSTS => {
                    return Err(format!("there are over {MOST_HOSTS} hosts"));
                }
                None => distinct.push(login),
            }
        }
        Ok(distinct)
    }

    /// The words that follow `ssh`, unless it is this machine.
    pub(crate) fn ssh_words(&self) -> Option<Vec<String>> {
        let port = self.port.into_iter().flat_map(|port| ["-p".into(), port.to_string()]);
        (self.destination != HERE).then(|| port.chain([self.destination.clone()]).collect())
    }
}

impl FromStr for Login {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let refuse = |why: &str| format!("`{}` is no host: {why}", excerpt(text, 60));
        let malformed = || {
            refuse(
                "write [SLOTS/][USER@]HOST[:PORT], and put ssh's options in --ssh or ~/.ssh/config",
            )
        };
        let (slots, rest) = match text.split_once('/') {
            Some((slots, rest)) => (Some(slots.parse::<u32>().map_err(|_| malformed())?), rest),
            None => (None, text),
        };
        if slots.is_some_and(|slots| !(1..=limits::SLOTS).contains(&slots)) {
            return Err(refuse(&format!("a host has from 1 to {} slots", limits::SLOTS)));
        }
        if rest == HERE {
            return Ok(Self { destination: HERE.into(), port: None, slots });
        }

        let (user, place) = rest.rsplit_once('@').map_or((None, rest), |(it, at)| (Some(it), at));
        let (host, port) = split_port(place).ok_or_else(malformed)?;
        let is_host = is_name(host, "._-") || host.parse::<Ipv6Addr>().is_ok();
        if !is_host || !user.is_none_or(|user| is_name(user, "._-@+")) || text.len() > limits::NAME
        {
            return Err(malformed());
        }
        let destination = user.map_or(host.into(), |user| format!("{user}@{host}"));
        Ok(Self { destination, port, slots })
    }
}

/// What its worker is called.
impl fmt::Display for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            _ if self.destination == HERE => f.write_str(&spadger_os::hostname()),
            Some(port) => write!(f, "{}:{port}", self.destination),
            None => f.write_str(&self.destination),
        }
    }
}

/// An IPv6 address needs brackets only if a port follows.
fn split_port(place: &str) -> Option<(&str, Option<u16>)> {
    let (host, port) = match place.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
            (host, Some(port.parse().ok().filter(|&port| port > 0)?))
        }
        _ => (place, None),
    };
    Some((host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host), port))
}

fn is_name(text: &str, punctuation: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> String {
        let login: Login = text.parse().unwrap();
        format!("{:?} {}", login.slots, login.ssh_words().unwrap_or_default().join(" "))
    }

    #[test]
    fn a_host_may_have_slots_a_user_and_a_port() {
        assert_eq!(words("a"), "None a");
        assert_eq!(words("8/ann@n1.example.com:2222"), "Some(8) -p 2222 ann@n1.example.com");
        assert_eq!(words("ann@corp@n1"), "None ann@corp@n1");
        assert_eq!(words("2001:db8::1"), "None 2001:db8::1");
        assert_eq!(words("ann@[2001:db8::1]:22"), "None -p 22 ann@2001:db8::1");
        assert_eq!(words("2/:"), "Some(2) ");
    }

    #[test]
    fn no_host_is_an_option_or_shell_code() {
        let options = ["-oProxyCommand=x", "2/-v", "ann@-v", "-l@a", "[-v]", "ssh -p 1 a"];
        let code = ["a;b", "$(a)", "`a`", "a b", "a\nb", "a'", "$USER@a", "a%h", "a|b"];
        let others = ["0/a", "65537/a", "/a", "a:", "a:0", "a:x", "@a", "a@", "@group/a", "4/"];
        for text in options.iter().chain(&code).chain(&others) {
            assert!(text.parse::<Login>().unwrap_err().contains("is no host"), "{text}");
        }
    }

    #[test]
    fn a_file_is_read_as_editors_save_it() {
        let folder = tempfile::tempdir().unwrap();
        let read = |bytes: &[u8]| {
            std::fs::write(folder.path().join("hosts"), bytes).unwrap();
            Login::read_file(&folder.path().join("hosts"))
        };
        let text = "\u{feff}# the lab\r\n a \r\n\r\n4/b # old\rc";
        let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(read(text.as_bytes()), Login::parse_list("a,4/b,c"));
        assert_eq!(read(&utf16), Login::parse_list("a,4/b,c"));
        assert!(read(b"a\nb c\n").unwrap_err().contains("line 2: `b c` is no host"));
    }

    #[test]
    fn a_host_counts_once() {
        let distinct = |text| Login::distinct(Login::parse_list(text).unwrap());
        assert_eq!(distinct("a,b,a,a:22"), Login::parse_list("a,b,a:22"));
        assert_eq!(distinct("2/a,a").unwrap_err(), "a is listed twice, with different slots");
    }
}
