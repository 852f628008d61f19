//! The heap that a real worker holds for each peer.

mod common;

use common::*;
use tagwire::internals::address::Address;
use tagwire::*;

fn bytes_each(count: usize, work: impl FnOnce()) -> i64 {
    allocation_counter::measure(work).bytes_current / count as i64
}

#[test]
fn an_endpoint_that_is_not_used_takes_little() {
    const PEERS: usize = 100_000;
    let worker = worker(&[("devices", "lo")]);
    let mut address = Address::decode(worker.address()).unwrap();
    let mut endpoints = Vec::with_capacity(PEERS);
    let each = bytes_each(PEERS, || {
        for rank in 0..PEERS {
            address.identity.id = (rank as u128).to_le_bytes();
            endpoints.push(worker.connect(&address.encode()).unwrap());
        }
    });
    println!("an unused endpoint takes {each} bytes");
    assert!((1..1500).contains(&each));
}

/// After a message of each protocol, each way.
#[test]
fn a_connection_takes_little() {
    const PEERS: usize = 64;
    for (transport, most) in [("shm", 6000), ("tcp", 9000)] {
        let settings = [("transports", transport), ("devices", "lo")];
        let (hub, peers) = (worker(&settings), [(); PEERS].map(|()| worker(&settings)));
        let mut endpoints = Vec::with_capacity(2 * PEERS);
        let each = bytes_each(2 * PEERS, || {
            for (from, to) in peers.iter().flat_map(|peer| [(&hub, peer), (peer, &hub)]) {
                let endpoint = from.connect(to.address()).unwrap();
                for length in LENGTHS {
                    let send = from.start_send(endpoint.id(), 1, vec![0u8; length]);
                    let receive = to.start_receive(Selector::key(1), vec![0u8; length]);
                    drive(&[from, to], || send.is_complete() && receive.is_complete());
                }
                endpoints.push(endpoint);
            }
        });
        println!("each end of a {transport} connection takes {each} bytes");
        assert!((1..most).contains(&each));
    }
}
