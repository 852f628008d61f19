//! The abstract name of a worker's status socket. It says all that must be known of a process that
//! does not answer, and the kernel lists it in /proc/net/unix.

use crate::diagnosis::Launch;
use crate::wire::address::WorkerId;
use rustix::net::SocketAddrUnix;
use std::fmt;

const PREFIX: &str = "tagwire-status";

#[derive(Debug, PartialEq)]
pub struct SocketName {
    pub user: u32,
    pub worker: String,
    pub launch: Option<Launch>,
}

/// Gives the id by which snapshots name a worker.
pub fn id_of(worker: &WorkerId) -> String {
    format!("{:016x}", u128::from_le_bytes(*worker) as u64)
}

impl fmt::Display for SocketName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{PREFIX}/{}/{}", self.user, self.worker)?;
        let Some(Launch { job, is_name_local, rank, ranks, local_ranks }) = &self.launch else {
            return Ok(());
        };
        write!(out, "/{job}/{}/{rank}/{ranks}/{local_ranks}", u8::from(*is_name_local))
    }
}

impl SocketName {
    pub fn parse(name: &str) -> Option<Self> {
        let parts: Vec<_> = name.split('/').collect();
        let ([PREFIX, user, worker], rest) = parts.split_first_chunk().map(|it| (*it.0, it.1))?
        else {
            return None;
        };
        let launch = match *rest {
            [] => None,
            [job, is_name_local, rank, ranks, local_ranks] => Some(Launch {
                job: job.into(),
                is_name_local: is_name_local == "1",
                rank: rank.parse().ok()?,
                ranks: ranks.parse().ok()?,
                local_ranks: local_ranks.parse().ok()?,
            }),
            _ => return None,
        };
        Some(Self { user: user.parse().ok()?, worker: worker.into(), launch })
    }

    pub fn address(&self) -> Option<SocketAddrUnix> {
        SocketAddrUnix::new_abstract_name(self.to_string().as_bytes()).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        /// Any user can bind a socket to any name.
        #[test]
        fn any_name_is_refused_or_read_back(rest in "(/([0-9]{0,11}|[a-z.\u{e9}]{0,3})){0,8}") {
            if let Some(name) = SocketName::parse(&format!("{PREFIX}{rest}")) {
                assert_eq!(SocketName::parse(&name.to_string()), Some(name));
            }
        }
    }
}
