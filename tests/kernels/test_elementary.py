import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncf.kernels.elementary import compute_affine_log, compute_exp2, compute_log


@given(st.floats(-900, 0))
def test_exp2_matches_libm(x):
    assert compute_exp2(x) == pytest.approx(2**x, rel=1e-12, abs=0)


@given(st.floats(1e-30, 1e30))
def test_log_matches_libm(x):
    assert compute_log(x) == pytest.approx(math.log(x), abs=1e-12, rel=0)


def test_affine_log_applies_offset_and_scale():
    actual = compute_affine_log(np.array([0.0, 1.0, 4.0]), 1, 2)
    assert actual == pytest.approx([0, math.log(3), math.log(9)])
