//! Operations that are cancelled at any point. The fake's memory panics if it is used afterwards.

use super::fake::id;
use super::for_seeds;
use super::memory::Layout;
use super::rma::{LENGTH, ORIGIN, OWNER, Scene};
use crate::base::ErrorKind;

#[test]
fn cancelled_operations_need_no_answer_and_leave_the_region_usable() {
    for_seeds(0..200, |seed| {
        let mut scene = Scene::with(seed, seed % 2 > 0, false, false);
        let (world, remote) = (scene.network.world.clone(), scene.open(scene.regions[0]));
        let start = |scene: &Scene, is_put, bytes: Vec<u8>| {
            let data =
                scene.network.memory(bytes, world.dice.pick(&[Layout::Contiguous, Layout::Packed]));
            let (token, at, mut engine) =
                (data.block, (remote, 0).into(), scene.network.node(ORIGIN));
            let started = match is_put {
                true => engine.put(at, data, None, Some(token)),
                false => engine.get(at, data, Some(token)),
            };
            scene.network.note(token, started);
            token
        };
        // They are more than the queue to the target holds.
        let tokens: Vec<_> =
            (0..200).map(|_| start(&scene, world.dice.percent(70), vec![1; LENGTH])).collect();
        (0..world.dice.below(3)).for_each(|_| scene.turn());
        scene.network.node(ORIGIN).cancel_accesses(id(OWNER), |_| true);
        let errors: Vec<_> =
            tokens.iter().map(|&it| scene.network.outcome(it).expect("it is over").error).collect();
        assert!(errors.iter().all(|error| matches!(error, None | Some(ErrorKind::Cancelled))));
        assert!(errors.contains(&Some(ErrorKind::Cancelled)));

        start(&scene, true, vec![2; LENGTH]);
        let flush = scene.network.memory(Vec::new(), Layout::Contiguous).block;
        let started = scene.network.node(ORIGIN).flush(Some(id(OWNER)), false, flush);
        scene.network.note(flush, started);
        (0..2000).for_each(|_| scene.turn());
        assert_eq!(scene.network.outcome(flush).map(|it| it.error), Some(None));
        assert!(scene.contents(0) == [2; LENGTH]);
    });
}
