"""`o2ib-doctor check` with real LNet as the oracle, and the metrics of a live node."""

import json
import shlex
from dataclasses import dataclass
from typing import Any

import pytest

import checks
import doctor
from rig import lnet
from rig.guest import Guest, run_each

pytestmark = pytest.mark.lnet

# PEER stands for the other guest's address. Each guest takes one line of a pair.
PAIRS = {
    "routed-and-mistyped": (
        'networks=" o2ib0 ( eth0[0] ) , tcp1(eth1) tcp2(eth1)," routes="o2ib[2-4/2] 2 PEER@o2ib:1;'
        ' o2ib9 PEER@o2ib8; tcp1 PEER@o2ib # local"',
        "networks=02ib0(eth0)",
    ),
    "ip2nets-and-both": (
        'ip2nets="o2ib1(eth0) 10.0.0.1 192.0.2.[1-9/1]; tcp(eth1) 198.51.*.*"',
        'networks=o2ib(eth0) ip2nets="o2ib(eth0) 192.0.2.*"',
    ),
    "brackets": ("networks=o2ib(eth0", "networks=o2ib(eth0,tcp(eth1)"),
    "typographic": ("networks=\u201co2ib(eth0)\u201d", "networks=o2ib\uff08eth0\uff09"),
    "left-on-tcp": ("network=o2ib(eth0)", "'networks=\"o2ib(eth0)\"'"),
    "quotes": ("networks='o2ib(eth0)'", 'networks="o2ib(eth0)'),
    "spaces": ("networks=tcp(eth1), o2ib(eth0)", 'networks="tcp(eth0 eth1)"'),
    "repeats": ("networks=tcp(eth0,eth0)", "networks=tcp(eth0),lo,tcp(eth1)"),
    "order": ("networks=o2ib[0](eth0)", "networks=tcp(eth1) networks=o2ib3(eth0)"),
    "patterns": ("ip2nets=o2ib(eth0)", 'ip2nets="o2ib(eth0) 192.0.2.0/24"'),
    "rules": (
        'ip2nets="tcp(eth0),tcp(eth1) 192.0.2.*"',
        'ip2nets="tcp(eth0) 192.0.2.*; tcp(eth0) 192.0.2.*"',
    ),
    "gateways": (
        'networks=o2ib(eth0) routes="o2ib1 PEER@o2ib1"',
        'networks=o2ib(eth0) routes="tcp router@o2ib"',
    ),
    "route-lists": (
        'networks=o2ib(eth0) routes="tcp[1-4/2] PEER@o2ib"',
        "networks=o2ib(eth0) routes=tcp",
    ),
    "values": ("networks=o2ib(eth0) forwarding=yes", "networks=" + "lo," * 340 + "tcp(eth1)"),
    "install": (
        "networks=o2ib(eth0)\ninstall ko2iblnd /bin/false",
        "networks=o2ib(eth0)\ninstall ko2iblnd /sbin/modprobe -i ko2iblnd peer_credits=24",
    ),
}
IN_CI = ("routed-and-mistyped",)
# Only the doctor on the node knows which rules match.
BY_ADDRESS = (
    'ip2nets="o2ib1(eth0) 192.0.2.[1-9/2]; o2ib2(eth0) 192.0.2.[2-8/2]"',
    'ip2nets="o2ib(eth0) 203.0.113.* 127.0.0.1"',
)


@dataclass(frozen=True)
class Started:
    """The network of each interface, those that routes lead to, and the driver's depth."""

    networks: list[str]
    routed: set[str]
    peer_credits: set[int]


def file_text(guest: Guest, options: str) -> str:
    return f"options lnet {options}\n".replace("PEER", f"192.0.2.{3 - guest.number}")


def start(guests: list[Guest], lines: tuple[str, str]) -> list[Started | None]:
    """What LNet makes of each line, or nothing if it does not start."""

    def text(guest: Guest) -> str:
        return f"""
            if [ -d /sys/module/lnet ]; then rmmod lnet; fi
            printf %s {shlex.quote(file_text(guest, lines[guest.number - 1]))} >{lnet.OPTIONS_FILE}
            # With that file, the test's end would unload an LNet that is not there.
            modprobe lnet || {{ rm {lnet.OPTIONS_FILE}; exit 0; }}
            {lnet.LCTL_UP} >&2 || exit 0
            lctl list_nids | sed 's/.*@/network /'
            {{ lnetctl route show || true; }} | sed -n 's/^[- ]*net: */route /p'
            sed 's/^/depth /' /sys/module/ko2iblnd/parameters/peer_credits 2>/dev/null || true
        """

    def started(output: str) -> Started | None:
        def values(key: str) -> list[str]:
            return [line.split()[1] for line in output.splitlines() if line.startswith(key)]

        networks, depths = sorted(values("network ")), set(map(int, values("depth ")))
        return Started(networks, set(values("route ")), depths) if networks else None

    return list(map(started, run_each(guests, text)))


