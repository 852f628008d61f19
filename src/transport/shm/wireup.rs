//! Sets a link up.
//!
//! Each side sends one hello, in its outbound ring. So a first message needs no answer, and two
//! sides that connect at once have nothing to settle. A side that can open the peer's file through
//! /proc makes its ring there, and posts it to the mailbox. Any other makes the ring in its own file,
//! sends the descriptor and the ring's offset to the peer's listener, and gets the peer's file in the
//! same way.

use super::control::{Attention, BELLS, BLOCKS, CONTROL_BYTES, ControlSegment};
use super::handshake::Flag;
use super::link::{Access, Details, Link, Route, is_dead, leave_as_reader};
use super::mailbox::{LARGEST_RING, Mailbox};
use super::ring::{Header, OVERHEAD, Reader, Writer};
use super::state::{AbandonedRings, Arrival, ReceivedSegment, Shm, SocketSender};
use crate::base::{Error, ErrorKind, PeerId, Result};
use crate::sys::log::Level;
use crate::sys::mapping::{Mapping, SharedFile};
use crate::sys::process::Pid;
use crate::sys::shortage::is_about_descriptors;
use crate::sys::socket::Packet;
use crate::sys::{refused, yama};
use crate::transport::Sink;
use crate::transport::stall::Escalation;
use crate::wire::address::{Address, Identity, WorkerId};
use crate::wire::conn::other_alias;
use crate::wire::entries::ShmEntry;
use crate::wire::hello::{Hello, LinkParameters, SegmentKey, SegmentPacket};
use rustix::io::Errno;
use std::sync::atomic::Ordering::Relaxed;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// The first links get the largest rings. The rest keep memory low where there are many peers.
const LARGE_RINGS: usize = 16;
const SMALL_RING: usize = 32 << 10;
/// A link may hold so many staging blocks, once its peer can read them.
const BLOCK_QUOTA: usize = BLOCKS / 2;
/// One tick takes at most so many rings from the mailbox.
const MOST_POSTED: usize = 4096;
/// A peer's oldest segment is dropped when it has sent so many whose keys never came.
const MOST_UNCLAIMED: usize = 64;

pub(super) fn is_in_folder(link: &Link) -> bool {
    link.details.entry.folder().is_some()
}

/// Whether a peer whose hello says that it cannot open this side's file has yet to get that.
fn owes_file(link: &Link) -> bool {
    let Details { sent_by, received_by, has_sent_file, .. } = *link.details;
    sent_by == Some(Route::Mailbox) && received_by == Some(Route::Socket) && !has_sent_file
}

fn waits_for_this_side(link: &Link) -> bool {
    link.ending.is_none() && (link.writer.is_none() || owes_file(link))
}

impl Shm {
    /// Fails only for want of this process's own resources, and can then be tried again.
    pub(super) fn open(&mut self, peer: PeerId, address: &Address, alias: WorkerId) -> Result<()> {
        let entry = address.entry().unwrap_or_else(ShmEntry::new_zeroed);
        let folder = self.sockets.as_ref().and_then(|sockets| sockets.folder());
        let folder = folder.filter(|folder| folder.leads_to(address)).map(|folder| folder.id);
        let entry = ShmEntry::new(entry.node(), folder, entry.file);
        let mut link = self.new_link(peer, address.identity, entry, alias);
        if address.identity.id == self.own.identity.id {
            self.connect_to_itself(&mut link)?;
        } else {
            self.with_reserve(|this| this.send_owed(&mut link))?;
        }
        self.links.put(link);
        Ok(())
    }

    fn new_link(
        &self,
        peer: PeerId,
        identity: Identity,
        entry: ShmEntry,
        alias: WorkerId,
    ) -> Box<Link> {
        let sockets = self.sockets.as_ref().filter(|_| identity.id != self.own.identity.id);
        let waker = sockets.map(|sockets| sockets.waker(&identity.id, entry.folder().is_some()));
        Link::new(peer, Details::new(identity, entry, alias, waker)).into()
    }

