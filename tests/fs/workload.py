"""Writes in a client, drops its caches, and compares every byte. It runs in the guest.

It ends by printing the bytes that it wrote, and those that the NICs received while it read.
"""

import mmap
import os
import random
import sys
from collections.abc import Callable
from pathlib import Path

PAGE, MIB = 4096, 1 << 20
NOISE = random.Random(0).randbytes(MIB + 65521)
STOP = Path("/run/stop-writing")


def pattern(seed: int, length: int) -> bytes:
    """No two seeds, and no two mebibytes of one, give the same."""
    starts = ((seed * 7919 + at * 257) % 65521 for at in range(-(-length // MIB)))
    return b"".join(NOISE[start : start + MIB] for start in starts)[:length]


def received() -> int:
    return sum(int(path.read_text()) for path in Path("/sys/class/net").glob("eth*/*/rx_bytes"))


def drop_caches() -> None:
    """A client may keep nothing that it holds no lock on."""
    for locks in Path("/sys/fs/lustre/ldlm/namespaces").glob("*/lru_size"):
        locks.write_text("clear")


def require(found: bytes, expected: bytes, what: str) -> None:
    if found != expected:
        pairs = enumerate(zip(found, expected, strict=False))
        first = next((at for at, (a, b) in pairs if a != b), min(len(found), len(expected)))
        sys.exit(f"wrong bytes in {what}, from {first} of {len(expected)}")


def pieces(mode: str, length: int) -> list[memoryview]:
    """Memory for one call: in whole pages, or as the mode says."""
    memory = memoryview(mmap.mmap(-1, length + 4 * PAGE))
    if mode == "vectored":
        third = length // 3
        return [memory[7:][:third], memory[third + PAGE :][:third], memory[2 * third - length :]]
    return [memory[777 if mode == "unaligned" else 0 :][:length]]


def flags(mode: str) -> int:
    direct = mode in ("direct", "unaligned", "vectored")
    return os.O_RDWR | os.O_CREAT | (os.O_DIRECT if direct else os.O_SYNC * (mode == "sync"))


def write(file: int, mode: str, offset: int, data: bytes) -> None:
    if mode == "mmap":
        if os.fstat(file).st_size < offset + len(data):
            os.pwrite(file, b"\0", offset + len(data) - 1)
        with mmap.mmap(file, 0) as memory:
            memory[offset : offset + len(data)] = data
        return
    buffers, done = pieces(mode, len(data)), 0
    for buffer in buffers:
        buffer[:] = data[done : done + len(buffer)]
        done += len(buffer)
    if os.pwritev(file, buffers, offset) != len(data):
        sys.exit(f"a short write at {offset}")


def read(file: int, mode: str, offset: int, length: int) -> bytes:
    if mode == "mmap":
        with mmap.mmap(file, 0) as memory:
            return memory[offset : offset + length]
    buffers = pieces(mode, length)
    count = os.preadv(file, buffers, offset)
    return b"".join(buffers)[:count]


def extents(path: str, mode: str, *words: str) -> tuple[int, int]:
    """Each word is `OFFSET+LENGTH`. Each is read back in that mode, and then the whole file."""
    places = [(int(offset), int(length)) for offset, length in (word.split("+") for word in words)]
    expected = bytearray(max(map(sum, places)))
    file = os.open(path, flags(mode))
    for seed, (offset, length) in enumerate(places):
        expected[offset : offset + length] = pattern(seed, length)
        write(file, mode, offset, pattern(seed, length))
    os.fsync(file)
    os.close(file)
    drop_caches()
    before = received()
    file = os.open(path, flags(mode))
    for offset, length in places:
        require(read(file, mode, offset, length), expected[offset : offset + length], f"{offset}+")
    os.close(file)
    got = received() - before
    drop_caches()
    require(Path(path).read_bytes(), expected, "the file")
    return sum(length for _, length in places), got


def blocks(path: str, modes: str, most: str) -> tuple[int, int]:
    """Writes mebibytes, in each mode by turns, until there are so many or it is told to stop."""
    files = [(os.open(path, flags(mode)), mode) for mode in modes.split(",")]
    count = 0
    while count < int(most) and not STOP.exists():
        file, mode = files[count % len(files)]
        write(file, mode, count * MIB, pattern(count, MIB))
        count += 1
        Path("/run/written").write_text(str(count))
    for file, _ in files:
        os.fsync(file)
        os.close(file)
    return count * MIB, check_blocks(path, str(count))[1]


def check_blocks(path: str, count: str) -> tuple[int, int]:
    drop_caches()
    before = received()
    with Path(path).open("rb") as file:
        for block in range(int(count)):
            require(file.read(MIB), pattern(block, MIB), f"block {block}")
        require(file.read(), b"", "the end")
    return 0, received() - before


def directory(path: str, count: str) -> tuple[int, int]:
    names = sorted(pattern(seed, 120).hex() for seed in range(int(count)))
    Path(path).mkdir()
    for name in names:
        os.mknod(f"{path}/{name}")
    drop_caches()
    before = received()
    found = sorted(entry.name for entry in Path(path).iterdir())
    require("".join(found).encode(), "".join(names).encode(), "the listing")
    return sum(map(len, names)), received() - before


def attribute(path: str, length: str) -> tuple[int, int]:
    Path(path).touch()
    os.setxattr(path, "user.large", pattern(0, int(length)))
    drop_caches()
    before = received()
    require(os.getxattr(path, "user.large"), pattern(0, int(length)), "the attribute")
    return int(length), received() - before


if __name__ == "__main__":
    jobs: list[Callable[..., tuple[int, int]]] = [
        extents,
        blocks,
        check_blocks,
        directory,
        attribute,
    ]
    print(*{job.__name__: job for job in jobs}[sys.argv[1]](*sys.argv[2:]))
