//! Active messages, streams, and the pollable descriptor.

mod common;

use common::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::sync::mpsc::{Receiver, channel};
use tagwire::*;

const BOTH: &[Path] = &[Path::Shm, Path::Tcp];

fn collect(worker: &Worker, number: u32) -> Receiver<ActiveMessage> {
    let (post, inbox) = channel();
    worker.set_handler(number, move |_, message| post.send(message).unwrap()).unwrap();
    inbox
}

fn next<T>(pair: &Pair, inbox: &Receiver<T>) -> T {
    let mut found = None;
    pair.drive(|| {
        found = inbox.try_recv().ok();
        found.is_some()
    });
    found.unwrap()
}

#[test]
fn active_messages_come_in_order_whenever_their_handler_is_set() {
    on_each(BOTH, |pair| {
        let lengths = [0, 8, 1000, 7000, 8192, 20_000, 70_000, LARGE];
        let cases = || lengths.into_iter().flat_map(|length| [0, 5, 1024].map(|h| (h, length)));
        for (number, late) in [(1, false), (u32::MAX, true)] {
            let inbox = (!late).then(|| collect(&pair.receiver, number));
            let send = |(header, length)| {
                let header = pattern(header);
                pair.sender.start_send_active(pair.to.id(), number, &header, pattern(length))
            };
            let sends: Vec<_> = cases().map(send).collect();
            pair.settle();
            let inbox = inbox.unwrap_or_else(|| collect(&pair.receiver, number));
            for (send, (header, length)) in sends.into_iter().zip(cases()) {
                let message = next(&pair, &inbox);
                let Envelope { key, peer, length: found, .. } = message.envelope;
                assert_eq!((key.low, peer, found), (number.into(), pair.from.id(), length));
                assert_eq!(message.header, pattern(header));
                let bytes = match message.payload {
                    Payload::Bytes(bytes) => bytes,
                    Payload::Message(rest) => pair.finish(rest.start_receive(vec![0; length])).data,
                };
                assert!(bytes == pattern(length), "{header} and {length} bytes");
                pair.finish(send).result.unwrap();
            }
        }
        let send = pair.sender.start_send_active(pair.to.id(), 1, &[0; 1025], pattern(1));
        assert_eq!(kind(pair.finish(send).result), ErrorKind::InvalidArgument);
    });
}

#[test]
fn a_handler_picks_the_buffer_or_panics() {
    on_each(BOTH, |pair| {
        let (post, inbox) = channel();
        let handler = move |_: &Worker, message: ActiveMessage| {
            assert!(message.header.is_empty(), "a panic on purpose");
            let (Payload::Message(rest), post) = (message.payload, post.clone()) else { return };
            let receive = rest.start_receive(vec![0u8; message.envelope.length]);
            receive.on_completion(move |_, done| post.send(done.data).unwrap());
        };
        pair.receiver.set_handler(1, handler).unwrap();
        for header in [&b"panic"[..], b""] {
            let send = pair.sender.start_send_active(pair.to.id(), 1, header, pattern(LARGE));
            pair.finish(send).result.unwrap();
        }
        assert!(next(&pair, &inbox) == pattern(LARGE));
        let Pair { receiver, from, .. } = pair;
        drop(receiver);
        assert_eq!(kind(from.path()), ErrorKind::InvalidArgument, "the handler keeps its worker");
    });
}

fn write(pair: &Pair, bytes: &[u8]) -> Request<Vec<u8>> {
    pair.sender.start_send_stream(pair.to.id(), bytes.into())
}

fn read(pair: &Pair, length: usize, fully: bool) -> Request<Vec<u8>> {
    pair.receiver.start_receive_stream(pair.from.id(), vec![0; length], fully)
}

#[test]
fn a_stream_ignores_cuts_and_waits_for_its_reader() {
    on_each(BOTH, |pair| {
        let all = pattern(3 * LARGE + 17);
        let cuts = [0, 1, 1, 8, 4099, 70_001, 2 * LARGE + 3, all.len()];
        let sends: Vec<_> = cuts.windows(2).map(|cut| write(&pair, &all[cut[0]..cut[1]])).collect();
        pair.settle();
        assert!(!sends.last().unwrap().is_complete());
        let mut got = Vec::<u8>::new();
        let reads = [(3, true), (LARGE + 5, true), (777, false), (300_001, false)];
        for (length, fully) in reads.into_iter().cycle().take(1000) {
            let length = length.min(all.len() - got.len());
            let done = pair.finish(read(&pair, length, fully));
            assert_eq!(done.result.unwrap().length, done.length);
            assert!(done.length == length || !fully && done.length > 0);
            got.extend(&done.data[..done.length]);
        }
        assert!(got == all);
        for send in sends {
            pair.finish(send).result.unwrap();
        }
    });
}

