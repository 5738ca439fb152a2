// SPDX-License-Identifier: GPL-2.0

//! What administrators write, and what takes effect.

use proto::{options::*, Seconds};
use sim::Rng;

/// The tunables of an interface that sets none itself, after `modprobe ko2iblnd <line>`.
fn load(line: &str) -> (NetTunables, LndTunables) {
    let option = |name: &str, default: i32| {
        let mut options = line.split_whitespace().filter_map(|word| word.split_once('='));
        options.find(|(key, _)| *key == name).map_or(default, |(_, value)| value.parse().unwrap())
    };
    let net = NetTunables::UNSET.resolve(&NetTunables {
        credits: option("credits", 256),
        peer_credits: option("peer_credits", 8),
        peer_buffer_credits: 0,
        peer_timeout: 180,
    });
    let module = LndTunables {
        peer_credits_hiw: option("peer_credits_hiw", 0) as u32,
        map_on_demand: option("map_on_demand", 1) as u32,
        concurrent_sends: option("concurrent_sends", 0) as u32,
        fmr_pool_size: option("fmr_pool_size", 512) as u32,
        fmr_flush_trigger: option("fmr_flush_trigger", 384) as u32,
        fmr_cache: option("fmr_cache", 1) as u32,
        conns_per_peer: option("conns_per_peer", 1) as u16,
        ntx: option("ntx", 512) as u16,
        tos: option("tos", -1) as i16,
    };
    (net, module.resolve(&module, &net))
}

/// Checks depth, high-water mark, sends, fragments offered and connections.
fn takes_effect(line: &str, expected: [u32; 5]) {
    let (net, lnd) = load(line);
    assert_eq!(check(&net, &lnd), Ok(()), "{line}");
    let shown = [net.peer_credits as u32, lnd.peer_credits_hiw, lnd.concurrent_sends];
    assert_eq!(shown, expected[..3], "{line}");
    let Settings { depth, high_water, concurrent_sends, fragments, conns_per_peer, .. } =
        Settings::new(&net, &lnd);
    let used =
        [depth.into(), high_water.into(), concurrent_sends, fragments, conns_per_peer.into()];
    assert_eq!(used.map(u32::from), expected, "{line}");
}

#[test]
fn option_lines_in_real_use_load_unchanged() {
    const OPA: &str = "credits=1024 ntx=2048 fmr_pool_size=2048 fmr_flush_trigger=512 fmr_cache=1 conns_per_peer=4";
    for (line, expected) in [
        ("peer_credits=32 peer_credits_hiw=16 concurrent_sends=64 map_on_demand=256 OPA", [32, 16, 64, 256, 4]),
        ("peer_credits=128 peer_credits_hiw=64 concurrent_sends=256 map_on_demand=32 OPA", [128, 64, 256, 32, 4]),
        ("peer_credits=128 peer_credits_hiw=64 map_on_demand=256 OPA", [128, 64, 128, 256, 4]),
        ("conns_per_peer=4 peer_credits=42 concurrent_sends=84 ntx=2048 credits=1024", [42, 21, 84, 256, 4]),
        ("conns_per_peer=4 ntx=2048 peer_credits=42 peer_credits_hiw=64 concurrent_sends=256 \
          credits=1024 map_on_demand=1", [42, 41, 84, 256, 4]),
        ("peer_credits=32 concurrent_sends=64 peer_credits_hiw=16 map_on_demand=0", [32, 16, 64, 256, 1]),
        ("peer_credits=32 peer_credits_hiw=16 concurrent_sends=64", [32, 16, 64, 256, 1]),
        ("conns_per_peer=1", [8, 4, 8, 256, 1]),
        ("tos=106", [8, 4, 8, 256, 1]),
        ("dev_failover=1", [8, 4, 8, 256, 1]),
        ("credits=256 peer_credits=64 peer_credits_hiw=32 concurrent_sends=64 map_on_demand=256 \
          fmr_pool_size=2048", [64, 32, 64, 256, 1]),
        ("peer_credits=128 peer_credits_hiw=64 credits=2048 concurrent_sends=128 ntx=2048 \
          map_on_demand=32", [128, 64, 128, 32, 1]),
    ] {
        takes_effect(&line.replace("OPA", OPA), expected);
    }
}

#[test]
fn values_out_of_range_are_clamped() {
    takes_effect("peer_credits=1 conns_per_peer=0 map_on_demand=2", [8, 4, 8, 2, 1]);
    takes_effect("peer_credits=999 map_on_demand=257", [255, 127, 255, 256, 1]);
    takes_effect("peer_credits=64 credits=4", [4, 2, 4, 256, 1]);
    takes_effect("peer_credits=32 peer_credits_hiw=1 concurrent_sends=1", [32, 16, 16, 256, 1]);
    takes_effect("peer_credits_hiw=8 concurrent_sends=17 map_on_demand=-1", [8, 7, 16, 256, 1]);
    assert_eq!(load("map_on_demand=0").1.map_on_demand, 1);
}

