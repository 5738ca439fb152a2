// SPDX-License-Identifier: GPL-2.0

//! One node with no peer: its NIs start and stop, and follow their device and its link.

use std::rc::Rc;

use driver::{
    config, debugfs,
    verbs::{DeviceEvent, Pd},
    Driver, StartedNi,
};
use proto::{
    options::{LndTunables, NetTunables, Opt},
    Errno, Nid, Seconds,
};
use sim::{
    cluster::{value, Micros, SECOND},
    platform::{Conditions, Platform, SimUlp},
    Config,
};
use sys::{
    backend::{kernel, Context, Kernel},
    WorkQueues,
};

/// 192.0.2.1@o2ib.
const NID: Nid = sim::A.nid;
/// The same address on o2ib1.
const SECOND_NET: Nid = Nid(NID.0 + (1 << 32));

fn platform(seed: u64) -> Rc<Platform> {
    Platform::new(0, &Config::depth(8), Kernel::new(seed), 0)
}

struct Module {
    platform: Rc<Platform>,
    driver: Driver<SimUlp>,
}

impl Module {
    /// Runs `test` with the module loaded, and requires that to unload at once and leave nothing.
    fn run(platform: &Rc<Platform>, test: impl FnOnce(&Self)) {
        platform.enter(|| {
            let queues = WorkQueues::new().ok().unwrap();
            let driver = Driver::new(queues.scheduler()).ok().unwrap();
            test(&Self { platform: platform.clone(), driver });
            platform.kernel.spawn(Context::Process, None, || queues.shutdown());
            while platform.kernel.step() {}
            assert_eq!(platform.kernel.tasks(), [""; 0], "unloading waits");
        });
        assert!(!platform.is_pinned());
    }

    fn try_start(&self, namespace: u32, nid: Nid) -> Result<StartedNi<SimUlp>, Errno> {
        self.driver
            .start(SimUlp::new(&self.platform), namespace, nid, &"ib0")
            .map_err(driver::errno)
    }

    fn start(&self, nid: Nid) -> StartedNi<SimUlp> {
        let ni = self.try_start(0, nid).unwrap();
        self.wait(0);
        ni
    }

    fn wait(&self, micros: Micros) {
        let (kernel, until) = (&self.platform.kernel, kernel::now() + micros);
        while let Some(turn) = kernel.next_turn().filter(|turn| *turn <= until) {
            kernel.advance(turn);
            kernel.step();
        }
        kernel.advance(until);
    }

    fn raise(&self, event: DeviceEvent) {
        self.platform.raise(event);
        self.wait(0);
    }

    fn read(&self, name: &str) -> String {
        let file = debugfs::files().into_iter().find(|file| file.0.to_str() == Ok(name));
        let mut text = String::new();
        file.unwrap().1(&self.driver, &mut text).unwrap();
        text
    }

    /// The link's state, on which the upper layer and debugfs must agree.
    fn is_up(&self) -> bool {
        let up = value(&self.read("interfaces"), "link") == Some("up");
        assert_eq!(self.platform.observed().link, Some(up));
        up
    }
}

#[test]
fn an_ni_listens_from_its_start_to_its_shutdown() {
    let platform = platform(0);
    Module::run(&platform, |module| {
        let ni = module.start(NID);
        assert_eq!((ni.nid(), platform.listening(), module.is_up()), (NID, vec![0], true));
        assert_eq!(ni.inspect_pd(Pd::device_name).as_deref(), Some("sim0"));
        assert_eq!(
            module.read("interfaces"),
            "local=192.0.2.1@o2ib link=up device=sim0 peer_credits=8 concurrent_sends=8 \
             conns_per_peer=1 timeout=50 accepted=0\n"
        );
        ni.shutdown();
        assert!(!platform.is_pinned());
        assert_eq!(module.read("interfaces"), "");
    });
    assert_eq!(platform.take_log(), [""; 0]);
}

#[test]
fn only_nis_of_one_address_and_namespace_share_a_listener() {
    let platform = platform(0);
    Module::run(&platform, |module| {
        let nis = [(0, SECOND_NET), (0, NID), (0, sim::B.nid), (1, NID)]
            .map(|(namespace, nid)| module.try_start(namespace, nid).unwrap());
        let mut listed =
            vec!["192.0.2.1@o2ib1", "192.0.2.1@o2ib", "192.0.2.2@o2ib", "192.0.2.1@o2ib"];
        let locals = || {
            let text = module.read("interfaces");
            text.lines().map(|line| value(line, "local").unwrap().to_owned()).collect::<Vec<_>>()
        };
        assert_eq!(locals(), [1, 0, 2, 3].map(|index| listed[index]));
        for (ni, listeners) in nis.into_iter().zip([3, 2, 1, 0]) {
            ni.shutdown();
            listed.remove(0);
            assert_eq!(locals(), listed);
            assert_eq!(platform.listening().len(), listeners);
        }
    });
}

