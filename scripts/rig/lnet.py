"""Brings LNet up in guests, with Lustre's own tools."""

from collections.abc import Sequence

from rig.guest import Guest, run_each

OPTIONS_FILE = "/etc/modprobe.d/lnet.conf"
LNETCTL_UP = "lnetctl lnet configure\nlnetctl net add --net o2ib --if eth0"
LCTL_UP = "lctl network up"
# By default the pools would take more memory than a guest has, and forwarding would start in 110 s.
ROUTER_OPTIONS = (
    "large_router_buffers=64 small_router_buffers=256 tiny_router_buffers=256"
    " alive_router_check_interval=4 router_ping_timeout=8"
)


def load_text(options: str = "", lnet_options: str = "", libcfs_options: str = "") -> str:
    """Shell text that loads LNet, which itself loads the driver when a network starts."""
    modules = {"ko2iblnd": options, "lnet": lnet_options, "libcfs": libcfs_options}
    lines = "".join(f"options {name} {words}\n" for name, words in modules.items() if words)
    stale = ["lnet", "libcfs"] if libcfs_options else ["lnet"] if lnet_options else []
    reload = "".join(f"if [ -d /sys/module/{name} ]; then rmmod {name}; fi\n" for name in stale)
    return f"printf %s '{lines}' >{OPTIONS_FILE}\n{reload}modprobe lnet\n"


def up(
    guests: Sequence[Guest],
    options: str | Sequence[str] = "",
    *,
    lnet_options: str = "",
    tool: str = "lnetctl",
) -> None:
    """Starts the o2ib network. `options` are the driver's: for all guests, or for each."""
    each = [options] * len(guests) if isinstance(options, str) else options
    chosen = dict(zip(guests, each, strict=True))
    if tool == "lctl":
        lnet_options += " networks=o2ib(eth0)"
    start = {"lctl": LCTL_UP, "lnetctl": LNETCTL_UP}[tool]
    run_each(guests, lambda guest: load_text(chosen[guest], lnet_options) + start)


def runs_lustre(guest: Guest, release: tuple[int, ...]) -> bool:
    """Whether it has that release or a later one."""
    return tuple(map(int, (guest.target.lustre_version or "0").split("."))) >= release


def start_routing(router: Guest) -> None:
    router.run("lnetctl set routing 1")
    # Earlier releases forward at once.
    if runs_lustre(router, (2, 17)):
        router.run("until [[ $(dmesg) == *'forwarding enabled'* ]]; do sleep 0.5; done", 30)


def set_conns_per_peer_text(guest: Guest, net: str, count: int) -> str:
    """Before 2.17 there is no `--net`, and from then on LNet ignores this with `--nid`."""
    nid = f"--nid $(lctl list_nids | grep '@{net}$')"
    which = f"--net {net}" if runs_lustre(guest, (2, 17)) else nid
    return f"lnetctl net set {which} --conns-per-peer {count}"


def ping_text(guest: Guest, nid: str) -> str:
    """Shell text that waits long enough that a failure is the driver's verdict, not the tool's."""
    # A limit of 0 gives LNet's own three minutes. Before 2.16 the limit is in seconds, and a ping
    # whose send has failed waits it out. It still waits for the driver to give the message back.
    return f"lctl ping {nid} {0 if runs_lustre(guest, (2, 16)) else 10}"


def ping(guest: Guest, nid: str) -> bool:
    result = guest.attempt(ping_text(guest, nid))
    return result.status == 0 and nid in result.stdout
