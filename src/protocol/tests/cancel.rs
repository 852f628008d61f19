//! Operations that are cancelled at any point. The fake's memory panics if it is used afterwards.

use super::fake::id;
use super::for_seeds;
use super::memory::Layout;
use super::rma::{LENGTH, ORIGIN, OWNER, SERVICE, Scene};
use crate::base::{ErrorKind, PeerId};
use crate::protocol::SendMode;
use crate::protocol::rma::RemoteId;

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

/// An ordered origin whose target's service never answers.
fn stopped_target() -> Scene {
    let scene = Scene::with(0, false, false, false);
    scene.network.node(ORIGIN).keep_order();
    scene
}

fn start_access(scene: &Scene, remote: RemoteId, is_put: bool) {
    let (data, at) = (scene.network.memory(vec![1; 8], Layout::Contiguous), (remote, 0).into());
    let mut engine = scene.network.node(ORIGIN);
    if is_put { engine.put(at, data, None, None) } else { engine.get(at, data, None) }.unwrap();
}

/// Sends a message, and returns whether all to that peer have left.
fn send_leaves(scene: &Scene, peer: PeerId) -> bool {
    let data = scene.network.memory(vec![1], Layout::Contiguous);
    let (token, mut engine) = (data.block, scene.network.node(ORIGIN));
    scene.network.note(token, engine.send(peer, 0.into(), data, SendMode::Eager, token));
    (0..20).for_each(|_| _ = engine.progress());
    engine.is_drained(Some(peer))
}

#[test]
fn messages_stop_waiting_once_all_accesses_are_cancelled() {
    for is_fence_started in [false, true] {
        let mut scene = stopped_target();
        let [first, second] = scene.regions.map(|region| scene.open(region));
        start_access(&scene, first, true);
        if is_fence_started {
            scene.network.node(ORIGIN).cancel_accesses(id(OWNER), |remote| remote == second);
            assert!(!send_leaves(&scene, id(OWNER)));
        }
        scene.network.node(ORIGIN).cancel_accesses(id(OWNER), |_| true);
        assert!(send_leaves(&scene, id(OWNER)));
    }
}

#[test]
fn a_message_waits_for_a_get_only_after_a_fence() {
    let mut scene = stopped_target();
    let remote = scene.open(scene.regions[0]);
    // A second endpoint shares the service, as the workers of one memory domain do.
    let other = scene.network.endpoint(ORIGIN, ORIGIN);
    scene.open_as(scene.regions[1], other, id(SERVICE), None);
    start_access(&scene, remote, false);
    assert!(send_leaves(&scene, id(OWNER)));
    scene.network.node(ORIGIN).fence(None).unwrap();
    assert!(!send_leaves(&scene, id(OWNER)));
}