#[test]
fn a_start_that_fails_says_why() {
    type Change = fn(&mut Conditions);
    let cases: [(Change, _, _); 4] = [
        (|it| it.device = None, Errno::ENODEV, "it has no RDMA device"),
        (|it| it.listen_error = Some(Errno::EADDRINUSE), Errno::EADDRINUSE, "the port is in use"),
        (|it| it.pd_error = Some(Errno::EOPNOTSUPP), Errno::EOPNOTSUPP, "its RDMA device cannot"),
        (|it| it.pd_error = Some(Errno::EIO), Errno::EIO, "the RDMA core refused"),
    ];
    for (change, errno, why) in cases {
        let platform = platform(0);
        change(&mut platform.conditions());
        Module::run(&platform, |module| assert_eq!(module.try_start(0, NID).err(), Some(errno)));
        let log = platform.take_log().concat();
        assert!(log.starts_with(&format!("cannot listen on 192.0.2.1:987 of ib0: {why}")), "{log}");
    }
}

#[test]
fn each_allocation_of_a_start_may_fail() {
    let mut failures = 0;
    for allowed in 0.. {
        let (platform, mut started) = (platform(0), false);
        Module::run(&platform, |module| {
            platform.kernel.configure(|kernel| kernel.allocations_left = allowed);
            match module.try_start(0, NID) {
                Ok(ni) => {
                    started = true;
                    ni.shutdown();
                }
                Err(errno) => assert_eq!(errno, Errno::ENOMEM),
            }
            assert!(!platform.is_pinned(), "after {allowed} allocations");
        });
        if started {
            break;
        }
        failures += 1;
    }
    assert!(failures > 256, "each bucket has a lock");
}

#[test]
fn the_link_follows_the_carrier_the_port_and_fatal_errors() {
    let platform = platform(0);
    Module::run(&platform, |module| {
        let ni = module.start(NID);
        let check = |up: bool| {
            assert_eq!(module.is_up(), up);
            platform.netdev_changed();
            module.wait(0);
            let state = if up { "up" } else { "down" };
            assert_eq!(platform.take_log(), [format!("the link of 192.0.2.1 is {state}")]);
        };
        for up in [false, true] {
            platform.conditions().carrier = up;
            platform.netdev_changed();
            module.wait(0);
            check(up);
        }
        for up in [false, true] {
            platform.conditions().port_active = up;
            module.raise(DeviceEvent::PortChanged);
            check(up);
        }
        for (event, up) in [(DeviceEvent::Fatal, false), (DeviceEvent::PortChanged, true)] {
            module.raise(event);
            check(up);
        }
        ni.shutdown();
    });
}

#[test]
fn a_removed_device_is_let_go_and_looked_for_once_a_second() {
    let platform = platform(0);
    Module::run(&platform, |module| {
        let ni = module.start(NID);
        module.raise(DeviceEvent::Fatal);
        platform.conditions().device = None;
        module.raise(DeviceEvent::Removal);
        assert_eq!((platform.listening(), module.is_up()), (vec![], false));
        assert_eq!((ni.inspect_pd(|_| ()), module.read("pools")), (None, String::new()));
        assert_eq!(platform.take_log()[1], "192.0.2.1 is leaving RDMA device sim0");

        platform.observed().binds = 0;
        module.wait(5 * SECOND);
        assert_eq!(platform.observed().binds, 5);
        platform.conditions().device = Some(1);
        module.wait(100 * SECOND);
        assert_eq!((platform.listening(), module.is_up()), (vec![1], true));
        assert_eq!(platform.observed().binds, 6);
        ni.shutdown();
    });
}

#[test]
fn only_dev_failover_follows_an_address_to_another_device() {
    for follows in [0, 1] {
        let platform = platform(0);
        platform.set_option(Opt::dev_failover, follows);
        Module::run(&platform, |module| {
            let ni = module.start(NID);
            module.wait(3 * SECOND);
            assert_eq!(platform.take_log(), [""; 0]);
            platform.conditions().device = None;
            module.wait(3 * SECOND);
            assert_eq!(platform.listening(), [0]);
            platform.conditions().device = Some(1);
            module.wait(SECOND);
            assert_eq!(platform.listening(), [follows as u32]);
            module.raise(DeviceEvent::PortChanged);
            assert_eq!(platform.listening(), [follows as u32]);
            ni.shutdown();
        });
    }
}

