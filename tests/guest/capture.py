"""What a guest puts on the wire, read from a packet capture."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import checks
from rig import host
from rig.guest import Guest

NOOP = 0xD0
MAGIC = struct.pack("<I", 0x0BE91B91)
# Ethernet, IP and UDP headers; then the base transport header.
TRANSPORT, PAYLOAD = 42, 54
UD_SEND = 0x64
# Where the message starts, by opcode. One that invalidates has the key in front.
RC_SENDS = {0x00: PAYLOAD, 0x04: PAYLOAD, 0x17: PAYLOAD + 4}
# The datagram header, then the management header, whose attribute says "CM request".
CM_ATTRIBUTE, CM_REQUEST, CM_BODY = slice(PAYLOAD + 24, PAYLOAD + 26), b"\0\x10", PAYLOAD + 32


@dataclass(frozen=True)
class Request:
    """A connection request."""

    port: int
    privileged: bool
    retry_count: int
    rnr_retry_count: int
    mtu: int
    tos: int
    checksummed: bool


@dataclass(frozen=True)
class Message:
    kind: int
    credits: int
    checksummed: bool
    tos: int


@dataclass
class Capture:
    requests: list[Request] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)

    def add(self, frame: bytes) -> None:
        if frame[TRANSPORT] == UD_SEND and frame[CM_ATTRIBUTE] == CM_REQUEST:
            body = frame[CM_BODY:]
            request = Request(
                port=int.from_bytes(body[14:16]),
                privileged=int.from_bytes(body[142:144]) < 1024,
                retry_count=body[47] & 7,
                rnr_retry_count=body[50] & 7,
                mtu=128 << (body[50] >> 4),
                tos=body[92],
                checksummed=any(body[188:192]),
            )
            self.requests.append(request)
        elif frame[TRANSPORT] in RC_SENDS and frame.startswith(MAGIC, RC_SENDS[frame[TRANSPORT]]):
            body = frame[RC_SENDS[frame[TRANSPORT]] :]
            self.messages.append(Message(body[6], body[7], any(body[12:16]), tos=frame[15]))


@contextmanager
def sent_by(guest: Guest) -> Iterator[Capture]:
    """The capture is filled in when the block ends."""
    file = host.STATE / "jobs" / f"{guest.name}.pcap"
    file.unlink(missing_ok=True)
    tcpdump = guest.start(
        "exec tcpdump -Z root -i eth0 -Q out -s 320 -U --immediate-mode"
        f" -w /opt/rig/jobs/{file.name} udp port 4791"
    )
    checks.eventually("tcpdump starts", file.exists)
    capture = Capture()
    yield capture
    guest.run("pkill tcpdump")
    tcpdump.output()
    records = file.read_bytes()[24:]
    while records:
        (length,) = struct.unpack_from("<I", records, 8)
        capture.add(records[16 : 16 + length])
        records = records[16 + length :]
