"""Lustre's tools give the same output as with the C driver, and LNet's fault rules work."""

import re

import pytest

import checks
from rig import lnet, lst
from rig.guest import Guest, run_each

pytestmark = [pytest.mark.lnet, pytest.mark.parametrize("drivers", ["rust-c"])]

LCTL = "lctl --net o2ib"
LISTS = f"{LCTL} peer_list\n{LCTL} conn_list"
SHOW = "lnetctl net show -v --net o2ib"


def test_lctl(pair: list[Guest]) -> None:
    client, server = pair
    lnet.up(pair)
    assert "<no peers>" in checks.same_output(pair, LISTS)
    for verb in ("disconnect", "del_peer"):
        refused = checks.same_output(pair, f"{LCTL} {verb} $PEER 2>&1 || echo status $?")
        assert "status" in refused
    for verb in (f"disconnect {server.nid}", f"del_peer {server.nid}", "disconnect", "del_peer"):
        assert lnet.ping(client, server.nid)
        assert re.fullmatch(
            r"PEER@o2ib +\[2\]\nPEER@o2ib mtu 4096\n", checks.same_output(pair, LISTS)
        )
        client.run(f"{LCTL} {verb}")
        checks.await_disconnected(client, server)
        assert checks.same_output(pair, LISTS) == "<no peers>\n<no connections>\n"


def test_lnetctl(pair: list[Guest]) -> None:
    tunables = "--peer-credits 32 --credits 512 --peer-timeout 60 --peer-buffer-credits 4"
    add = f"lnetctl net add --net o2ib --if eth0 {tunables} --conns-per-peer 2"
    has_tos = lnet.runs_lustre(pair[0], (2, 16))
    add += " --tos 32" if has_tos else ""
    run_each(pair, f"{lnet.load_text()}lnetctl lnet configure\n{add}")
    added = checks.same_output(pair, SHOW)
    assert "peer_credits: 32" in added
    assert ("tos: 32" in added) == has_tos
    change = lnet.set_conns_per_peer_text(pair[0], "o2ib", 5)
    changed = checks.same_output(pair, f"{change}\n{SHOW}")
    # LNet 2.16 ignores that, under any driver.
    conns = 2 if (pair[0].target.lustre_version or "").startswith("2.16.") else 5
    assert f"conns_per_peer: {conns}" in changed
    assert "ntx" in checks.same_output(pair, "lnetctl export --backup | tee /run/saved.yaml")
    assert "o2ib" not in checks.same_output(pair, "lnetctl net del --net o2ib\nlnetctl net show")
    if pair[0].target.lustre_version == "2.17.0":
        # Its lnetctl refuses the `true` that it has exported, under any driver.
        run_each(pair, "sed -i /map_on_demand/d /run/saved.yaml")
    imported = checks.same_output(pair, f"lnetctl import /run/saved.yaml\n{SHOW}")
    assert f"conns_per_peer: {conns}" in imported
    assert lnet.ping(pair[0], pair[1].nid)


def end_rules(guest: Guest, kind: str) -> str:
    """Deletes the rules, and returns what they matched. The listing always exits with 22."""
    return guest.run(f"lctl net_{kind}_list || true\nlctl net_{kind}_del -a")


@pytest.mark.long
def test_fault_rules(pair: list[Guest]) -> None:
    client, server = pair
    lnet.up(pair, lnet_options="lnet_retry_count=0")
    assert lnet.ping(client, server.nid)
    inbound, outbound = f"-s {server.nid} -d {client.nid}", f"-s {client.nid} -d {server.nid}"

    client.run(f"lctl net_drop_add {inbound} -r 1")
    assert client.attempt(checks.brief_ping(client, server.nid)).status != 0
    assert re.search(r"REP [1-9]", end_rules(client, "drop"))
    assert lnet.ping(client, server.nid)

    client.run(f"lctl net_drop_add {outbound} -r 1 -m GET -e local_timeout")
    assert not lnet.ping(client, server.nid)
    end_rules(client, "drop")
    assert re.search(r"local_timeout_count: [1-9]", client.run("lnetctl stats show"))

    # A delayed message keeps its receive buffer, and a delayed bulk request its descriptor.
    lst.load(pair)
    with lst.session(client, server) as session:
        client.run(f"lctl net_delay_add {inbound} -r 1 -l 1")
        session.verify(*(lst.Work(operation, "64k") for operation in ("read", "write")))
        assert re.search(r"PUT [1-9].* GET [1-9]", end_rules(client, "delay"))
