import numpy as np

from tunewell.tuner.cold import Ring, ordinary_numbers


def test_weights_rotate_through_the_whole_ring_of_ordinary_numbers():
    ring = ordinary_numbers()
    turns = [ring.take((1000, 1001), "float32") for _ in range(ring.nbytes // 4_004_032)]
    addresses = [turn.ctypes.data for turn in turns]
    assert all(address % 64 == 0 for address in addresses)
    assert min(np.diff(addresses)) >= turns[0].nbytes
    assert ring.take((1000, 1001), "float32").ctypes.data == addresses[0]
    for dtype in ("float32", "float64"):
        values = ring.take((5000,), dtype)
        assert np.finfo(dtype).tiny < values.min() < values.max() < 1


def test_every_turn_of_a_ring_of_indices_holds_them():
    indices = np.arange(700_001).reshape(-1, 1)
    ring = Ring(indices)
    for _ in range(ring.nbytes // indices.nbytes + 2):
        assert np.array_equal(ring.take(indices.shape, "int64"), indices)
