"""`file_io.py OPERATION THREADS LOOPS`, in a guest, in a Lustre folder that holds `data`."""

import mmap
import os
import random
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

BLOCK = 4096


def run(operation: str, loops: int, seed: int) -> None:
    """Direct I/O, so that each operation is one RPC."""
    chance, buffer = random.Random(seed), mmap.mmap(-1, BLOCK)
    file = os.open("data", os.O_RDWR | os.O_DIRECT)
    blocks = os.fstat(file).st_size // BLOCK
    for _ in range(loops):
        if operation == "create":
            os.close(tempfile.mkstemp(dir=".")[0])
            continue
        move = {"read": os.preadv, "write": os.pwritev}[operation]
        if move(file, [buffer], chance.randrange(blocks) * BLOCK) != BLOCK:
            sys.exit(f"a short {operation}")
    os.close(file)


if __name__ == "__main__":
    threads, loops = map(int, sys.argv[2:])
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda seed: run(sys.argv[1], loops, seed), range(threads)))
