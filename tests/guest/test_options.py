"""The module options, with the C driver as the oracle."""

import pytest
import yaml  # type: ignore[import-untyped]

import checks
import doctor
from rig import driver, lnet, lst
from rig.driver import GENERATOR, LND
from rig.generator import CONTROL
from rig.guest import Guest
from rig.probes import Probes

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
OUR_OPTIONS = C_OPTIONS | {
    "use_fmr_pool": ("0", "444"),
    "remote_invalidation": ("1", "444"),
    "landing_areas": ("1024", "444"),
    "busy_poll": ("0", "644"),
}
CLAMPED = {
    "low": "peer_credits=2 peer_credits_hiw=1 concurrent_sends=1 map_on_demand=0 conns_per_peer=0",
    "high": "peer_credits=300 credits=1024 peer_credits_hiw=999 concurrent_sends=999 tos=106",
    "few-credits": "peer_credits=64 credits=32 timeout=0 peer_timeout=0 ntx=1024 map_on_demand=32",
}
FMR = "fmr_pool_size=2048 fmr_flush_trigger=512 fmr_cache=1 conns_per_peer=4"
# Lustre's own ko2iblnd.conf gives this line to the alias.
OPA = (
    "peer_credits=32 peer_credits_hiw=16 credits=1024 concurrent_sends=64 ntx=2048"
    f" map_on_demand=256 {FMR}"
)
DEEP = "peer_credits=128 peer_credits_hiw=64"
# Published by Lustre, vendors and sites.
IN_REAL_USE = {
    "opa-wiki": f"{DEEP} credits=1024 concurrent_sends=256 ntx=2048 map_on_demand=32 {FMR}",
    "opa-2018": f"{DEEP} credits=1024 ntx=2048 map_on_demand=256 {FMR}",
    "hpe-client": "conns_per_peer=4 peer_credits=42 concurrent_sends=84 ntx=2048 credits=1024",
    "hpe-server": "conns_per_peer=4 ntx=2048 peer_credits=42 peer_credits_hiw=64"
    " concurrent_sends=256 credits=1024 map_on_demand=1",
    "gpudirect": "peer_credits=32 concurrent_sends=64 peer_credits_hiw=16 map_on_demand=0",
    "bonded": "peer_credits=32 peer_credits_hiw=16 concurrent_sends=64",
    "exascaler": "conns_per_peer=1",
    "tos": "tos=106",
    "failover": "dev_failover=1",
    "tuning": "credits=256 peer_credits=64 peer_credits_hiw=32 concurrent_sends=64"
    " map_on_demand=256 fmr_pool_size=2048",
    "400g": f"{DEEP} credits=2048 concurrent_sends=128 ntx=2048 map_on_demand=32",
}
MOST_UNUSUAL = ("opa-wiki", "hpe-server")
NET_SHOW = "lnetctl net show -v --net o2ib"
# The vector that the device is asked for, in a struct ib_cq_init_attr.
VECTORS = Probes("vectors", ["p:vectors/create rxe_create_cq vector=+4($arg2):u32"])


def options_in_sysfs(guest: Guest, module: str) -> dict[str, tuple[str, str]]:
    listing = guest.run(f"""
        modprobe {module}
        cd /sys/module/*{module}/parameters
        stat -c '%n %a' * | while read -r name mode; do echo "$name $(<$name) $mode"; done
    """)
    return {name: (value, mode) for name, value, mode in map(str.split, listing.splitlines())}


def test_generator_has_the_options_of_c(guests: list[Guest]) -> None:
    assert options_in_sysfs(guests[0], GENERATOR) == OUR_OPTIONS


@pytest.mark.lnet
@pytest.mark.parametrize("drivers", ["rust-c"])
def test_names_defaults_and_modes(pair: list[Guest]) -> None:
    release = {} if lnet.runs_lustre(pair[1], (2, 17)) else {"timeout": ("0", "644")}
    theirs = C_OPTIONS | release
    if not lnet.runs_lustre(pair[1], (2, 16)):
        del theirs["tos"]
    assert [options_in_sysfs(guest, LND) for guest in pair] == [OUR_OPTIONS | release, theirs]


