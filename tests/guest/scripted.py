"""Runs the scripted peer of `tests/peer` against the generator."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import checks
from rig import driver, generator, host
from rig.driver import GENERATOR
from rig.generator import CONTROL, Work
from rig.guest import Guest, Job

# A second generator, in the peer's guest, stands for the driver's other peers.
BYSTANDER = "192.0.2.11"


@dataclass(frozen=True)
class Stage:
    # The peer has the lower NID, which loses a race with the C driver.
    peer: Guest
    target: Guest

    def start(self, scenario: str, number: int = 0) -> Job:
        addresses = f"{self.peer.address} {self.target.address}"
        return self.peer.start(f"{host.built_program('o2ib-peer')} {addresses} {scenario} {number}")

    def play(self, scenario: str, number: int = 0) -> str:
        return self.start(scenario, number).output(300)

    def listen(self, scenario: str, number: int = 0) -> Job:
        job = self.start(scenario, number)
        checks.eventually(
            "the peer listens",
            lambda: f"src-addr {self.peer.address}:987"
            in self.peer.run("rdma resource show cm_id"),
        )
        return job

    def ping(self) -> bool:
        return generator.run(self.target, self.peer.address, Work("ping")).succeeded

    def disconnect(self) -> None:
        self.target.run(f"echo disconnect >{CONTROL}")

    def state(self, file: str) -> list[dict[str, str]]:
        """What a file of the driver's state says of the peer."""
        records = driver.state(self.target, GENERATOR, file)
        return [record for record in records if record["peer"] == self.peer.nid]

    def log(self, text: str = "") -> list[str]:
        lines = driver.log_lines(self.target, f"{GENERATOR}: ")
        return [line.split(f"{GENERATOR}: ", 1)[1] for line in lines if text in line]

    def losses(self, count: int = 1) -> list[str]:
        """The causes given for the peer's failures, once there are so many."""
        # It is the lesser line if the connection was not yet in use, or the next one is.
        nid = self.peer.nid
        line = re.compile(f"(?:lost peer {nid}|a connection with {nid} failed): (.*)")

        def causes() -> list[str]:
            return line.findall("\n".join(self.log()))

        checks.eventually(f"{count} losses are logged", lambda: len(causes()) >= count)
        return causes()

    def assert_bystander_is_served(self) -> None:
        generator.verify(self.peer, self.target, Work("put", 65536), Work("get", 65536))


@contextmanager
def stage(guests: list[Guest], options: str = "") -> Iterator[Stage]:
    """Afterwards the driver must have let go of the peer, and must still serve another."""
    peer, target = guests
    host.built_program("o2ib-peer")
    alias = f"{BYSTANDER}/24 dev eth0"
    bystander = peer.start(f"""
        [ -e /dev/infiniband/rdma_cm ] || modprobe rdma_ucm
        ip address add {alias}
        modprobe {GENERATOR}
        echo up {BYSTANDER} >{CONTROL}
        : >/run/generator-up
    """)
    generator.up([target], options)
    bystander.output()
    made = Stage(peer, target)
    yield made
    checks.eventually("no connection is left", lambda: not driver.connection_ids(target, peer))
    made.assert_bystander_is_served()
    peer.run(f"echo down >{CONTROL}\nip address del {alias}")