#[test]
fn an_interface_inherits_only_what_it_leaves_unset() {
    let (net, module) = load("peer_credits=32 peer_credits_hiw=20 conns_per_peer=4 tos=106");
    let unset = LndTunables {
        peer_credits_hiw: 0,
        fmr_pool_size: 0,
        fmr_flush_trigger: 0,
        fmr_cache: 0,
        conns_per_peer: 0,
        ntx: 0,
        tos: -1,
        ..module
    };
    assert_eq!(unset.resolve(&module, &net), module);
    let own = LndTunables { peer_credits_hiw: 30, conns_per_peer: 2, tos: 0, ..module };
    assert_eq!(own.resolve(&module, &net), own);
    assert_eq!((net.peer_buffer_credits, net.peer_timeout), (0, 180));
    let own_net = NetTunables { peer_credits: 16, ..NetTunables::UNSET }.resolve(&net);
    assert_eq!(own_net, NetTunables { peer_credits: 16, ..net });
    let tos = [module, own, unset].map(|lnd| Settings::new(&net, &lnd).tos);
    assert_eq!(tos, [Some(106), Some(0), None]);
}

#[test]
fn bad_values_are_refused_by_name() {
    for (line, name) in [("credits=0", "credits"), ("ntx=2048 fmr_pool_size=511", "fmr_pool_size")]
    {
        let (net, lnd) = load(line);
        assert_eq!(check(&net, &lnd).unwrap_err().name, name);
    }
    assert!(forced_mtu(1500).unwrap_err().to_string().starts_with("ib_mtu=1500 "));
    assert_eq!([0, 256, 4096].map(forced_mtu), [Ok(None), Ok(Some(256)), Ok(Some(4096))]);
    let ports = [-1, 0, 987, 65_535, 65_536 + 987].map(|port| service_port(port).ok());
    assert_eq!(ports, [None, None, Some(987), Some(65_535), None]);
}

#[test]
fn periods_and_retry_counts_take_any_value() {
    assert_eq!([-1, 0, 100].map(period), [None, None, Some(Seconds(100))]);
    assert_eq!([0, 6, 7, 8, 256].map(retry_limit), [0, 6, 7, 7, 7]);
}

#[test]
fn settings_are_in_range_for_any_tunables() {
    let mut rng = Rng(2);
    let mut any = || {
        let (small, large) = (rng.below(300) as i32, rng.bits() as i32);
        rng.pick(&[i32::MIN, -1, 0, 1, 256, 65_536, i32::MAX, small, large])
    };
    for _ in 0..20_000 {
        let net = NetTunables { credits: any(), peer_credits: any(), ..NetTunables::UNSET };
        let lnd = LndTunables {
            peer_credits_hiw: any() as u32,
            map_on_demand: any() as u32,
            concurrent_sends: any() as u32,
            conns_per_peer: any() as u16,
            tos: any() as i16,
            ..load("").1
        };
        for net in [net, net.resolve(&net)] {
            let s = Settings::new(&net, &lnd);
            let depth = u16::from(s.depth);
            let in_range = (s.depth / 2..s.depth).contains(&s.high_water)
                && ((depth / 2).max(1)..=depth * 2).contains(&s.concurrent_sends)
                && (2..=256).contains(&s.fragments)
                && (1..=127).contains(&s.conns_per_peer);
            assert!(in_range, "{s:?} from {net:?} and {lnd:?}");
        }
    }
}

#[test]
fn fmr_tunables_are_shared_among_partitions_with_a_floor() {
    let (_, lnd) = load("fmr_pool_size=2048 fmr_flush_trigger=512 fmr_cache=0");
    let policy = |size, flush_trigger| proto::FmrPolicy { size, flush_trigger, caches: false };
    assert_eq!(proto::FmrPolicy::new(&lnd, 2), policy(1024, 256));
    assert_eq!(proto::FmrPolicy::new(&lnd, 16), policy(256, 192));
}

#[test]
fn only_values_that_were_set_and_changed_count_as_clamped() {
    let (net, lnd) = load("peer_credits=42");
    let given = LndTunables { peer_credits_hiw: 64, concurrent_sends: 0, ..lnd };
    let clamps = Clamp::all(42, &given, &Settings::new(&net, &given));
    let lines: Vec<_> = clamps.iter().flatten().map(Clamp::to_string).collect();
    assert_eq!(lines, ["peer_credits_hiw=64 is out of range; using 41"]);
}
