from unittest import mock

import numpy as np
from astropy import units as u
from astropy.table import QTable
from hypothesis import given
from hypothesis import strategies as st

from skysift import ecsv


@given(st.lists(st.floats(), min_size=1), st.sampled_from([0, ecsv.LARGE_BYTES]))
def test_small_and_large_tables_come_back_alike_with_every_digit(tmp_path_factory, values, limit):
    values = [*values, np.nan, 0.00012345678901234567]
    table = QTable({"length": values * u.pc, "ratio": values, "id": range(len(values))})
    table["kind"], table["flag"] = "a #b", True
    table["length"].info.description = "Of the spine"
    ecsv.write_ecsv(table, path := tmp_path_factory.getbasetemp() / "table.ecsv", {"notes": ["x"]})
    with mock.patch.object(ecsv, "LARGE_BYTES", limit):
        read = ecsv.read_ecsv(path)
    assert (read.meta, read["length"].info.description) == ({"notes": ["x"]}, "Of the spine")
    for name, column in table.columns.items():
        assert type(read[name]) is type(column)
        np.testing.assert_array_equal(read[name], column, strict=True)
