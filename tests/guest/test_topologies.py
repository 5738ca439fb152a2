"""Routers, rails, networks and namespaces."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import pytest

import checks
from rig import host, lnet, lst
from rig.driver import LND
from rig.guest import Guest, run_each
from rig.lst import Work

pytestmark = pytest.mark.lnet

ROUTED_WORK = [
    Work(operation, size, 4, offset=offset)
    for operation in ("read", "write")
    for size, offset in (("2k", 0), ("1M", 0), ("1022k", 2048))
]
TRACING = "/sys/kernel/tracing"
STACK_TRACER = "/proc/sys/kernel/stack_tracer_enabled"
KERNEL_STACK = 16384


def start(guests: list[Guest], *networks: str, options: str = "", lnet_options: str = "") -> None:
    """Each network is `NET INTERFACES`."""
    adds = [f"lnetctl net add --net {net} --if {names}" for net, names in map(str.split, networks)]
    load = lnet.load_text(options, lnet_options)
    run_each(guests, "\n".join([f"{load}lnetctl lnet configure", *adds]))


@contextmanager
def routed(guests: list[Guest], far: str, options: str = "") -> Iterator[lst.Session]:
    """A session from the first guest to the third, through the second."""
    client, router, server = guests
    far_nid = f"{server.second_address}@{far}"
    given = {"options": options, "lnet_options": lnet.ROUTER_OPTIONS}
    with checks.second_rail([router, server]):
        start([router], "o2ib eth0", f"{far} eth1", **given)
        start([client], "o2ib eth0", **given)
        start([server], f"{far} eth1", **given)
        lnet.start_routing(router)
        client.run(f"lnetctl route add --net {far} --gateway {router.nid}")
        server.run(f"lnetctl route add --net o2ib --gateway {router.second_address}@{far}")
        checks.eventually("the route is up", lambda: lnet.ping(client, far_nid))
        lst.load([client, server])
        with lst.session(client, server, nids=(client.nid, far_nid)) as session:
            yield session


@pytest.mark.boot(guests=3)
@pytest.mark.parametrize(
    ("drivers", "far"),
    [
        ("c-rust-c", "o2ib1"),
        checks.long("rust-c-rust", "tcp"),
        checks.long("rust-c-rust", "o2ib1"),
        checks.long("c-rust-c", "tcp"),
    ],
)
def test_router(pair: list[Guest], far: str) -> None:
    with routed(pair, far) as session:
        session.verify(*ROUTED_WORK)
        length = re.findall(r"route_length: (\d+)", pair[1].run("lnetctl stats show"))
        assert int(length[0]) > 15 * checks.MIB


@pytest.mark.long
@pytest.mark.boot(guests=3)
@pytest.mark.parametrize(
    ("drivers", "gather"), [("rust-rust-rust", 1), ("c-rust-c", 2), ("rust-c-rust", 2)]
)
def test_fault_07_offsets_differ_across_a_router(pair: list[Guest], gather: int) -> None:
    with routed(pair, "o2ib1", f"wrq_sge={gather}") as session:
        session.verify(*checks.UNALIGNED)


@pytest.mark.long
@pytest.mark.boot(guests=3)
@pytest.mark.parametrize("drivers", ["rust-rust-rust", "c-rust-c", "rust-c-rust"])
def test_fault_18_router_with_few_buffers(pair: list[Guest]) -> None:
    with routed(pair, "o2ib1", "peer_buffer_credits=1") as session:
        reads, writes = (session.add(Work(op, "64k", 16, 8)) for op in ("read", "write"))
        both = reads.work.count + writes.work.count
        assert session.start_together(reads, writes) == both
        assert session.new_errors() == 0


@pytest.mark.long
@pytest.mark.skipif(host.DEBUG_KERNEL, reason="it has larger frames, and no stack tracer")
@pytest.mark.boot(guests=3)
@pytest.mark.parametrize("drivers", ["rust-rust-rust"])
def test_routed_load_takes_under_half_of_the_stack(pair: list[Guest]) -> None:
    """The tracer measures on entry to each C function, so it counts the Rust frames above."""
    with routed(pair, "o2ib1") as session:
        run_each(pair, f"echo 1 >{STACK_TRACER}\necho 0 >{TRACING}/stack_max_size")
        session.verify(*(Work(op, size, 4) for op in ("read", "write") for size in ("2k", "256k")))
        reports = run_each(pair, f"echo 0 >{STACK_TRACER}\ncat {TRACING}/stack_{{max_size,trace}}")
    for report in reports:
        print(report)
        assert 0 < int(report.split()[0]) < KERNEL_STACK // 2


@pytest.mark.parametrize("drivers", ["rust-c"])
def test_two_rails(pair: list[Guest]) -> None:
    def sent() -> list[int]:
        return list(map(int, pair[0].run("cat /sys/class/net/eth[01]/statistics/tx_bytes").split()))

    with checks.second_rail(pair):
        start(pair, "o2ib eth0", "o2ib1 eth1")
        pair[0].run(f"lnetctl discover {pair[1].nid}")
        lst.load(pair)
        before = sent()
        with lst.session(*pair) as session:
            session.verify(Work("write", "256k", 8, loops=4), Work("read", "256k", 8))
        assert [end - begin > checks.MIB for begin, end in zip(before, sent(), strict=True)] == [
            True,
            True,
        ]


@pytest.mark.parametrize("drivers", ["rust-c"])
def test_networks_share_an_interface(pair: list[Guest]) -> None:
    client, server = pair
    start(
        pair, "o2ib eth0", "o2ib1 eth0", "o2ib7 eth0", lnet_options="lnet_peer_discovery_disabled=1"
    )
    for net in ("o2ib", "o2ib1", "o2ib7"):
        assert lnet.ping(server, f"{client.address}@{net}")
    listing = client.run(f"cat /sys/kernel/debug/{LND}/connections")
    assert re.findall(r"local=\S+@(\w+)", listing) == ["o2ib", "o2ib1", "o2ib7"]

    # The listener outlives the network that started it.
    run_each(pair, "lnetctl net del --net o2ib")
    server.run(f"lctl --net o2ib7 disconnect {client.address}@o2ib7")
    lst.load(pair)
    with lst.session(
        server, client, nids=(f"{server.address}@o2ib7", f"{client.address}@o2ib7")
    ) as session:
        session.verify(*checks.MIB_EACH_WAY)


@pytest.mark.long
@pytest.mark.parametrize("drivers", ["rust-c"])
def test_network_namespace(pair: list[Guest]) -> None:
    client, server = pair
    if client.attempt("grep -qw rxe_ns_init /proc/kallsyms").status:
        pytest.skip("this kernel's Soft-RoCE works only in the first network namespace")
    rail = "ip address replace 198.51.100.$N/24 dev eth1; ip link set eth1 up"
    enter = f"""
        ip netns add inner
        ip link set eth1 netns inner
        export N
        nsenter --net=/run/netns/inner sh -ec '{rail}; rdma link add rxe1 type rxe netdev eth1'
    """
    leave = f"""
        nsenter --net=/run/netns/inner sh -ec 'rdma link delete rxe1; ip link set eth1 netns 1'
        ip netns delete inner
        {rail}
    """
    with checks.second_rail([server]), checks.changed([client], enter, leave):
        start([server], "o2ib eth1")
        client.run(f"""
            {lnet.load_text()}lnetctl lnet configure
            nsenter --net=/run/netns/inner lnetctl net add --net o2ib --if eth1
        """)
        inner, outer = (f"{guest.second_address}@o2ib" for guest in pair)
        assert lnet.ping(server, inner)
        client.run("lctl --net o2ib disconnect")
        lst.load(pair)
        with lst.session(client, server, nids=(inner, outer)) as session:
            session.verify(*checks.MIB_EACH_WAY)
