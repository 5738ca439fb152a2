"""The module options, with the C driver as the oracle."""

import pytest

import checks
from rig import driver, lnet
from rig.driver import GENERATOR, LND
from rig.guest import Guest, run_each

C_DEFAULTS = driver.words("""
    service=987 cksum=0 timeout=50 nscheds=0 conns_per_peer=1 ntx=512 credits=256 peer_credits=8
    peer_credits_hiw=0 peer_buffer_credits=0 peer_timeout=180 ipif_name=ib0 retry_count=5
    rnr_retry_count=6 keepalive=100 ib_mtu=0 concurrent_sends=0 use_fastreg_gaps=0
    map_on_demand=1 fmr_pool_size=512 fmr_flush_trigger=384 fmr_cache=1 dev_failover=0
    require_privileged_port=0 use_privileged_port=1 wrq_sge=2 tos=-1
""")
C_WRITABLE = {
    *("cksum", "timeout", "retry_count", "rnr_retry_count", "keepalive"),
    *("require_privileged_port", "use_privileged_port"),
}
C_OPTIONS = {
    name: (value, "644" if name in C_WRITABLE else "444") for name, value in C_DEFAULTS.items()
}
CLAMPED = {
    "defaults": "",
    "low": "peer_credits=2 peer_credits_hiw=1 concurrent_sends=1 map_on_demand=0 conns_per_peer=0",
    "high": "peer_credits=300 credits=1024 peer_credits_hiw=999 concurrent_sends=999 tos=106",
    "few-credits": "peer_credits=64 credits=32 timeout=0 peer_timeout=0 ntx=1024 map_on_demand=32",
}


def options_in_sysfs(guest: Guest, module: str) -> dict[str, tuple[str, str]]:
    listing = guest.run(f"""
        modprobe {module}
        cd /sys/module/{module}/parameters
        stat -c '%n %a' * | while read -r name mode; do echo "$name $(<$name) $mode"; done
    """)
    return {name: (value, mode) for name, value, mode in map(str.split, listing.splitlines())}


def test_generator_has_the_options_of_c(guests: list[Guest]) -> None:
    assert options_in_sysfs(guests[0], GENERATOR) == C_OPTIONS


@pytest.mark.lnet
@pytest.mark.parametrize("drivers", ["rust-c"])
def test_names_defaults_and_modes(pair: list[Guest]) -> None:
    for guest in pair:
        assert options_in_sysfs(guest, LND) == C_OPTIONS, guest.driver


@pytest.mark.lnet
@pytest.mark.parametrize("drivers", ["rust-c"])
@pytest.mark.parametrize("options", CLAMPED.values(), ids=list(CLAMPED))
def test_net_show_matches_c(pair: list[Guest], options: str) -> None:
    lnet.up(pair, options)
    reports = run_each(pair, "lnetctl net show -v --net o2ib")
    ours, theirs = (
        report.replace(guest.nid, "NID") for guest, report in zip(pair, reports, strict=True)
    )
    assert "peercredits_hiw" in theirs
    assert ours == theirs


@pytest.mark.lnet
@pytest.mark.parametrize("drivers", ["rust-rust"])
def test_bad_values_are_named(pair: list[Guest]) -> None:
    guest = pair[0]
    assert guest.attempt(f"modprobe {LND} tos=300").status != 0
    checks.assert_logged(guest, LND, "tos")
    for name, value in (("ib_mtu", 1000), ("service", 70000)):
        guest.run(f"modprobe {LND} {name}={value}")
        assert guest.attempt(lnet.LNETCTL_UP).status != 0
        checks.assert_logged(guest, LND, name)
        driver.unload([guest])


@pytest.mark.lnet
@pytest.mark.parametrize("drivers", ["rust-rust"])
@pytest.mark.parametrize("interface", ["nosuch0", "eth1"])
def test_bad_interface_is_named(pair: list[Guest], interface: str) -> None:
    """One does not exist, and the other has no RDMA device."""
    guest = pair[0]
    guest.run(lnet.load_text(lnet_options=f"networks=o2ib({interface})"))
    assert guest.attempt(lnet.LCTL_UP).status != 0
    checks.assert_logged(guest, LND, interface)
