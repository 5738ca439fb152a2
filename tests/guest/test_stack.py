"""An RDMA stack out of the kernel's tree, in guest 1, and the same kernel's own, in guest 2."""

import pytest

import bulk
import checks
from rig import generator
from rig.driver import GENERATOR
from rig.guest import Guest
from rig.spec import Spec

pytestmark = [pytest.mark.matrix, pytest.mark.other_kernels]

SHARED_COPY = "/opt/rig/jobs/foreign.ko"


@pytest.fixture
def specs() -> list[Spec]:
    return [Spec(series="6.12", with_lustre=False, on_test_stack=on) for on in (True, False)]


def test_bulk_data(guests: list[Guest]) -> None:
    taints = "cat /sys/module/{ib_core,rdma_cm,rdma_rxe}/taint"
    assert [guest.run(taints).count("O") for guest in guests] == [3, 0]
    generator.up(guests)
    bulk.verify_both_ways(guests, bulk.A_FEW)


@pytest.mark.parametrize("built_for", [0, 1], ids=["out-of-tree", "in-tree"])
def test_the_other_stack_refuses_it(guests: list[Guest], built_for: int) -> None:
    home, other = guests[built_for], guests[1 - built_for]
    home.run(f'cp "$(modinfo -n {GENERATOR})" {SHARED_COPY}\ninsmod {SHARED_COPY}')
    assert other.attempt(f"insmod {SHARED_COPY}").status != 0
    checks.assert_logged(other, GENERATOR, "disagrees about version of symbol rdma_")
