"""Lustre's own LNet suites, with this driver on every node, and then with the C driver."""

import os
import shutil

import pytest

from rig import cluster, driver, host, lnet, suites
from rig.guest import run_each
from rig.spec import Spec

# Those that start an o2ib network on nodes with one interface. Case 180 needs a file system.
SANITY_LNET = """
    40 100 101 102 103 104 105 106 110 111 112 150 199 204 205 206 207 209 210 211 212 215 216 219
    220 221 222 223 224 225 226 227 228 231 232 233 234 235 236 237 238 241 245 252 256 257 265 266
    301 302 310 350 401 403 404 475 500 501 502 525
"""

pytestmark = [
    pytest.mark.skipif(not host.lustre(), reason="this needs a built Lustre tree (LUSTRE=)"),
    pytest.mark.parametrize("name", ["rust", "c"]),
]


def require(name: str, script: str, cases: list[str], nodes: int, **settings: str) -> None:
    with cluster.temporary([Spec(name, file_system=True)] * nodes) as booted:
        run_each(booted.guests, f"echo 'options lnet networks=o2ib(eth0)' >{lnet.OPTIONS_FILE}")
        try:
            suites.run(booted.guests, script, cases, **settings)
        finally:
            shutil.copy(suites.log(), host.BUILD / f"{script}-{name}.log")
    assert suites.verdicts() == dict.fromkeys(cases, "PASS")
    logs = [guest.console.read_text(errors="replace") for guest in booted.guests]
    assert ("Using FastReg" in logs[0]) == (name == "c"), "the wrong driver ran"
    for guest, log in zip(booted.guests, logs, strict=True):
        driver.check_log(guest, log)


def test_sanity_lnet(name: str) -> None:
    """Some cases need two routers and a peer."""
    require(name, "sanity-lnet.sh", os.environ.get("ONLY", SANITY_LNET).split(), 4)


def test_lnet_selftest(name: str) -> None:
    require(name, "lnet-selftest.sh", ["smoke"], 2, SLOW="no", smoke_DURATION="60")
