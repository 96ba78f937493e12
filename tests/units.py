"""The vector units as test parameters: two for `make test`, and the rest for `make test-full`."""

import pytest

from tests.support import UNITS

UNITS_BY_COST = [
    u if u in ("avx2", "avx512") else pytest.param(u, marks=pytest.mark.full) for u in UNITS
]