    fn connect_to_itself(&mut self, link: &mut Link) -> Result<()> {
        // Its records are trusted, so the ring lies outside the file that peers map.
        let ring = Mapping::anonymous(LARGEST_RING + OVERHEAD)?;
        let writer = Writer::new(ring.clone(), LARGEST_RING)?;
        writer.header().writer.enrolled.store(self.links.is_enrolled.into(), Relaxed);
        link.writer = Some(writer);
        link.set_control(&self.mailbox.control);
        link.set_reader(Reader::adopt(ring)?, link.peer.index());
        link.blocks.quota = BLOCK_QUOTA;
        link.details.access = match self.own.copies_to_itself {
            true => Access::Own,
            false => Access::Denied("TAGWIRE_TRANSPORTS leaves out self".into()),
        };
        self.log_path(link);
        Ok(())
    }

    fn log_path(&self, link: &Link) {
        if self.log.is_enabled(Level::Info) {
            let path = self.knem.path(link);
            self.log.line(Level::Info, format_args!("path to {} is {path}", link.name()));
        }
    }

    /// Runs a step again with the process's spare descriptors, if it has no others. That is enough,
    /// since a link needs one only for a moment.
    pub(super) fn with_reserve<T>(
        &mut self,
        mut step: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        step(self).or_else(|error| match &self.sockets {
            Some(sockets) if is_about_descriptors(&error) => sockets.reserve().lend(|| step(self)),
            _ => Err(error),
        })
    }

    /// Sends what the peer is still waiting for, as far as the kernel allows now.
    fn send_owed(&mut self, link: &mut Link) -> Result<()> {
        if !waits_for_this_side(link) {
            return Ok(());
        }
        if link.writer.is_none() && link.details.received_by != Some(Route::Socket) {
            match self.post_hello(link) {
                Err(error) if error.kind() != ErrorKind::Resource => {
                    link.reject(format_args!("a mailbox that cannot be used: {error}"))
                }
                posted => posted?,
            }
        }
        if !waits_for_this_side(link) {
            return Ok(());
        }
        match self.send_by_socket(link)? {
            Ok(()) => {}
            Err(Errno::AGAIN | Errno::INTR) => self.stall.retry_later(),
            Err(Errno::ACCESS) => link.mark_gone(
                ErrorKind::Unreachable,
                "belongs to another user, and shares no memory with this one",
            ),
            Err(Errno::CONNREFUSED | Errno::NOENT | Errno::PIPE | Errno::CONNRESET) => {
                link.mark_gone(ErrorKind::PeerLost, "does not answer: it has ended");
            }
            Err(errno @ Errno::TOOMANYREFS) => give_up(link, &refused("send a handshake")(errno)),
            Err(errno) => return Err(refused("send a handshake")(errno)),
        }
        Ok(())
    }

    /// Posts this side's hello, unless the peer's file cannot be opened or is full.
    fn post_hello(&mut self, link: &mut Link) -> Result<()> {
        let (theirs, id) = (link.details.entry.file, link.details.identity.id);
        let Some(mailbox) = Mailbox::open(&self.own.entry.file, &theirs, &id)? else {
            return Ok(());
        };
        let pid = theirs.pid.get() as Pid;
        let Some(ring) = self.prepare_ring(&mailbox, link, pid)? else { return Ok(()) };
        link.set_control(&mailbox.control);
        mailbox.post(&ring);
        link.writer = Some(ring);
        link.details.sent_by = Some(Route::Mailbox);
        link.request_attention(Attention::MAILBOX);
        Ok(())
    }

