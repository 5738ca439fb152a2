"""What the rig's commands share: how they end, and how they print tables."""

import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from rig import RigError
from rig.cluster import interrupt_on_termination


def run(name: str, main: Callable[[], int]) -> NoReturn:
    interrupt_on_termination()
    try:
        sys.exit(main())
    except RigError as error:
        sys.exit(f"{name}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        sys.exit(141)


class Table:
    """Prints each row as it comes. A column is its title and a format, such as `>8`."""

    def __init__(self, columns: Sequence[tuple[str, str]]) -> None:
        self.formats = [form for _, form in columns]
        self.row(*(title for title, _ in columns))

    def row(self, *cells: object) -> None:
        padded = (format(str(cell), form) for cell, form in zip(cells, self.formats, strict=True))
        print("  ".join(padded).rstrip(), flush=True)