@pytest.mark.lnet
@pytest.mark.parametrize("drivers", ["rust-c"])
@pytest.mark.parametrize("options", CLAMPED.values(), ids=list(CLAMPED))
def test_net_show_matches_c(pair: list[Guest], options: str) -> None:
    lnet.up(pair, options)
    assert "peercredits_hiw" in checks.same_output(pair, NET_SHOW)


@pytest.mark.lnet
@pytest.mark.parametrize("drivers", ["rust-c"])
@pytest.mark.parametrize(
    "options",
    [
        pytest.param(line, id=name) if name in MOST_UNUSUAL else checks.long(line, name=name)
        for name, line in IN_REAL_USE.items()
    ],
)
def test_lines_in_real_use(pair: list[Guest], options: str) -> None:
    lnet.up(pair, options)
    assert "peercredits_hiw" in checks.same_output(pair, NET_SHOW)
    # At this depth the C driver asks Soft-RoCE for a longer completion queue than it has.
    ends = [pair[0], pair[0] if "peer_credits=128" in options else pair[1]]
    lst.load(list(dict.fromkeys(ends)))
    with lst.session(*ends) as session:
        session.verify(*checks.MIB_EACH_WAY)


@pytest.mark.lnet
@pytest.mark.parametrize("drivers", ["rust-c"])
def test_opa_alias(pair: list[Guest]) -> None:
    lines = f"alias ko2iblnd-opa ko2iblnd\noptions ko2iblnd-opa {OPA}"
    for guest in pair:
        guest.run(f"echo '{lines}' >{lnet.OPTIONS_FILE}\nmodprobe ko2iblnd-opa\n{lnet.LNETCTL_UP}")
    assert "conns_per_peer: 4" in checks.same_output(pair, NET_SHOW)
    lst.load(pair)
    pair[0].run(VECTORS.start_text())
    with lst.session(*pair) as session:
        session.verify(*checks.MIB_EACH_WAY)
    connections = driver.connections(pair[0], LND, pair[1])
    assert [each["depth"] for each in connections] == ["32"] * 4
    assert {event.values["vector"] for event in VECTORS.events(pair[0])} == {0, 1}
    pair[0].run(VECTORS.stop_text())


@pytest.mark.parametrize("drivers", ["rust-rust"])
@pytest.mark.parametrize("module", [GENERATOR, pytest.param(LND, marks=pytest.mark.lnet)])
def test_bad_values_are_named(pair: list[Guest], module: str) -> None:
    guest = pair[0]
    start = lnet.LNETCTL_UP if module == LND else f"echo up {guest.address} >{CONTROL}"
    assert guest.attempt(f"modprobe {module} tos=300").status != 0
    checks.assert_logged(guest, module, "tos")
    for name, value in (("ib_mtu", 1000), ("service", 70000)):
        guest.run(f"modprobe {module} {name}={value}")
        assert guest.attempt(start).status != 0
        checks.assert_logged(guest, module, name)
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


@pytest.mark.long
@pytest.mark.lnet
@pytest.mark.parametrize("drivers", ["rust-c"])
def test_doctor_agrees_with_the_c_driver(pair: list[Guest]) -> None:
    guest = pair[1]
    release = str(guest.target.lustre_version)
    for options in (OPA, *IN_REAL_USE.values(), *CLAMPED.values()):
        lnet.up([guest], options)
        shown = guest.run(f"{NET_SHOW}\nlnetctl net del --net o2ib\nrmmod {LND}")
        real = yaml.safe_load(shown)["net"][0]["local NI(s)"][0]
        for text in (f"options {LND} {options}\n", shown):
            (told,) = doctor.read(text, "check", "--release", release)["nodes"][0]["interfaces"]
            # With timeout=0 the figure is LNet's, which the options do not show.
            is_lnets = "timeout=0" in options.split() or not lnet.runs_lustre(guest, (2, 17))
            if is_lnets and told["lnd tunables"].get("timeout", 0) is None:
                told["lnd tunables"]["timeout"] = real["lnd tunables"]["timeout"]
            for group in ("tunables", "lnd tunables"):
                assert told[group] == real[group], text