def foretold(node: Any) -> Started | None:
    if any(finding["kind"] == "invalid" for finding in node["findings"]):
        return None
    networks = sorted(member["network"] for member in node["networks"])
    usable = (route for route in node["routes"] if set(route["via"]) & set(networks))
    routed = {network for route in usable for network in route["to"]} - set(networks)
    depths = {each["options"]["peer_credits"] for each in node["interfaces"] if each["starts"]}
    return Started(networks, routed, depths)


@pytest.mark.parametrize("drivers", ["rust-rust"])
@pytest.mark.parametrize(
    "lines",
    [
        pytest.param(lines, id=name) if name in IN_CI else checks.long(lines, name=name)
        for name, lines in PAIRS.items()
    ],
)
def test_lines_are_read_as_lnet_reads_them(pair: list[Guest], lines: tuple[str, str]) -> None:
    for guest, options, real in zip(pair, lines, start(pair, lines), strict=True):
        (node,) = doctor.read(file_text(guest, options), "check", "--release", "rust")["nodes"]
        assert foretold(node) == real, options


@pytest.mark.long
@pytest.mark.parametrize("drivers", ["rust-rust"])
def test_rules_are_matched_as_lnet_matches_them(pair: list[Guest]) -> None:
    real = start(pair, BY_ADDRESS)
    assert real == [Started(["o2ib1"], set(), {8}), None]
    assert [foretold(doctor.check(guest)["nodes"][0]) for guest in pair] == real


@pytest.mark.parametrize("drivers", ["rust-rust"])
def test_a_live_node(pair: list[Guest]) -> None:
    ours, peer = pair
    lnet.up(pair)
    assert lnet.ping(ours, peer.nid)

    switch = doctor.check(ours)["switch"]
    assert (switch["possible"], switch["loaded"]) == (True, "rust"), switch
    found = {each["name"]: each["detail"] for each in switch["requirements"]}
    assert found["Lustre"].startswith(str(ours.target.lustre_version))
    assert found["interface"] == f"eth0 is up, with {ours.address}"

    metrics = doctor.metrics(ours)
    local = f'local="{ours.nid}"'
    assert metrics[f'o2ib_link_up{{{local},device="{checks.DEVICE}"}}'] == 1
    assert metrics[f'o2ib_peers{{{local},state="connected"}}'] == 1
    assert metrics["o2ib_lnet_sent_messages_total"] > 0
    assert metrics["o2ib_lnet_received_bytes_total"] > 0
    assert any(name.startswith("o2ib_pool_idle_regions{") for name in metrics)


@pytest.mark.long
@pytest.mark.parametrize("drivers", ["rust-rust"])
def test_rates_under_load(pair: list[Guest]) -> None:
    ours, peer = pair
    lnet.up(pair)
    assert lnet.ping(ours, peer.nid)
    with checks.repeating(ours, f"{lnet.ping_text(ours, peer.nid)} >/dev/null"):
        done = doctor.attempt(ours, "status --json --watch 5 --count 1")
    assert done.status == 0, done.stderr
    rates = json.loads(done.stdout)["rates"]
    assert min(rates["sent_messages"], rates["received_bytes"]) > 0


@pytest.mark.long
@pytest.mark.parametrize("drivers", ["c-rust"])
def test_a_node_with_the_c_driver_is_told_what_it_lacks(pair: list[Guest]) -> None:
    guest = pair[0]
    guest.run(lnet.load_text(lnet_options="networks=o2ib(eth1)"))
    switch = doctor.check(guest)["switch"]
    found = {each["name"]: each for each in switch["requirements"]}
    assert not switch["possible"]
    assert found["interface"]["detail"].startswith("eth1 has no RDMA device")
    assert all(found[name]["met"] for name in ("Lustre", "gcc", "rustc", "bindgen")), switch
