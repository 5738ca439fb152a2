"""A client, a server and perhaps a router, with a file system mounted between them."""

import sys
from dataclasses import dataclass
from pathlib import Path

import checks
from rig import cluster, driver, filesystem, host, lnet
from rig.driver import LND
from rig.guest import Guest, Job, run_each
from rig.spec import Spec

WORKLOAD = Path(__file__).with_name("workload.py")
CLIENT_MEBIBYTES, SERVER_MEBIBYTES = 512, 3072
PATIENCE = 900
# Each topology's networks on the client, the server and the router.
TOPOLOGIES = {
    "direct": [["o2ib eth0"]] * 2,
    "rails": [["o2ib eth0", "o2ib1 eth1"]] * 2,
    "o2ib-router": [["o2ib eth0"], ["o2ib1 eth1"], ["o2ib eth0", "o2ib1 eth1"]],
    "tcp-router": [["tcp eth0"], ["o2ib1 eth1"], ["tcp eth0", "o2ib1 eth1"]],
}


@dataclass(frozen=True)
class Site:
    topology: str
    guests: list[Guest]

    @classmethod
    def boot(cls, topology: str, drivers: list[str]) -> "Site":
        sizes = (CLIENT_MEBIBYTES, SERVER_MEBIBYTES, 0)
        specs = [
            Spec(name, file_system=True, mebibytes=size)
            for name, size in zip(drivers, sizes, strict=False)
        ]
        site = cls(topology, cluster.up(specs).guests)
        site._start_lnet()
        if host.DEBUG_KERNEL:
            # Lustre's targets draw reports of their own, as soon as they are mounted.
            site.server.run("echo 0 >/proc/sys/kernel/prove_locking")
        filesystem.serve(site.server, site.nid(site.server))
        filesystem.mount(site.client, site.nid(site.server))
        if host.DEBUG_KERNEL:
            # So slow a client drops part of a larger burst, which Soft-RoCE does not survive.
            site.client.run("lctl set_param osc.*.max_{pages_per_rpc=1M,rpcs_in_flight=1}")
        return site

    @property
    def client(self) -> Guest:
        return self.guests[0]

    @property
    def server(self) -> Guest:
        return self.guests[1]

    def networks(self, guest: Guest) -> list[list[str]]:
        """Each one's name and interface."""
        return list(map(str.split, TOPOLOGIES[self.topology][guest.number - 1]))

    def nid(self, guest: Guest, index: int = 0) -> str:
        net, interface = self.networks(guest)[index]
        return f"{guest.address if interface == 'eth0' else guest.second_address}@{net}"

    def _add_text(self, guest: Guest) -> str:
        nets = self.networks(guest)
        return "".join(f"lnetctl net add --net {net} --if {name}\n" for net, name in nets)

    def _start_lnet(self) -> None:
        routers = self.guests[2:]
        load = lnet.load_text(lnet_options=lnet.ROUTER_OPTIONS * len(routers))
        # Adding a discipline stops the device for a moment, so it is there before any fault.
        self.server.run("tc qdisc add dev eth0 ingress\ntc qdisc add dev eth1 ingress")
        start = f"{checks.ADD_SECOND_DEVICE}\n{load}lnetctl lnet configure\n"
        run_each(self.guests, lambda guest: start + self._add_text(guest))
        for router in routers:
            lnet.start_routing(router)
            for index, (near, far) in enumerate((self.guests[:2], self.guests[1::-1])):
                net, _ = self.networks(far)[0]
                near.run(f"lnetctl route add --net {net} --gateway {self.nid(router, index)}")
        checks.eventually("it answers", lambda: lnet.ping(self.client, self.nid(self.server)), 120)

    def _unload_text(self, guest: Guest) -> str:
        deletions = "".join(f"lnetctl net del --net {net}\n" for net, _ in self.networks(guest))
        check = f"grep -x 'dropped 0' /sys/kernel/debug/{LND}/counters\n" * (guest.driver == "rust")
        return f"{deletions}{check}rmmod $(grep -o '^[a-z_]*{LND}' /proc/modules)\n"

    def restart(self, guest: Guest, name: str) -> None:
        """Stops the guest's networks, and starts them under that driver. It unmounts nothing."""
        guest.run(f"{self._unload_text(guest)}use-driver {name}\n{self._add_text(guest)}", PATIENCE)
        guest.driver = name

    def start(self, *arguments: object) -> Job:
        """Starts a job of `workload.py`, in the client's mount."""
        words = " ".join(map(str, arguments))
        return self.client.start(f"cd {filesystem.MOUNT}\n{sys.executable} -S {WORKLOAD} {words}")

    def verify(self, *arguments: object) -> None:
        self.conclude(self.start(*arguments))

    def conclude(self, job: Job) -> None:
        """The job must succeed, and what it compared must have come over the network."""
        written, received = map(int, job.output(PATIENCE).split())
        assert 0 < written <= received

    def check_logs(self) -> list[str]:
        """Returns each guest's lines since the last call."""
        return driver.check_logs(self.guests)

    def shut_down(self) -> None:
        """The targets stay mounted: they have nothing to save."""
        filesystem.unmount(self.client)
        for guest in checks.ours(self.guests):
            guest.run(self._unload_text(guest), PATIENCE)
        self.check_logs()