    /// Sends this side's file to the peer's listener, with a ring unless one has been posted. The
    /// inner error is the socket's.
    fn send_by_socket(&mut self, link: &mut Link) -> Result<rustix::io::Result<()>> {
        let sockets = self.sockets.as_ref().expect("a worker with local peers has sockets");
        let (connection, pid) = match sockets.dial(&link.details.identity.id, is_in_folder(link)) {
            Ok(dialled) => dialled,
            Err(errno) => return Ok(Err(errno)),
        };
        let mut ring = None;
        let bytes = if link.writer.is_none() {
            let new = self.prepare_ring(&self.mailbox, link, pid)?;
            let new = new.ok_or_else(|| refused("create shared memory")(Errno::FBIG))?;
            ring.insert(new).mapping().offset().to_le_bytes().to_vec()
        } else {
            let sender = self.own.identity.id;
            let length = (CONTROL_BYTES as u64).into();
            let key = SegmentKey { file: sender, length, ..SegmentKey::new_zeroed() };
            SegmentPacket { sender, key }.as_bytes().to_vec()
        };
        let sockets = self.sockets.as_mut().expect("a worker with local peers has sockets");
        let sent = sockets.send(connection, &bytes, &self.mailbox.file, &self.log);
        match ring {
            Some(ring) if sent.is_ok() => {
                link.writer = Some(ring);
                link.details.sent_by = Some(Route::Socket);
                // The descriptor in flight keeps the blocks, even if this process ends.
                link.blocks.quota = BLOCK_QUOTA;
            }
            Some(ring) => ring.mapping().discard(),
            None => link.details.has_sent_file = sent.is_ok(),
        }
        Ok(sent)
    }

    /// Makes a link's outbound ring, with the hello in it, unless the file is full. The kernel must
    /// have confirmed the peer's process id.
    fn prepare_ring(&self, file: &Mailbox, link: &mut Link, pid: Pid) -> Result<Option<Writer>> {
        let rings = self.links.iter().filter(|other| other.writer.is_some()).take(LARGE_RINGS);
        let capacity = if rings.count() < LARGE_RINGS { LARGEST_RING } else { SMALL_RING };
        let Some(ring) = file.allocate_ring(capacity, link.details.entry.node())? else {
            return Ok(None);
        };
        let header = ring.header();
        header.writer.enrolled.store(self.links.is_enrolled.into(), Relaxed);
        link.details.pid = pid;
        // The peer makes its trial read as soon as it has the hello.
        if self.own.names_ptracer {
            yama::admit(pid);
        }
        self.try_access(link);
        self.knem.announce(Some(&ring), &link.details.access);
        let own = self.own.entry;
        let parameters = LinkParameters {
            entry: ShmEntry::new(own.node(), link.details.entry.folder(), own.file),
            bell: ((link.peer.index() % BELLS) as u32).into(),
            probe: self.own.probe.as_ref().map_or(0, |probe| probe.as_ptr() as u64).into(),
            alias: link.details.alias,
        };
        header.handshake.hello.store(&Hello::new(
            self.own.identity,
            &link.details.identity,
            parameters,
        ));
        Ok(Some(ring))
    }

    /// Makes the trial read, if the peer's hello has come and that has not been done.
    fn try_access(&self, link: &mut Link) {
        if link.reader.is_some() && matches!(link.details.access, Access::Untried) {
            link.details.access = link.try_access(self.own.probe.is_some());
            self.knem.announce(link.writer.as_ref(), &link.details.access);
            self.log_path(link);
        }
    }

    /// Takes a link as far as it can go without news from the mailbox or the listener. It returns
    /// whether the link can send more than before.
    pub(super) fn advance(&mut self, index: usize) -> bool {
        let Some(mut link) = self.links.take(index) else { return false };
        let before = (link.writer.is_some(), link.blocks.quota);
        link.check_flags();
        if let Err(error) = self.with_reserve(|this| this.send_owed(&mut link)) {
            self.stall.lack(error);
        }
        if link.reader_says(Flag::HasControl) {
            link.is_settled = true;
            link.blocks.quota = BLOCK_QUOTA;
        }
        let has_moved = (link.writer.is_some(), link.blocks.quota) != before;
        self.links.put(link);
        has_moved
    }

