// SPDX-License-Identifier: GPL-2.0

//! What can be done to a node.

use proto::CmEvent;

use super::{
    cm::Packet,
    endpoint,
    net::{Event, Micros, Power, SECOND},
    Cluster,
};
use crate::{
    raw::{kind::CONNREQ, Pen},
    report::note,
    Call,
};

/// An impostor calls again before its last handshake has timed out.
const IMPOSTOR_PERIOD: Micros = 3 * SECOND;

/// A fault. It lasts for a given time, unless it is over at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// LNet keeps deliveries, and then answers them in any order. This excuses nothing.
    Park,
    /// The pools are empty and cannot grow. This excuses nothing.
    ExhaustPools,
    /// The core's allocations fail.
    NoMemory,
    /// On each connection, this call fails after so many have succeeded.
    FailCall(Call, u32),
    /// One connection gets this event.
    Stray(CmEvent<'static>),
    /// One queue pair fails, and its last acknowledgements are lost.
    BreakQueuePair,
    /// The administrator closes every connection.
    Disconnect,
    /// The CPUs stop. The device goes on.
    Stall,
    /// No packet gets in or out.
    Cut,
    /// The last message of each handshake that it accepts is lost for good.
    LoseReady,
    /// It dies without a word, and comes back with a new incarnation.
    Crash,
    /// It shuts down in order, and comes back with a new incarnation.
    Restart,
    /// Its device is removed, and comes back.
    RemoveDevice,
    /// A stranger keeps calling in the name of this node, and never ends a handshake.
    Impostor(usize),
    /// A Lustre node rejects every request for this reason.
    Reject(u8),
    /// A Lustre node answers no request.
    Deaf,
    /// A Lustre node repeats its last write after each transfer.
    WriteLate,
}

impl Cluster {
    pub(super) fn begin(&mut self, node: usize, fault: Fault, lasting: Micros) {
        note!("FAULT {fault:?} for {} ms", lasting / 1000);
        let until = self.net.now + lasting;
        self.net.schedule(lasting, Event::End(node, fault));
        match fault {
            Fault::Park | Fault::ExhaustPools => {}
            // The victim's other peers must not notice.
            Fault::Impostor(claimed) => self.net.machines[claimed].disturbed = true,
            _ => self.net.machines[node].disturbed = true,
        }
        let machine = &mut self.net.machines[node];
        match fault {
            Fault::Park => self.nodes[node].host.parking = true,
            Fault::NoMemory => self.nodes[node].out_of_memory = true,
            Fault::Stall => {
                machine.stalled_until = machine.stalled_until.max(until);
                self.nodes[node].host.patience += lasting / 1000;
            }
            Fault::Cut => machine.cut_until = machine.cut_until.max(until),
            Fault::LoseReady => machine.loses_ready = true,
            Fault::Stray(event) => {
                if let Some(id) = self.net.pick_socket(node) {
                    self.net.deliver(id, Packet::Local(event));
                }
            }
            Fault::BreakQueuePair => {
                if let Some(id) = self.net.pick_socket(node) {
                    let queue_pair = self.net.sockets[id].queue_pair.as_ref();
                    queue_pair.inspect(|queue_pair| queue_pair.borrow_mut().fail_unacknowledged());
                    self.net.touch(id);
                }
            }
            Fault::Crash => {
                machine.power = Power::Off;
                self.net.live_sockets(node).into_iter().for_each(|id| self.net.abandon(id));
                self.nodes[node].host.ledger.write_off();
                self.reload(node);
            }
            Fault::Restart if machine.power == Power::On => {
                machine.power = Power::Stopping;
                self.act(node, |driver, env| driver.stop(env));
            }
            Fault::Impostor(claimed) => self.impersonate(node, claimed, until),
            _ => self.act(node, |driver, env| driver.suffer(env, fault, true)),
        }
    }

    pub(super) fn end(&mut self, node: usize, fault: Fault) {
        note!("{fault:?} is over");
        let machine = &mut self.net.machines[node];
        match (fault, machine.power) {
            (Fault::Park, _) => {
                self.nodes[node].host.parking = false;
                self.net.schedule(0, Event::Unpark(node));
            }
            (Fault::NoMemory, _) => self.nodes[node].out_of_memory = false,
            (Fault::LoseReady, _) => machine.loses_ready = false,
            (Fault::Crash, Power::Off) => machine.power = Power::On,
            (Fault::Restart, Power::Stopping) if self.nodes[node].driver.is_empty() => {
                machine.power = Power::On;
                self.nodes[node].check_released();
                self.reload(node);
            }
            (Fault::Restart, Power::Stopping) => self.net.schedule(SECOND, Event::End(node, fault)),
            _ => self.act(node, |driver, env| driver.suffer(env, fault, false)),
        }
    }

    pub(super) fn impersonate(&mut self, node: usize, claimed: usize, until: Micros) {
        let pen = Pen::new(endpoint(claimed, u64::MAX), endpoint(node, 0));
        self.net.call(node, claimed, &pen.private_data(CONNREQ, 1, 256, 4096));
        if self.net.now + IMPOSTOR_PERIOD < until {
            self.net.schedule(IMPOSTOR_PERIOD, Event::Impostor { node, claimed, until });
        }
    }
}
