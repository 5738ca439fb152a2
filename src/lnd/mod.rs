// SPDX-License-Identifier: GPL-2.0

//! The driver as an LND.

mod tunables;

use proto::{
    options::{LndTunables, NetTunables},
    wire::{Header, Operation},
    TransferKind, Cause, Errno, Health, Nid, Outcome, Seconds,
};
use sys::{clock, log, prelude::*, with_noio, Ref};

use crate::{
    driver::{self, Driver, Host, Interface, Placement, Receive, Service, Started},
    lnet::{
        self, Answer, HealthStatus, InterfaceName, Message, LnetNi, Registration, Request, Starting,
    },
    os::{modules::Dependency, options, Pages},
};

/// The fields are dropped in this order.
pub(crate) struct Module {
    _registration: Registration<O2ib>,
    _service: Service<Network>,
}

impl sys::Module for Module {
    fn init() -> Result<Self> {
        check_lnet()?;
        let service = Service::new(c"ko2iblnd")?;
        let registration = Registration::new(O2ib(service.driver.clone()))?;
        Ok(Self { _registration: registration, _service: service })
    }
}

/// LNet's structures change between builds, and its symbols need not carry versions.
fn check_lnet() -> Result {
    let built_for = (env!("O2IB_LNET_VERSION").as_bytes(), env!("O2IB_LNET_SRCVERSION").as_bytes());
    let lnet = Dependency::lnet().ok_or(ENOENT)?;
    let (version, source) = lnet.versions();
    if (version.to_bytes(), source.to_bytes()) != built_for {
        log::always!(
            Error,
            "built for LNet {} (srcversion {}), but {} ({}) is loaded; rebuild this module",
            built_for.0.escape_ascii(),
            built_for.1.escape_ascii(),
            version.to_bytes().escape_ascii(),
            source.to_bytes().escape_ascii()
        );
        return Err(ENOEXEC);
    }
    Ok(())
}

type Arrival = Receive<Network>;

/// What LNet calls.
struct O2ib(Driver<Network>);

/// What the driver calls.
struct Network(Ref<LnetNi<Arrival>>);

impl lnet::Lnd for O2ib {
    type Interface = Started<Network>;
    type Sender = Interface<Network>;
    type Receive = Arrival;

    fn startup(&self, mut ni: Starting<'_, Arrival>) -> Result<Self::Interface> {
        tunables::settle(&mut ni)?;
        let (nid, name) = choose_address(&mut ni)?;
        let namespace = ni.namespace()?;
        self.0.start(Network(ni.finish()), namespace, nid, &name)
    }

    fn sender(interface: &Self::Interface) -> Self::Sender {
        Interface::clone(interface)
    }

    fn send(interface: &Self::Sender, mut message: Message) {
        if let Some(health) = message.simulated_failure() {
            return message.finalize(Err(Errno::EINVAL.get()), health);
        }
        match route(&mut message) {
            Ok((to, transfer_kind)) => interface.send(to, message, transfer_kind),
            Err(errno) => Network::finish(interface, message, Outcome::local(errno)),
        }
    }

    fn receive(receive: Box<Arrival>, message: Option<Message>) {
        Receive::answer(receive, message);
    }

    fn control(interface: &Self::Interface, request: Request) -> Result<Answer> {
        let answer = match request {
            Request::Peer(index) => interface
                .peer_at(index)
                // C counts one reference for the table, and one for each connection.
                .map(|(nid, count)| Answer::Peer {
                    nid: nid.0,
                    references: (count as u32).saturating_add(1),
                }),
            Request::Connection(index) => interface
                .connection_at(index)
                .map(|(nid, mtu)| Answer::Connection { nid: nid.0, mtu }),
            // A peer's waiting messages fail, and the peer goes, with its last connection.
            Request::DeletePeer(nid) => {
                interface.disconnect(Nid(nid), Cause::Requested).then_some(Answer::Done)
            }
            Request::Disconnect(nid) => (interface.disconnect(Nid(nid), Cause::Requested)
                || Nid(nid) == Nid::ANY)
                .then_some(Answer::Done),
        };
        answer.ok_or(ENOENT)
    }

    fn default_tunables(net: &mut lnet::NetTunables) -> lnet::LndTunables {
        tunables::defaults(net)
    }

    fn timeout() -> u32 {
        driver::timeout::<Network>().0
    }

    fn device_priority(interface: &Self::Interface, gpu: u32) -> u32 {
        interface.dma_device.as_ref().map_or(u32::MAX, |device| lnet::device_priority(device, gpu))
    }
}

