//! Both queues against plain lists, under seeded random traffic.

use super::posted::{Posted, PostedEntry};
use super::unexpected::Unexpected;
use crate::base::{Envelope, Handle, Key, PeerId, Selector};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Debug)]
enum Step {
    Arrive(Key, PeerId),
    Post(Selector),
    Probe(Selector),
    Cancel(usize),
    Lose(PeerId),
}

/// `tags` sets how rare a match is, and so how deep the queues grow.
fn steps(tags: u64, wild: u32) -> impl Strategy<Value = Vec<Step>> {
    let key = || (0..2u64, 0..tags).prop_map(|(high, low)| Key::new(high << 32, low));
    let peer = || (0..3usize).prop_map(PeerId::first);
    let selector = || {
        let mask = prop_oneof![
            40 => Just(Key::ALL),
            wild => (0..2u64, 0..32u64).prop_map(|(high, low)| Key::new(high << 32, !low)),
            wild => Just(Key::new(!0, 0)),
        ];
        (key(), mask, prop::option::weighted(if wild == 0 { 0.9999 } else { 0.5 }, peer()))
            .prop_map(|(key, mask, source)| Selector { key, mask, source })
    };
    let burst = prop_oneof![
        8 => prop::collection::vec((key(), peer()).prop_map(|(key, from)| Step::Arrive(key, from)), 1..40),
        8 => prop::collection::vec(selector().prop_map(Step::Post), 1..40),
        2 => prop::collection::vec(selector().prop_map(Step::Probe), 1..20),
        2 => prop::collection::vec(any::<usize>().prop_map(Step::Cancel), 1..40),
        1 => peer().prop_map(|peer| vec![Step::Lose(peer)]),
    ];
    prop::collection::vec(burst, 1..60).prop_map(|bursts| bursts.concat())
}

fn agree(steps: Vec<Step>) {
    let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
    let mut receives: Vec<PostedEntry<usize>> = Vec::new();
    let mut messages: Vec<Envelope> = Vec::new();
    let mut handles: Vec<(Handle, usize)> = Vec::new();
    for (number, step) in steps.into_iter().enumerate() {
        match step {
            Step::Arrive(key, peer) => {
                let at = receives.iter().position(|entry| entry.selector.accepts(key, peer));
                let tried = (number % 3 > 0).then(|| {
                    posted.try_take_match(key, peer, |receive| (number % 5 > 0).then_some(*receive))
                });
                assert_eq!(
                    tried.flatten().or_else(|| posted.take_match(key, peer)),
                    at.map(|at| receives.remove(at).receive)
                );
                if at.is_none() {
                    messages.push(Envelope { key, peer, length: number });
                    unexpected.push(Envelope { key, peer, length: number }, ());
                }
            }
            Step::Post(selector) | Step::Probe(selector) => {
                let at = messages.iter().position(|sent| selector.accepts(sent.key, sent.peer));
                let slot = unexpected.find(&selector);
                assert_eq!(
                    slot.and_then(|slot| unexpected.queue().at(slot)).map(|entry| entry.envelope),
                    at.map(|at| messages[at])
                );
                match (step, slot.zip(at)) {
                    (Step::Probe(_), _) => {}
                    (_, Some((slot, at))) => {
                        assert_eq!(unexpected.remove(slot).envelope, messages.remove(at))
                    }
                    (_, None) => {
                        receives.push(PostedEntry { selector, receive: number });
                        handles.push((posted.push(&selector, number), number));
                    }
                }
            }
            Step::Cancel(choice) if !handles.is_empty() => {
                let (handle, receive) = handles[choice % handles.len()];
                let at = receives.iter().position(|entry| entry.receive == receive);
                assert_eq!(posted.take(handle), at.map(|at| receives.remove(at)));
            }
            Step::Cancel(_) => {}
            Step::Lose(peer) => {
                let named = |selector: &Selector| selector.source == Some(peer);
                let (failed, rest): (Vec<_>, _) =
                    receives.iter().partition(|entry| named(&entry.selector));
                assert_eq!(posted.take_all(named), failed);
                receives = rest;
            }
        }
        assert_eq!(posted.is_empty(), receives.is_empty());
        assert_eq!(unexpected.is_empty(), messages.is_empty());
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(200)
    })]

    #[test]
    fn few_keys(steps in steps(3, 4)) { agree(steps) }

    #[test]
    fn deep_queues(steps in steps(200, 1)) { agree(steps) }

    #[test]
    fn one_class(steps in steps(200, 0)) { agree(steps) }

    #[test]
    fn many_masks(steps in steps(200, 40)) { agree(steps) }
}
