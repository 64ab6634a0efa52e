import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices

from skysift import InputError
from skysift.arrays import FileArray, ScratchArray, slabs
from skysift.tiling import run_pieces, tiles

shapes = array_shapes(min_dims=1, max_dims=4, max_side=7)


@given(shapes, st.data())
def test_scratch_array_slices_like_numpy(shape, data):
    expected = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    array = ScratchArray(shape, np.int32)
    array[...] = expected
    written, read = (data.draw(basic_indices(shape)) for _ in range(2))
    expected[written] = array[written] = -1
    np.testing.assert_array_equal(array[read], expected[read], strict=True)


def test_scratch_file_goes_with_its_array():
    array = ScratchArray((3, 4), np.float32)
    path = array.path
    assert path.exists()
    del array
    assert not path.exists()


def test_a_file_that_changes_after_opening_is_refused(tmp_path):
    path = tmp_path / "values"
    path.write_bytes(bytes(48))
    array = FileArray(path, (3, 4), "f4")
    path.write_bytes(bytes(96))
    with pytest.raises(InputError, match="has changed"):
        array[0]


@given(shapes, st.integers(1, 40))
def test_slabs_cover_everything_once_in_order(shape, pixels):
    values = np.arange(np.prod(shape)).reshape(shape)
    parts = [values[box].ravel() for box in slabs(shape, pixels)]
    assert max(map(len, parts)) <= pixels
    np.testing.assert_array_equal(np.concatenate(parts), values.ravel())


@given(shapes, st.integers(1, 8), st.integers(0, 4))
def test_tile_cores_cover_everything_once(shape, size, halo):
    values, seen = np.arange(np.prod(shape)).reshape(shape), np.zeros(shape, int)
    for tile in tiles(shape, size, halo):
        seen[tile.core] += 1
        np.testing.assert_array_equal(values[tile.outer][tile.inner], values[tile.core])
    assert (seen == 1).all()


def test_pieces_come_back_in_order_and_errors_reach_the_caller():
    assert list(run_pieces(lambda n: n * n, range(9), workers=3)) == [n * n for n in range(9)]
    with pytest.raises(ZeroDivisionError):
        list(run_pieces(lambda n: 1 / n, [2, 1, 0]))