/// Binds `ni` to the interface and address that it was given, or else to `ipif_name`.
fn choose_address(ni: &mut Starting<'_, Arrival>) -> Result<(Nid, InterfaceName)> {
    let address = ni.preset_address().inspect_err(|_| {
        log::always!(Error, "an o2ib NID needs an IPv4 address: the wire format carries no other");
    })?;
    let name = ni.interface_name().or(address.is_none().then(options::ipif_name));
    let chosen = ni.find(|other_name, other_address| {
        name.is_none_or(|name| name == other_name)
            && address.is_none_or(|address| address == other_address)
    });
    let Some(chosen) = chosen else {
        let name = name.map(|name| name.to_bytes().escape_ascii());
        match (name, address) {
            (Some(name), Some(address)) => {
                log::always!(Error, "interface '{name}' is not up with address {address}")
            }
            (Some(name), None) => {
                log::always!(
                    Error,
                    "interface '{name}' does not exist, is down, or has no IPv4 address"
                );
            }
            (None, Some(address)) => {
                log::always!(Error, "no interface is up with address {address}")
            }
            (None, None) => {}
        }
        return Err(driver::error(Errno::ENETDOWN));
    };
    Ok((Nid(ni.bind(&chosen)?), chosen.name()))
}

/// Decides where and how a message goes, and readies it for that.
fn route(message: &mut Message) -> Result<(Nid, TransferKind), Errno> {
    let Some(to) = message.next_hop() else {
        log::limited!(
            Node,
            Error,
            "cannot send to or for an IPv6 NID: the o2ib wire format carries only IPv4"
        );
        return Err(Errno::EHOSTUNREACH);
    };
    let operation = Header(message.header()).operation().ok_or(Errno::EINVAL)?;
    let buffer = match operation {
        Operation::Get => message.get_sink().unwrap_or(message.span()),
        _ => message.span(),
    };
    let transfer_kind = TransferKind::choose(
        operation,
        buffer.len(),
        buffer.device_memory().is_some(),
        message.is_routed(),
    );
    if transfer_kind == TransferKind::Get {
        with_noio(|| message.expect_direct_reply()).map_err(|_| Errno::EIO)?;
    }
    Ok((Nid(to), transfer_kind))
}

impl Host for Network {
    type Message = Message;

    fn header(message: &Message) -> Header {
        Header(message.header())
    }

    fn default_timeout() -> Seconds {
        Seconds(lnet::default_timeout().max(1))
    }

    fn cpts() -> usize {
        lnet::cpts()
    }

    fn place(&self, peer: Nid, turn: u32) -> Placement {
        let (cpt, cpu) = self.0.place(peer.0, turn);
        Placement { cpt, cpu }
    }

    fn tunables(&self) -> (NetTunables, LndTunables) {
        tunables::read(self.0.tunables())
    }

    fn is_ready(&self) -> bool {
        self.0.is_published()
    }

    fn deliver(
        interface: &Interface<Self>,
        from: Nid,
        header: &Header,
        transfer_kind: TransferKind,
        receive: Box<Arrival>,
    ) -> Result<(), Errno> {
        let by_rdma = transfer_kind != TransferKind::Immediate;
        interface.host.0.parse(&header.0, from.0, by_rdma, receive).map_err(Errno::new)
    }

    fn finish(_: &Interface<Self>, message: Message, outcome: Outcome) {
        match outcome {
            Outcome::Done { received } => message.finalize(Ok(received), HealthStatus::OK),
            Outcome::Failed(errno, health) => {
                message.finalize(Err(errno.get()), health_status(health))
            }
        }
    }

    fn peer_down(&self, peer: Nid, silent_for: Option<Seconds>) {
        let last_alive =
            silent_for.map(|silence| clock::seconds().saturating_sub(silence.0.into()));
        self.0.notify_down(peer.0, last_alive.unwrap_or(0));
    }

    fn link_changed(&self, up: bool) {
        self.0.set_link_down(!up);
    }
}

fn health_status(health: Health) -> HealthStatus {
    match health {
        Health::Blameless => HealthStatus::OK,
        Health::LocalDropped => HealthStatus::LOCAL_DROPPED,
        Health::LocalError => HealthStatus::LOCAL_ERROR,
        Health::LocalTimeout => HealthStatus::LOCAL_TIMEOUT,
        Health::RemoteError => HealthStatus::REMOTE_ERROR,
        Health::RemoteDropped => HealthStatus::REMOTE_DROPPED,
        Health::RemoteTimeout => HealthStatus::REMOTE_TIMEOUT,
        Health::NetworkTimeout => HealthStatus::NETWORK_TIMEOUT,
    }
}
