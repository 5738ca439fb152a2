"""What a guest is to run."""

import functools
import os
from dataclasses import dataclass

from rig import RigError, target
from rig.target import Target

DRIVERS = ("rust", "c", "base")


@dataclass(frozen=True)
class Spec:
    driver: str = "rust"
    # Empty for the series in use.
    series: str = ""
    # The commit that the `base` driver is built from.
    base: str = ""
    with_lustre: bool = True
    on_test_stack: bool = False
    # With the modules and tools of the file system, which are slow to copy.
    file_system: bool = False
    # If it differs from the cluster's.
    mebibytes: int = 0

    @classmethod
    def parse(cls, word: str) -> "Spec":
        """Reads `DRIVER` or `DRIVER@SERIES`."""
        driver, at, series = word.partition("@")
        if driver not in DRIVERS:
            raise RigError(f"'{driver}' is not a driver; there are {', '.join(DRIVERS)}")
        if at and not target.SERIES.fullmatch(series):
            raise RigError(f"'{series}' in '{word}' is not a kernel series such as 6.1")
        if driver != "base":
            return cls(driver, series)
        if not os.environ.get("BASE"):
            raise RigError("a base guest needs a commit; name one with BASE=")
        return cls(driver, series, os.environ["BASE"])

    @functools.cached_property
    def target(self) -> Target:
        found = target.of_series(self.series)
        if not self.with_lustre:
            found = found.changed(LUSTRE="none")
        if self.driver == "c" and not found.lustre:
            link = f"the link lustre-{found.series} in the cache"
            raise RigError(
                f"the C driver needs a Lustre tree built for Linux {found.kernel.release}; "
                f"name one with {'LUSTRE=' if found is target.in_use() else link}"
            )
        return found.on_test_stack() if self.on_test_stack else found