#[test]
fn the_port_is_free_when_a_shutdown_returns_although_the_device_was_coming_back() {
    for seed in 0..100 {
        let platform = platform(seed);
        Module::run(&platform, |module| {
            let (ni, observer) = (module.start(NID), platform.clone());
            platform.kernel.configure(|kernel| kernel.preemption = 50);
            platform.raise(DeviceEvent::Removal);
            // The shutdown takes each bucket's lock first, and would always come last.
            (0..seed / 4).for_each(|_| _ = platform.kernel.step());
            platform.kernel.configure(|kernel| kernel.preemption = 0);
            platform.kernel.spawn(Context::Process, None, move || {
                ni.shutdown();
                assert!(!observer.is_pinned(), "seed {seed}");
            });
        });
    }
}

#[test]
fn options_that_do_nothing_are_named() {
    let log = |options: &[(Opt, i32)]| {
        let platform = platform(0);
        options.iter().for_each(|(option, value)| platform.set_option(*option, *value));
        Module::run(&platform, |module| module.start(NID).shutdown());
        platform.take_log().concat()
    };
    assert!(log(&[(Opt::nscheds, 4)]).starts_with("nscheds=4 has no effect"));
    assert_eq!(log(&[(Opt::fmr_cache, 0)]), "fmr_cache=0 has no effect: it needs use_fmr_pool=1");
    assert_eq!(log(&[(Opt::fmr_cache, 0), (Opt::use_fmr_pool, 1)]), "");
    assert!(log(&[(Opt::use_fastreg_gaps, 1)]).starts_with("use_fastreg_gaps has no effect: sim0"));
    assert_eq!(log(&[(Opt::wrq_sge, 77)]), "wrq_sge=77 is out of range; using 30");
}

#[test]
fn bad_options_refuse_a_network() {
    for (option, value) in [(Opt::service, 65_536), (Opt::credits, 0), (Opt::ib_mtu, 1500)] {
        let platform = platform(0);
        platform.set_option(option, value);
        Module::run(&platform, |module| {
            let refusal = match option {
                Opt::service => module.try_start(0, NID).err(),
                _ => resolve(NetTunables::UNSET, None).err(),
            };
            assert_eq!(refusal, Some(Errno::EINVAL));
        });
        let log = platform.take_log().concat();
        assert!(log.starts_with(&format!("{}={value} is invalid", option.name())), "{log}");
    }
}

fn resolve(
    net: NetTunables,
    lnd: Option<LndTunables>,
) -> Result<(NetTunables, LndTunables), Errno> {
    config::resolve_tunables::<SimUlp>(net, lnd).map_err(driver::errno)
}

#[test]
fn tunables_come_from_the_options_and_each_clamp_is_logged_once() {
    let platform = platform(0);
    let depth = |peer_credits| {
        let given = NetTunables { peer_credits, ..NetTunables::UNSET };
        let (net, lnd) = platform.enter(|| resolve(given, None)).unwrap();
        assert_eq!((net.credits, net.peer_timeout, lnd.ntx, lnd.tos), (256, 180, 512, -1));
        (net.peer_credits, platform.take_log().concat())
    };
    let clamped =
        |given, used| (used, format!("peer_credits={given} is out of range; using {used}"));
    assert_eq!([depth(-1), depth(32)], [(8, String::new()), (32, String::new())]);
    assert_eq!([depth(300), depth(300)], [clamped(300, 255), (255, String::new())]);
    assert_eq!(depth(301), clamped(301, 255));
    // `lnetctl` passes the module's value on already clamped.
    platform.set_option(Opt::peer_credits, 4);
    assert_eq!(depth(8), clamped(4, 8));
    platform.set_option(Opt::credits, 6);
    platform.enter(|| resolve(NetTunables::UNSET, None)).unwrap();
    assert_eq!(platform.take_log(), [clamped(4, 6).1]);
}

#[test]
fn a_timeout_of_zero_is_the_upper_layers() {
    let platform = platform(0);
    platform.set_option(Opt::timeout, 0);
    assert_eq!(platform.enter(config::timeout::<SimUlp>), Seconds(16));
}
