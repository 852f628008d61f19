//! The wire-up: the two sides exchange addresses and tokens, and each sends the other a trial.
//!
//! A side sends a step once it has heard the one before, and decides once it has both sent and
//! heard a step of which either says that it failed, or the last. So both decide the same.

use super::plugin::text;
use super::state::Connection;
use super::worker::{Ofi, Opened, WireupState};
use crate::base::{PeerId, Result};
use crate::sys::clock::{self, SECOND};
use crate::sys::host;
use crate::transport::{AuxiliaryLink, Wireup, WireupEvent};
use crate::wire::ofi::{FAILED, INSERTED, OFFER, Offer, PROVEN, TRIAL, Token};
use zerocopy::{FromBytes, IntoBytes};

/// A provider may have to connect before the trial can leave.
const TRIAL_TIME: u64 = 10 * SECOND;
const OUT_OF_TURN: &str = "a wire-up message out of turn";

impl Ofi {
    pub(super) fn begin(
        &mut self,
        peer: PeerId,
        name: String,
        auxiliary: Box<dyn AuxiliaryLink>,
    ) -> Result<()> {
        let secret = u64::from_ne_bytes(host::random()?).into();
        let (token, mut offer) =
            (Token { secret, index: (peer.index() as u32).into() }, Vec::new());
        self.open_engine();
        if let Some(Opened { shared, domain, task, .. }) = &self.opened {
            let mut engine = shared.lock();
            offer.extend(Offer { token, provider: domain.provider }.as_bytes());
            offer.extend(engine.endpoint.address());
            if let Some(retired) = engine.connections.0.get(peer.index()) {
                let retired = retired.peer;
                engine.forget(retired);
                engine.retired.retain(|&(other, _)| other != retired);
            }
            engine.connections.0.insert(
                peer.index(),
                Box::new(Connection {
                    peer,
                    name,
                    auxiliary,
                    is_wired_up: false,
                    ending: None,
                    trial_problem: None,
                    address: None,
                    token,
                    their_token: Token::default(),
                    is_listed: false,
                    outbound: Default::default(),
                    inbound: Default::default(),
                    origin: Default::default(),
                    target: Default::default(),
                }),
            );
            drop(engine);
            task.wake();
        }
        self.peers += 1;
        self.wireups.insert(peer, WireupState::default());
        self.tell(peer, self.problem.clone().map_or(Ok(offer), Err));
        Ok(())
    }

    /// Sends the next step, with its payload or with the reason why it has failed.
    fn tell(&mut self, peer: PeerId, outcome: std::result::Result<Vec<u8>, String>) {
        let Some(wireup) = self.wireups.get_mut(&peer) else { return };
        wireup.told += 1;
        let words = [wireup.told, if outcome.is_ok() { 0 } else { FAILED }];
        let payload =
            outcome.unwrap_or_else(|why| wireup.problem.get_or_insert(why).clone().into());
        self.wireup_events.push_back((peer, WireupEvent::Send { words, payload }));
    }

    fn take_offer(
        &self,
        peer: PeerId,
        offer: Offer,
        address: &[u8],
    ) -> std::result::Result<(), String> {
        let Some(Opened { shared, domain, .. }) = &self.opened else { return Ok(()) };
        if offer.provider != domain.provider {
            let theirs = text(&offer.provider).replace(char::is_control, " ");
            return Err(format!("the providers differ: {} and {theirs}", text(&domain.provider)));
        }
        let mut engine = shared.lock();
        let table = engine.endpoint.table;
        let inserted = engine.endpoint.insert(address);
        let address =
            inserted.map_err(|it| format!("fi_av_insert has failed: {}", table.explain(it)))?;
        if let Some(connection) = engine.connections.get(peer) {
            (connection.address, connection.their_token) = (Some(address), offer.token);
        }
        Ok(())
    }

    /// Returns `None` while the peer's trial may still come.
    fn trial_outcome(&self, peer: PeerId) -> Option<std::result::Result<Vec<u8>, String>> {
        let (Opened { shared, domain, .. }, wireup) =
            (self.opened.as_ref()?, self.wireups.get(&peer)?);
        let mut engine = shared.lock();
        let connection = engine.connections.get(peer)?;
        let why = match wireup.problem.as_ref().or(connection.trial_problem.as_ref()) {
            Some(why) => why.as_str(),
            None if connection.inbound.has_trial => return Some(Ok(Vec::new())),
            None if clock::now() < wireup.deadline => return None,
            None => "its trial message has not arrived",
        };
        Some(Err(format!("{} does not reach it: {why}", domain.describe())))
    }

    /// Tells of the trial once it is over, and decides once both sides have said all. It returns
    /// whether it did either.
    pub(super) fn conclude(&mut self, peer: PeerId) -> bool {
        let before = self.wireup_events.len();
        // A failure that the peer tells with its last step must still be answered.
        let is_on_trial = |it: &WireupState| it.told == INSERTED && it.deadline != 0;
        if self.wireups.get(&peer).is_some_and(is_on_trial)
            && let Some(outcome) = self.trial_outcome(peer)
        {
            self.tell(peer, outcome);
        }
        if let Some(WireupState { heard, told, problem, deadline }) = self.wireups.get_mut(&peer)
            && heard == told
            && (*told == PROVEN || problem.is_some() && *deadline == 0)
        {
            let event = problem.take().map_or(WireupEvent::Connected, WireupEvent::Declined);
            self.decide(peer, event);
        }
        self.wireup_events.len() > before
    }

    fn decide(&mut self, peer: PeerId, event: WireupEvent) {
        let is_connected = matches!(event, WireupEvent::Connected);
        if let Some(mut engine) = self.shared().map(|shared| shared.lock()) {
            match engine.connections.get(peer) {
                Some(connection) if is_connected => {
                    connection.is_wired_up = true;
                    if let Some(why) = connection.trial_problem.take() {
                        engine.break_connection(peer, &why);
                    }
                }
                _ => _ = engine.retire(peer),
            }
        }
        self.peers -= usize::from(!is_connected);
        self.wireups.remove(&peer);
        self.wireup_events.push_back((peer, event));
    }
}

impl Wireup for Ofi {
    fn waits_for_peers(&self) -> bool {
        true
    }

    fn next_event(&mut self) -> Option<(PeerId, WireupEvent)> {
        self.wireup_events.pop_front()
    }

    fn receive(
        &mut self,
        peer: PeerId,
        [step, word]: [u64; 2],
        payload: &[u8],
    ) -> std::result::Result<(), &'static str> {
        let wireup =
            self.wireups.get_mut(&peer).filter(|it| it.heard + 1 == step && step <= PROVEN);
        let wireup = wireup.ok_or(OUT_OF_TURN)?;
        wireup.heard = step;
        if word == FAILED {
            let why = String::from_utf8_lossy(payload).replace(char::is_control, " ");
            wireup.problem.get_or_insert(format!("at the peer, {why}"));
        }
        match step {
            _ if wireup.problem.is_some() => {}
            OFFER => {
                let (offer, address) =
                    Offer::read_from_prefix(payload).map_err(|_| "a malformed offer")?;
                let outcome = self.take_offer(peer, offer, address);
                self.tell(peer, outcome.map(|()| Vec::new()));
            }
            INSERTED => {
                wireup.deadline = clock::now() + TRIAL_TIME;
                self.shared().ok_or(OUT_OF_TURN)?.lock().send_control(peer, TRIAL, 0);
            }
            _ => {}
        }
        self.conclude(peer);
        Ok(())
    }
}
