//! Dropped requests, callbacks and panics.

mod common;

use common::*;
use std::sync::mpsc::channel;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tagwire::*;

/// Runs a closure for each part that it packs or unpacks.
struct Hook<F>(F);

impl<F: FnMut() -> bool + Send> Packer for Hook<F> {
    fn pack(&mut self, _: usize, into: &mut [u8]) -> bool {
        into.fill(1);
        self.0()
    }

    fn unpack(&mut self, _: usize, _: &[u8]) -> bool {
        self.0()
    }
}

/// Data, and a way to see whether it was freed.
fn watched(length: usize) -> (impl Layout, Weak<bool>) {
    let token = Arc::new(true);
    let watcher = Arc::downgrade(&token);
    (Packed { length, packer: Hook(move || *token) }, watcher)
}

#[test]
fn handles_cross_threads() {
    fn check<T: Send + Sync>() {}
    check::<(Worker, Endpoint, Message, Request<Vec<u8>>, Canceller<Strided>)>();
}

#[test]
fn a_dropped_receive_is_cancelled_and_a_dropped_send_goes_on() {
    on_each(&PATHS, |pair| {
        let ((room, receiving), (message, sending)) = (watched(LARGE), watched(LARGE));
        drop(pair.receive(1, room));
        drop(pair.send(1, message));
        assert_eq!((receiving.strong_count(), sending.strong_count()), (0, 1));
        assert!(pair.finish(pair.receive(1, vec![0u8; LARGE])).data == vec![1; LARGE]);
        pair.drive(|| sending.strong_count() == 0);
    });
}

#[test]
fn a_matched_receive_keeps_its_data_when_dropped_or_forgotten() {
    on_each(&PATHS, |pair| {
        let sends = [(); 3].map(|()| pair.send(1, pattern(LARGE)));
        pair.settle();
        drop(pair.receive(1, vec![0u8; LARGE]));
        std::mem::forget(pair.receive(1, vec![0u8; LARGE]));
        drop(pair.receiver.claim(Selector::ANY, LIMIT).unwrap().unwrap());
        assert!(sends.into_iter().all(|send| pair.finish(send).result.is_ok()));
    });
}

#[test]
fn pending_operations_end_with_their_worker() {
    on_each(&PATHS, |pair| {
        let ((message, sending), (tell, told)) = (watched(LARGE), channel());
        pair.send(1, message);
        let endpoint = pair.receiver.connect(pair.receiver.address()).unwrap();
        let receive = pair.receiver.start_receive(Selector::key(2), vec![0u8]);
        let canceller = receive.on_completion(move |worker, completion| {
            drop(endpoint);
            tell.send((worker.is_none(), kind(completion.result))).unwrap();
        });
        drop(pair);
        assert_eq!(
            (told.try_recv(), sending.strong_count()),
            (Ok((true, ErrorKind::Cancelled)), 0)
        );
        canceller.cancel().unwrap();
    });
}

#[test]
fn a_callback_may_call_its_worker_and_drop_a_handle() {
    on_each(&PATHS, |pair| {
        let ((tell, told), handle) = (channel(), pair.receiver.clone());
        pair.receive(1, vec![0u8]).on_completion(move |worker, Completion { data, result, .. }| {
            drop(handle);
            worker.unwrap().send(result.unwrap().peer, 2, &data).unwrap();
            tell.send(worker.unwrap().receive(Selector::key(3), &mut [], LIMIT)).unwrap();
        });
        pair.send(1, vec![7u8]);
        pair.send(3, vec![0u8; 0]);
        assert_eq!(pair.finish(pair.sender.start_receive(Selector::key(2), vec![0u8])).data, [7]);
        told.try_recv().unwrap().unwrap();
    });
}

#[test]
fn a_callback_runs_at_once_on_a_complete_request_and_on_a_cancel() {
    on_each(&[Path::Own], |pair| {
        let (tell, told) = channel();
        let report = |request: Request<Vec<u8>>| {
            let tell = tell.clone();
            request.on_completion(move |_, completion| tell.send(completion.result).unwrap())
        };
        report(pair.send(1, vec![7]));
        told.try_recv().unwrap().unwrap();
        report(pair.receive(2, vec![0])).cancel().unwrap();
        assert_eq!(kind(told.try_recv().unwrap()), ErrorKind::Cancelled);
    });
}

#[test]
fn panics_in_callbacks_and_packers_leave_the_worker_usable() {
    on_each(&PATHS, |pair| {
        let panicking = |length| Packed { length, packer: Hook(|| panic!("planted")) };
        pair.receive(1, vec![0u8]).on_completion(|_, _| panic!("planted"));
        pair.send(1, vec![0u8]);
        let (send, receive) = (pair.send(2, panicking(LARGE)), pair.receive(2, panicking(LARGE)));
        assert_eq!(kind(pair.finish(send).result), ErrorKind::Packing);
        assert_eq!(kind(pair.finish(receive).result), ErrorKind::Packing);
        pair.settle();
    });
}

#[test]
fn a_packer_that_calls_its_worker_is_refused() {
    on_each(&PATHS, |pair| {
        let worker = pair.sender.clone();
        let refused = move || {
            kind(worker.receive(Selector::ANY, &mut [], Duration::ZERO))
                == ErrorKind::InvalidArgument
        };
        pair.finish(pair.send(1, Packed { length: 8, packer: Hook(refused) })).result.unwrap();
    });
}
