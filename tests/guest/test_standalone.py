"""The back end for kernels without Rust, against the one in use."""

import pytest

import bulk
from rig import generator
from rig.driver import GENERATOR
from rig.guest import Guest
from rig.spec import Spec

pytestmark = pytest.mark.other_kernels


@pytest.fixture
def specs() -> list[Spec]:
    return [Spec(series="6.12", with_lustre=False), Spec()]


def test_bulk_data_on_a_kernel_without_rust(guests: list[Guest]) -> None:
    assert guests[0].run(f"modinfo -F backend {GENERATOR}") == "standalone\n"
    generator.up(guests)
    bulk.verify_both_ways(guests, bulk.A_FEW)