    /// Takes the rings that peers have posted, and returns whether none is left.
    pub(super) fn take_posted(&mut self) -> bool {
        for _ in 0..MOST_POSTED {
            match self.mailbox.take() {
                Ok(None) => return true,
                Ok(Some(ring)) => self.read_hello(ring, None),
                Err(error) => {
                    self.stall.lack(error);
                    return false;
                }
            }
        }
        self.stall.retry_later();
        false
    }

    /// Keeps a peer's new ring for its link, or else tells the peer that it is turned away.
    fn read_hello(&mut self, ring: Mapping, sender: Option<SocketSender>) {
        let stored = &Header::of(&ring).handshake.hello;
        let hello = Hello::check(stored.load().as_bytes(), &self.own.identity)
            .map_err(|why| Error::new(ErrorKind::Protocol, why));
        // Other peers can map this file, and the hello has its sender's secret.
        stored.store(&Hello::new_zeroed());
        match hello.and_then(|hello| Ok((hello, Reader::adopt(ring.clone())?))) {
            Ok((hello, reader)) => self.arrivals.push(Arrival { hello, reader, sender }),
            Err(error) => {
                // The sender sees this when it next checks on this worker.
                leave_as_reader(&ring);
                self.log.line(Level::Warn, error.within("dropped a local connection"));
            }
        }
    }

    /// Takes the packets at the listeners, and returns whether none is left.
    pub(super) fn take_packets(&mut self) -> bool {
        let log = self.log.clone();
        let received = self.with_reserve(|this| {
            let Some(mut sockets) = this.sockets.take() else { return Ok(false) };
            let received = sockets.receive(&log, |packet, pid| this.read_packet(packet, pid));
            this.sockets = Some(sockets);
            received
        });
        match received {
            Ok(false) => return true,
            Ok(true) => self.stall.retry_later(),
            Err(error) => self.stall.lack(error),
        }
        false
    }

    fn read_packet(&mut self, packet: Packet, pid: Pid) -> Result<()> {
        let no_file = || Error::new(ErrorKind::Protocol, "its handshake came without its memory");
        let file = packet.file.ok_or_else(no_file).and_then(SharedFile::adopt);
        if let Ok(segment) = SegmentPacket::read_from_bytes(&packet.bytes) {
            return self.read_segment(segment, &file?);
        }
        let no_hello = |_| Error::new(ErrorKind::Protocol, "it sent no handshake");
        let offset = u64::from_le_bytes(packet.bytes.try_into().map_err(no_hello)?);
        let mailbox = Mailbox::adopt(file?)?;
        let ring = mailbox.map_ring(offset)?;
        self.read_hello(ring, Some(SocketSender { control: mailbox.control, pid }));
        Ok(())
    }

    /// Maps a segment at once, so that its descriptor need not be kept.
    fn read_segment(&mut self, packet: SegmentPacket, file: &SharedFile) -> Result<()> {
        let mut links = self.links.iter_mut().filter(|it| it.details.identity.id == packet.sender);
        if packet.key.file == packet.sender {
            let control = ControlSegment::adopt(file.map(0, CONTROL_BYTES)?)?;
            for link in links {
                link.set_control(&control);
                link.request_attention(Attention::LINKS);
            }
        } else if links.next().is_some() {
            // If this fails, so does `map_segment`. A retry would hold up the packets behind it.
            let Ok(mapping) = file.map(packet.key.offset.get(), packet.key.length.get() as usize)
            else {
                return Ok(());
            };
            let is_senders = |it: &ReceivedSegment| it.packet.sender == packet.sender;
            if self.segments.iter().filter(|it| is_senders(it)).count() == MOST_UNCLAIMED {
                let oldest = self.segments.iter().position(is_senders);
                self.segments.remove(oldest.expect("they were just counted"));
            }
            self.segments.push(ReceivedSegment { packet, mapping });
        }
        Ok(())
    }

