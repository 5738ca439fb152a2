// SPDX-License-Identifier: GPL-2.0

//! What a seed decides: the nodes, their traffic, and their faults.

use proto::{
    limits::{LANDING_IDLE, LANDING_SLOT},
    options::Settings,
    wire::Operation,
    CmEvent, Context, Errno, FmrPolicy, Seconds, Stage, TransferKind,
};
use sys::backend::kernel;

use crate::{
    cluster::{routes, Cluster, Fault, Micros, Software, SECOND},
    lustre::{Release, Setup},
    platform, Call, Config, Job, Profile, Rng, MIB,
};

/// Bursts start within this. Parking then ends well within every node's timeout.
const TRAFFIC: u32 = 3 * SECOND as u32;
/// Long enough for RNR retries to run out.
const PARKING: Micros = 6 * SECOND;

const STRAYS: [CmEvent<'static>; 12] = [
    CmEvent::AddressResolved,
    CmEvent::RouteResolved,
    CmEvent::Established(&[]),
    CmEvent::Rejected(8, &[]),
    CmEvent::Rejected(10, &[]),
    CmEvent::Failed(Stage::Address, Errno::ETIMEDOUT),
    CmEvent::Failed(Stage::Address, Errno::ENODEV),
    CmEvent::Failed(Stage::Route, Errno::EINVAL),
    CmEvent::Failed(Stage::Handshake, Errno::EINVAL),
    CmEvent::Unreachable(Errno::ETIMEDOUT),
    CmEvent::Disconnected,
    CmEvent::DeviceRemoval,
];

fn lustre(rng: &mut Rng) -> Setup {
    let release = rng.pick(&Release::ALL);
    let depth = if release.takes_any_depth() { rng.pick(&[8, 8, 32, 128]) } else { 8 };
    // The model does not shrink its queues.
    let large: Vec<_> = Profile::ALL.into_iter().filter(|it| it.limits.max_qp_wr > 4000).collect();
    Setup {
        release,
        depth,
        high_water: rng.pick(&[depth / 2, depth - 1]),
        conns_per_peer: rng.pick(&[1, 1, 4]),
        checksum: rng.one_in(8),
        profile: rng.pick(&large),
    }
}

/// A node of this driver that can work with all of `others`.
fn rust(rng: &mut Rng, others: &[Setup]) -> Config {
    let all = |test: fn(&Release) -> bool| others.iter().all(|other| test(&other.release));
    let any_depth = all(Release::takes_any_depth);
    // At depth 1, C sends NOOPs for ever.
    let least = if others.is_empty() { 1 } else { 2 };
    let depth = if any_depth { rng.pick(&[least, 2, 3, 8, 8, 32, 128]) } else { 8 };
    let mut config = Config::depth(depth);
    config.settings = Settings {
        high_water: rng.pick(&[depth / 2, depth - 1]),
        concurrent_sends: rng.pick(&[1, 2, depth.into(), 2 * u16::from(depth)]),
        fragments: if all(Release::names_its_fragments) { rng.pick(&[2, 32, 256]) } else { 256 },
        conns_per_peer: rng.pick(&[1, 1, 2, 4]),
        ..config.settings
    };
    config.cx = Context {
        timeout: Seconds(rng.pick(&[20, 50])),
        keepalive: rng.pick(&[None, Some(Seconds(100)), Some(Seconds(15))]),
        checksum: rng.one_in(8) && all(Release::shares_our_checksum),
        max_sge: rng.pick(&[1, 2, 2, 64]),
        ..config.cx
    };
    config.profile = rng.pick(&Profile::ALL);
    match rng.below(12) {
        0 if any_depth => config.profile.limits.max_qp_wr = 7 + rng.below(60),
        1 if any_depth => config.profile.limits.max_cqe = 12 + rng.below(100),
        2 if any_depth => config.profile.real_limit = Some(7 + rng.below(60)),
        _ => {}
    }
    let policy = FmrPolicy { size: 256, flush_trigger: 192, caches: !rng.one_in(4) };
    config.fmr = rng.one_in(3).then_some(policy);
    config.invites = !rng.one_in(4);
    config.landing_areas = rng.pick(&[0, 1, 1024, 1024]);
    config.busy_poll = if rng.one_in(8) { 20 } else { 0 };
    config
}

fn job(rng: &mut Rng, sender: Software) -> Job {
    let len = match rng.below(1000) {
        0..300 => rng.below(300),
        300..400 => 3968 + rng.below(140),
        400..630 => rng.below(12_000),
        630..650 => LANDING_SLOT - 1 + rng.below(3),
        650..800 => rng.pick(&[32_768, 65_536]),
        800..998 => rng.below(70_000),
        _ => rng.pick(&[MIB, MIB - 4096]),
    };
    let (get, device_memory) = (rng.one_in(2), rng.one_in(20));
    let kind = match sender {
        Software::Rust(_) => {
            let operation = if get { Operation::Get } else { Operation::Put };
            TransferKind::choose(operation, len, device_memory, false)
        }
        Software::Lustre(_) if len <= 3976 => TransferKind::Immediate,
        Software::Lustre(_) if get => TransferKind::Get,
        Software::Lustre(_) => TransferKind::Put,
    };
    let matched = match rng.below(12) {
        0 => None,
        1 => Some(0),
        2 | 3 => Some(rng.below(len + 1)),
        _ => Some(len),
    };
    Job { kind, len, matched }
}

