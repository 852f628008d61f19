//! `Rights` is a set of bit flags, so safe code can make one with bits that mean nothing.

use tagwire::{Context, ErrorKind, Rights, Settings};

#[test]
fn unknown_rights_are_refused() {
    let worker = Context::new(Settings::default()).worker().unwrap();
    let unknown = Rights::from_bits_retain(9);
    assert_eq!(worker.allocate(8, unknown).err().unwrap().kind(), ErrorKind::InvalidArgument);
    let region = worker.allocate(8, Rights::ALL).unwrap();
    assert_eq!(region.key(unknown).err().unwrap().kind(), ErrorKind::Forbidden);
}