    /// Gives each hello that has come to its link, and returns whether there was any.
    pub(super) fn admit_arrivals(&mut self, sink: &mut dyn Sink) -> bool {
        let arrivals = std::mem::take(&mut self.arrivals);
        let has_any = !arrivals.is_empty();
        arrivals.into_iter().for_each(|arrival| self.admit(arrival, sink));
        has_any
    }

    fn admit(&mut self, Arrival { hello, reader, sender }: Arrival, sink: &mut dyn Sink) {
        let alias = Some(hello.link.alias).filter(|&alias| alias != [0; 16]);
        let is_own = hello.sender.id == self.own.identity.id;
        let admitted = if is_own { None } else { sink.admit(hello.sender, alias) };
        let existing = admitted.and_then(|peer| self.links.take(peer.index()));
        let mut link = existing.unwrap_or_else(|| {
            let (peer, alias) = (admitted.unwrap_or(PeerId::first(0)), alias.map(other_alias));
            self.new_link(peer, hello.sender, hello.link.entry, alias.unwrap_or_default())
        });
        if link.reader.is_some() || hello.sender.id != link.details.identity.id {
            leave_as_reader(reader.mapping());
            link.reject("a second handshake, or another worker's");
            return self.links.put(link);
        }
        link.set_reader(reader, hello.link.bell.get() as usize);
        link.details.received_by =
            Some(if sender.is_some() { Route::Socket } else { Route::Mailbox });
        if admitted.is_none() {
            return self.leave(*link);
        }
        link.details.probe = hello.link.probe.get();
        if let Some(SocketSender { control, pid }) = sender {
            link.set_control(&control);
            link.details.pid = pid;
        } else {
            // The peer has mapped the staging blocks in order to post.
            link.blocks.quota = BLOCK_QUOTA;
        }
        if link.writer.is_some() {
            self.try_access(&mut link);
        }
        let index = link.peer.index();
        self.links.put(link);
        self.advance(index);
    }

    /// Leaves a link, and watches the rings that are not freed by that.
    pub(super) fn leave(&mut self, link: Link) {
        let offsets: Vec<_> = link.leave().into_iter().map(Mapping::offset).collect();
        if let Some(waker) = link.details.waker.filter(|_| !offsets.is_empty()) {
            let rings = AbandonedRings { offsets, waker, pid: link.details.pid };
            if !rings.try_free(&self.mailbox) {
                self.abandoned.push(rings);
            }
        }
    }

    /// Acts on a shortage that has lasted.
    pub(super) fn escalate(&mut self) {
        let Some(escalation) = self.stall.escalate() else { return };
        for link in self.links.iter_mut().filter(|link| waits_for_this_side(link)) {
            match &escalation {
                // The program may now end at any moment, and the peer then knows why.
                Escalation::Report(why) => link.explain_silence(why),
                Escalation::Refuse(why) => give_up(link, why),
            }
        }
        self.links.has_endings = true;
        if let Escalation::Report(why) = escalation {
            self.log.notice(why);
        }
    }
}

impl AbandonedRings {
    /// Frees the rings and returns true, once the peer has left them or died.
    pub(super) fn try_free(&self, mailbox: &Mailbox) -> bool {
        let is_dead = is_dead(&self.waker, self.pid);
        let is_unused = |ring: &Mapping| is_dead || Header::of(ring).is_discarded();
        // Even where the peer has freed a ring, the look at its header has taken a new page.
        let free = |&offset| mailbox.map_ring(offset).ok().filter(is_unused).map(|it| it.discard());
        self.offsets.iter().map(free).all(|freed| freed.is_some())
    }
}

/// Ends a link for want of resources, and tells the peer. What that has sent is still read.
fn give_up(link: &mut Link, why: &Error) {
    link.explain_silence(why);
    link.ending = Some(why.clone().within(format_args!("connecting to {}", link.name())));
}