fn fault(rng: &mut Rng, victim: Software, other: usize) -> Fault {
    use Fault::*;
    match victim {
        _ if rng.one_in(3) => {
            rng.pick(&[BreakQueuePair, Disconnect, Stall, Cut, LoseReady, Crash, Restart])
        }
        Software::Rust(_) => {
            let most = rng.pick(&[1, 4, 25]);
            let call = FailCall(rng.pick(&[&Call::ALL[..], &[Call::Cm]].concat()), rng.below(most));
            let stray = Stray(rng.pick(&STRAYS));
            let memory = NoMemory(rng.pick(&[1000, 200, 20]));
            let markers = Markers(rng.pick(&[platform::Markers::Refused, platform::Markers::Lost]));
            let rare = rng.pick(&[
                Impostor(other),
                RefuseDeliveries,
                LoseDisconnect,
                UnknownEvent,
                markers,
            ]);
            let slow = rng.pick(&[Reconfigure, Reconfigure, SlowDereg]);
            rng.pick(&[
                call,
                call,
                call,
                stray,
                stray,
                memory,
                memory,
                RemoveDevice,
                slow,
                slow,
                rare,
                rare,
            ])
        }
        Software::Lustre(_) => {
            let reject = Reject(rng.pick(&[1, 2, 3, 4, 5, 6, 7, 9]));
            rng.pick(&[reject, Deaf, WriteLate])
        }
    }
}

/// A delay of any order of magnitude up to 20 ms.
fn moment(rng: &mut Rng) -> Micros {
    let scale = rng.pick(&[20, 200, 2000, 20_000]);
    rng.below(scale).into()
}

/// A cluster with all that is to happen in it arranged.
pub(super) fn cluster(seed: u64) -> Cluster {
    let rng = &mut Rng(seed);
    let foreign: Vec<_> = (0..rng.pick(&[0, 0, 1, 1, 2])).map(|_| lustre(rng)).collect();
    let count = rng.pick(&[1, 2]) + usize::from(foreign.is_empty());
    let mut software: Vec<_> = (0..count).map(|_| Software::Rust(rust(rng, &foreign))).collect();
    software.extend(foreign.into_iter().map(Software::Lustre));
    // Who wins a race depends on the order.
    let (nodes, turn) = (software.len(), rng.below(software.len() as u32));
    software.rotate_left(turn as usize);

    let (mut cluster, routes) = (Cluster::new(rng.bits(), &software), routes(&software));
    let mut starts = Vec::new();
    for _ in 0..2 + rng.below(5) {
        let later = rng.below(TRAFFIC).into();
        let (start, (from, to)) = (rng.pick(&[0, later]), rng.pick(&routes));
        let both_ways = rng.one_in(2);
        // One job over and over fills one queue, and finds its pages in the FMR pool.
        let repeated = rng.one_in(3).then(|| job(rng, software[from]));
        let spread = moment(rng) as u32 + 1;
        for _ in 0..rng.pick(&[1, 4, 12, 40]) {
            let at = start + Micros::from(rng.below(spread));
            cluster.send_after(at, from, to, repeated.unwrap_or_else(|| job(rng, software[from])));
            if both_ways {
                cluster.send_after(at, to, from, job(rng, software[to]));
            }
        }
        // Around the time at which its landing areas are given back.
        let idle = start + Micros::from(LANDING_IDLE.0) * SECOND;
        for _ in 0..rng.pick(&[0, 0, 0, 12]) {
            let job = repeated.unwrap_or_else(|| job(rng, software[from]));
            cluster.send_after(idle + 3 * moment(rng), from, to, job);
        }
        starts.push(start);
    }

    for node in 0..nodes {
        cluster.set_resends(node, rng.pick(&[0, 0, 10]));
        for hardship in [Fault::Park, rng.pick(&[Fault::ExhaustPools, Fault::SlowRefill])] {
            if rng.one_in(3) {
                let (at, lasting) = (rng.pick(&starts) + moment(rng), moment(rng));
                cluster.inject_after(at, node, hardship, rng.pick(&[lasting, PARKING]));
            }
        }
    }
    if rng.one_in(4) {
        let (node, at) = (rng.below(nodes as u32) as usize, rng.pick(&starts) + moment(rng));
        let offline = Fault::OfflineCpu(rng.below(kernel::CPUS));
        cluster.inject_after(at, node, rng.pick(&[Fault::ReadState, offline]), SECOND);
    }
    // Most faults strike one node, so that the others have no excuse.
    let favourite = rng.below(nodes as u32) as usize;
    for _ in 0..rng.pick(&[0, 0, 1, 2, 4, 10]) {
        let victim = if rng.one_in(4) { rng.below(nodes as u32) as usize } else { favourite };
        let peers: Vec<_> = routes.iter().filter(|route| route.0 == victim).copied().collect();
        let (other, brief) = (rng.pick(&peers).1, moment(rng));
        let lasting = rng.pick(&[brief, brief, SECOND, 8 * SECOND, 60 * SECOND, 150 * SECOND]);
        let at = rng.pick(&starts) + moment(rng);
        let fault = fault(rng, software[victim], other);
        cluster.inject_after(at, victim, fault, lasting);
        // A late write into a slot can spoil the payload that has it next.
        for (node, software) in software.iter().enumerate() {
            if matches!((fault, software), (Fault::WriteLate, Software::Rust(it)) if it.landing_areas > 0)
            {
                cluster.ignore_wrong_bytes(node);
            }
        }
        // Traffic as it begins, and into whatever it leaves behind.
        for start in [at, at + lasting] {
            let (from, to) = rng.pick(&[(victim, other), (other, victim)]);
            for _ in 0..rng.pick(&[0, 1, 6]) {
                cluster.send_after(start + moment(rng), from, to, job(rng, software[from]));
            }
        }
    }
    cluster
}