#[test]
fn a_cancelled_stream_receive_counts_what_it_took() {
    on_each(BOTH, |pair| {
        let receive = read(&pair, 10, true);
        pair.finish(write(&pair, b"abc")).result.unwrap();
        pair.settle();
        receive.cancel().unwrap();
        let done = pair.finish(receive);
        assert_eq!(&done.data[..done.length], b"abc");
        assert_eq!(kind(done.result), ErrorKind::Cancelled);
        write(&pair, b"de");
        assert_eq!(pair.finish(read(&pair, 2, true)).data, b"de");
    });
}

#[test]
fn a_stream_is_closed_after_its_last_byte() {
    on_each(BOTH, |pair| {
        let all = pattern(LARGE / 2);
        write(&pair, &all);
        assert!(attended(&pair.receiver, || pair.to.disconnect(LIMIT)).unwrap());
        pair.drive(|| pair.from.path().is_err());
        assert_eq!(pair.finish(read(&pair, 5, true)).data, all[..5]);
        for rest in [&all[5..], &[]] {
            let done = pair.finish(read(&pair, LARGE, true));
            assert!(done.data[..done.length] == *rest);
            assert_eq!(kind(done.result), ErrorKind::Closed);
        }
    });
}

fn is_readable(worker: &Worker, seconds: i64) -> bool {
    let descriptor = worker.descriptor().unwrap();
    let limit = Timespec { tv_sec: seconds, tv_nsec: 0 };
    poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&limit)).unwrap() == 1
}

#[test]
fn the_descriptor_is_readable_for_a_message_and_for_a_wake() {
    on_each(BOTH, |pair| {
        let worker = &pair.receiver;
        let quieten = || pair.drive(|| worker.arm().unwrap() && !is_readable(worker, 0));
        for _ in 0..3 {
            let receive = pair.receive(1, vec![0u8; 8]);
            quieten();
            let send = pair.send(1, pattern(8));
            drive(&[&pair.sender], || send.is_complete() && is_readable(worker, 0));
            assert_eq!(pair.finish(receive).data, pattern(8));

            quieten();
            std::thread::scope(|scope| drop(scope.spawn(|| worker.wake())));
            assert!(is_readable(worker, 0));
            assert!(!worker.arm().unwrap());
        }
    });
}

#[test]
fn messages_wait_again_once_their_handler_is_removed() {
    on_each(BOTH, |pair| {
        let first = collect(&pair.receiver, 1);
        pair.receiver.remove_handler(1).unwrap();
        let _send = pair.sender.start_send_active(pair.to.id(), 1, b"kept", Vec::<u8>::new());
        pair.settle();
        assert!(first.try_recv().is_err());
        assert_eq!(next(&pair, &collect(&pair.receiver, 1)).header, b"kept");
    });
}

#[test]
fn a_panic_in_a_raw_handler_takes_back_a_blocking_receive() {
    let mut options = raw::WorkerOptions::default();
    options.thread_safe = true;
    let context = Context::new(Settings::default());
    // SAFETY: it is thread-safe.
    let worker = unsafe { raw::Worker::new(&context, options) }.unwrap();
    worker.set_handler(1, Some(std::sync::Arc::new(|_| panic!("planted")))).unwrap();
    let sender = context.worker_on("sender", "lo").unwrap();
    let to = sender.connect(worker.address()).unwrap();
    let _send = sender.start_send_active(to.id(), 1, b"", Vec::<u8>::new());
    // SAFETY: it is empty.
    let nowhere = || unsafe { raw::Bytes::new(std::ptr::null(), 0) }.into();
    let receive = || worker.receive_blocking(&Selector::ANY, nowhere(), 10_000_000_000);
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(receive)).is_err());
    sender.send(to.id(), 7, b"").unwrap();
    assert_eq!(receive().unwrap().key, Key::from(7));
}
