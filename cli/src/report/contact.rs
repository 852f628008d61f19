//! What a process needs to reach the collector. adapters/report/collector.c reads it.

use std::fmt;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpStream};
use std::os::unix::fs::MetadataExt;

use rustix::rand::{GetRandomFlags, getrandom};

/// The recorder has room for this many.
const MOST_ADDRESSES: usize = 32;

/// Its parts are divided by slashes. Launchers split lists of variables at other signs.
pub struct Contact(String);

fn token() -> io::Result<String> {
    let mut bytes = [0; 16];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

fn addresses() -> Vec<String> {
    let all = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    let mut usable: Vec<_> =
        all.filter(|it| !it.is_loopback() && !it.is_link_local()).map(|it| it.ip()).collect();
    usable.sort_by_key(IpAddr::is_ipv6);
    usable.iter().take(MOST_ADDRESSES).map(IpAddr::to_string).collect()
}

impl Contact {
    /// Describes this process, which listens on `port` for the job that `job_pid` leads.
    pub fn new(job_pid: u32, port: u16) -> io::Result<Self> {
        let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        let [network, time, pids] = ["net", "time", "pid"].map(|kind| {
            std::fs::metadata(format!("/proc/self/ns/{kind}")).map_or(0, |it| it.ino())
        });
        let place = format!("{}/{network}/{time}/{pids}", boot_id.trim());
        let (greeting, secret, addresses) = (token()?, token()?, addresses().join("+"));
        Ok(Self(format!("{greeting}/{secret}/{job_pid}/{port}/{place}/{addresses}")))
    }

    pub fn parse(line: &str) -> Option<Self> {
        (line.split('/').count() == 9).then(|| Self(line.into()))
    }

    fn part(&self, index: usize) -> &str {
        self.0.split('/').nth(index).unwrap_or_default()
    }

    /// The collector sends this first, to show that it is the job's.
    pub fn greeting(&self) -> &str {
        self.part(0)
    }

    /// Every line to the collector starts with this.
    pub fn secret(&self) -> &str {
        self.part(1)
    }

    /// Ends the collector in silence, since the job could not be started.
    pub fn dismiss(&self) {
        let port = self.part(3).parse().unwrap_or_default();
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).and_then(|mut link| {
            writeln!(link, "{}quit", self.secret())?;
            link.read_to_end(&mut Vec::new())
        });
    }
}

impl fmt::Display for Contact {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}
