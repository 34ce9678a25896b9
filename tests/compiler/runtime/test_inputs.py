import numpy as np
import pytest

from tunewell.compiler.errors import Error
from tunewell.compiler.runtime.executable import TensorSpec
from tunewell.compiler.runtime.inputs import input_arrays

GRID = np.arange(6, dtype="float32").reshape(2, 3)


class Wrapped:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


class Exchanged:
    """Speaks only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def checked(value, dtype="float32", shape=(2, 3)):
    [array] = input_arrays([TensorSpec("x", dtype, shape)], {"x": value})
    assert (array.dtype, array.shape) == (dtype, shape)
    assert array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
    return array


def test_a_dense_array_is_read_in_place_even_if_read_only():
    frozen = np.frombuffer(GRID.tobytes(), "float32").reshape(2, 3)
    assert checked(GRID) is GRID
    assert checked(frozen) is frozen


@pytest.mark.parametrize(
    "value",
    [
        np.asfortranarray(GRID),
        np.repeat(GRID, 2, axis=1)[:, ::2],
        GRID[::-1].copy()[::-1],
        np.frombuffer(b"\0" + GRID.tobytes(), "float32", offset=1).reshape(2, 3),
        GRID.astype(">f4"),
        GRID.astype("float16"),
        np.asfortranarray(GRID, "int16"),
        GRID.tolist(),
        [[0, 1, 2], (3, 4, 5)],
        list(GRID),
        Wrapped(GRID),
        Exchanged(GRID),
        Exchanged(np.asfortranarray(GRID, "int8")),
        memoryview(GRID),
        np.ma.array(GRID),
    ],
)
def test_other_forms_are_converted(value):
    np.testing.assert_array_equal(checked(value), GRID)


@pytest.mark.parametrize(
    ("source", "dtype"),
    [("int32", "int64"), ("uint8", "int16"), ("bool", "int8"), ("int32", "float64")],
)
def test_a_dtype_that_converts_without_loss_is_converted(source, dtype):
    assert checked(np.ones((2, 3), source), dtype).all()


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        ("float64", "float32"),
        ("int64", "int32"),
        ("int64", "float64"),
        ("int32", "float32"),
        ("float32", "int64"),
        ("int8", "uint64"),
        ("uint8", "bool"),
        ("complex64", "float32"),
        ("str", "float32"),
        ("object", "float32"),
    ],
)
def test_a_dtype_that_could_lose_information_is_refused(source, dtype):
    ones = np.ones((2, 3), source)
    for value in ones, Wrapped(ones), list(ones):
        with pytest.raises(Error, match=f"input 'x' has the dtype .* takes {dtype}"):
            checked(value, dtype)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(0.1, "float32"), (np.inf, "float32"), (np.nan, "float32"), (255, "uint8"), (2.0, "int32")],
)
def test_python_numbers_that_fit_are_taken(value, dtype):
    np.testing.assert_array_equal(checked(value, dtype, ()), np.array(value, dtype))


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (0.5, "int64"),
        (np.nan, "int64"),
        (256, "uint8"),
        (-1, "uint64"),
        (2, "bool"),
        (1e300, "float32"),
        (2**53 + 1, "float64"),
    ],
)
def test_python_numbers_that_do_not_fit_are_refused(value, dtype):
    with pytest.raises(Error, match=f"input 'x' holds values that {dtype} cannot"):
        checked([value], dtype, (1,))


@pytest.mark.parametrize(
    "value",
    [
        [[1, 2, 3], [4]],
        None,
        "text",
        {"a": 1},
        np.ma.masked_equal(GRID, 1),
        Exchanged(GRID.astype(">f4")),
    ],
)
def test_what_is_no_array_of_numbers_is_refused(value):
    with pytest.raises(Error, match="input 'x'"):
        checked(value)


@pytest.mark.parametrize(
    ("value", "dtype"), [([2**63 + 1, 1], "uint64"), ([2**53 + 1, 1.0], "int64")]
)
def test_large_ints_in_a_list_stay_exact(value, dtype):
    assert checked(value, dtype, (2,)).tolist() == value


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_view_of_more_than_memory_holds_is_not_copied(dtype):
    with pytest.raises(Error, match=r"cannot allocate .* for input 'x'"):
        checked(np.broadcast_to(np.zeros((), dtype), (2**25, 2**25)), shape=("n", "k"))


@pytest.mark.parametrize("value", [GRID[:0], GRID.T[:0, :1].repeat(3, 1), Exchanged(GRID[:0])])
def test_empty_arrays(value):
    assert checked(value, shape=(0, 3)).size == 0


@pytest.mark.parametrize("value", [GRID.T, GRID.ravel(), GRID[None], GRID[:1]])
def test_a_wrong_shape_is_refused(value):
    with pytest.raises(Error, match=r"input 'x' has the shape .* compiled for \(2, 3\)"):
        checked(value)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": GRID}, "missing input 'b'"),
        ({}, "missing inputs 'a', 'b'"),
        ({"a": GRID, "b": GRID, 0: GRID}, "unknown input 0"),
        ({"a": GRID, "c": GRID}, "unknown input 'c' and missing input 'b'"),
        ([GRID, GRID], "are a list; give a dict"),
    ],
)
def test_wrong_names_are_refused_with_the_right_ones(inputs, message):
    specs = [TensorSpec(name, "float32", (2, 3)) for name in "ab"]
    with pytest.raises(Error, match=rf"{message}.* takes 'a' as float32\[2, 3\], 'b'"):
        input_arrays(specs, inputs)
