//! Operations with asynchronous buffers, to regions on the host, on a device and reached by RDMA, against a model.

use super::for_seeds;
use super::memory::Layout;
use super::rma::{LENGTH, ORIGIN, Scene};
use crate::base::{Dimension, Element, Operator, Shape, Update};
use crate::protocol::rma::{Location, Signal};

#[test]
fn fenced_operations_take_effect_in_order_and_a_flush_covers_them() {
    for_seeds(0..300, |seed| {
        let mut scene = Scene::with(seed, seed % 2 > 0, seed % 5 > 0, false);
        let (world, remote) = (scene.network.world.clone(), scene.open(scene.regions[0]));
        let (dice, mut model, mut expected) = (&world.dice, vec![0u8; LENGTH], Vec::new());
        let add = Update::new(Operator::Add, Element::Uint8).unwrap();
        for _ in 0..20 {
            let (block, count) = dice.pick(&[(1, 1), (8, 50), (1000, 9), (15_000, 1)]);
            let dimensions = &[Dimension { count: count as u64, stride: 2 * block as i64 }];
            let (shape, offset) = (Shape::Strided { block, dimensions }, 8 + dice.below(100));
            let at = Location { remote, offset: offset as u64, shape };
            let places = (0..block * count).map(|byte| offset + byte + byte / block * block);
            let old: Vec<_> = places.clone().map(|place| model[place]).collect();
            let given: Vec<_> = old.iter().map(|_| dice.below(256) as u8).collect();
            let memory = || {
                let gated = Layout::Gated { on_device: dice.percent(50) };
                let layout =
                    dice.pick(&[Layout::Packed, Layout::Contiguous, Layout::Device, gated]);
                scene.network.memory(given.clone(), layout)
            };
            let (data, mut engine) = (memory(), scene.network.node(ORIGIN));
            let token = data.block;
            let started = match dice.below(3) {
                0 => {
                    let signal = Signal { remote, offset: 0, operator: Operator::Add, value: 1 };
                    let signal = dice.percent(30).then_some(signal);
                    model[0] += u8::from(signal.is_some());
                    places.zip(&given).for_each(|(place, &byte)| model[place] = byte);
                    expected.push((token, given.clone()));
                    engine.put(at, data, signal, Some(token))
                }
                1 => {
                    expected.push((token, old));
                    engine.get(at, data, Some(token))
                }
                _ => {
                    places.zip(&given).for_each(|(at, &it)| model[at] = model[at].wrapping_add(it));
                    expected.push((token, old));
                    engine.accumulate(at, add, Some(memory()), Some(data), Some(token))
                }
            };
            engine.fence(None).unwrap();
            drop(engine);
            scene.note(token, started);
            (0..dice.below(30)).for_each(|_| scene.turn());
        }
        let flush = scene.flush();
        assert!((0..20_000).any(|_| {
            let is_over = scene.error(flush).is_some();
            (!is_over).then(|| scene.turn()).is_none()
        }));
        assert_eq!(scene.error(flush), Some(None));
        assert!(scene.contents(0) == model && !scene.target.has_jobs());
        for (token, bytes) in expected {
            assert_eq!(scene.error(token), Some(None));
            assert!(world.blocks.borrow()[token].bytes == bytes, "operation {token}");
        }
    });
}

#[test]
fn amos_keep_their_order_between_rdma_and_requests() {
    for_seeds(0..300, |seed| {
        let mut scene = Scene::with(seed, false, true, false);
        let (world, remote) = (scene.network.world.clone(), scene.open(scene.regions[0]));
        let (mut value, mut expected) = (0u64, Vec::new());
        for _ in 0..60 {
            let operator = world.dice.pick(&[Operator::Add, Operator::Add, Operator::Multiply]);
            let update = Update::new(operator, Element::Uint64).unwrap();
            let old = scene.network.memory(vec![0; 8], Layout::Contiguous);
            let (token, operands) = (old.block, zerocopy::transmute!([3u64, 0]));
            let mut engine = scene.network.node(ORIGIN);
            let started = engine.atomic((remote, 8), update, operands, Some(old), Some(token));
            drop(engine);
            expected.push((scene.note(token, started), value));
            value = update.combine(value, 3, 0);
            (0..world.dice.pick(&[0, 0, 3, 40])).for_each(|_| scene.turn());
        }
        (0..3000).for_each(|_| scene.turn());
        for (token, old) in expected {
            assert_eq!(scene.error(token), Some(None));
            assert_eq!(world.blocks.borrow()[token].bytes, old.to_le_bytes(), "update {token}");
        }
    });
}
