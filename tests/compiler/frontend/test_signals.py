"""Fourier transforms, mel filters and determinants."""

import numpy as np
import pytest

import tunewell
from tests.compiling import compiled
from tests.onnx_graphs import Model, assert_close, normal, run_onnxruntime


def parts(spectrum):
    return np.stack([spectrum.real, spectrum.imag], -1).astype("float32")


def whole(x):
    return x[..., 0].astype("float64") + 1j * x[..., 1]


@pytest.mark.parametrize("length", [1, 7, 12, 70])
def test_each_kind_of_transform_crops_and_pads(length):
    m, x = Model(), normal(2, 9, 3, 2)
    real, both = m.input(x[..., :1]), m.input(x)
    cases = [
        (both, {}, parts(np.fft.fft(whole(x), length, 1))),
        (both, {"inverse": 1}, parts(np.fft.ifft(whole(x), length, 1))),
        (real, {"onesided": 1}, parts(np.fft.rfft(x[..., 0], length, 1))),
        (both, {"onesided": 1, "inverse": 1}, parts(np.fft.irfft(whole(x), length, 1))[..., :1]),
    ]
    for signal, attrs, expected in cases:
        assert_close([m.run(m.DFT(signal, length, -3, **attrs))], [expected])


def test_one_program_serves_every_length():
    m = Model()
    signal = m.input(normal(2, 4, 2), "x", [2, "n", 2])
    program = compiled(m.build(m.DFT(signal), m.DFT(signal, inverse=1, onesided=1)))
    for n in 2, 37, 360, 1024:
        x = normal(2, n, 2)
        expected = parts(np.fft.fft(whole(x))), parts(np.fft.irfft(whole(x)))[..., :1]
        assert_close(list(program.run({"x": x}).values()), expected)


def test_a_length_with_a_large_prime_factor():
    m, x = Model(17), normal(1, 4 * 37, 2)
    [y] = compiled(m.build(m.DFT(m.input(x), inverse=1))).run(m.feeds).values()
    assert_close([y], [parts(np.fft.ifft(whole(x)))])


def test_a_mel_spectrogram_of_any_duration():
    m = Model()
    x = m.input(normal(1, 200, 1), "x", [1, "t", 1])
    spectrum = m.STFT(x, 16, np.hanning(64).astype("float32"))
    filters = m.MelWeightMatrix(10, 64, 8000, 20.0, 3800.0)
    model = m.build(m.MatMul(m.ReduceSumSquare(spectrum, [-1], keepdims=0), filters))
    program = compiled(model)
    for feeds in {"x": normal(1, 64, 1)}, {"x": normal(1, 333, 1)}:
        assert_close(list(program.run(feeds).values()), run_onnxruntime(model, feeds))
    with pytest.raises(tunewell.Error, match="shorter than a frame"):
        program.run({"x": normal(1, 63, 1)})


@pytest.mark.parametrize(
    ("args", "attrs", "complaint"),
    [((0,), {}, "one positive number"), (("", -1), {}, "the last"), ((), {"onesided": 1}, "be 1")],
)
def test_refusals(args, attrs, complaint):
    m = Model()
    with pytest.raises(tunewell.Error, match=complaint):
        m.run(m.DFT(m.input(normal(1, 4, 2)), *args, **attrs))


def test_determinants():
    m = Model()
    program = compiled(m.build(m.Det(m.input(normal(1, 2, 2), "x", ["b", "n", "n"]))))
    special = np.float32([[[0, 1], [1, 0]], [[0, 1], [0, 2]], [[0, 1], [np.nan, 2]]])
    np.testing.assert_array_equal(*program.run({"x": special}).values(), [-1, 0, np.nan])
    for n in 0, 1, 9:
        x = normal(3, n, n)
        assert_close(list(program.run({"x": x}).values()), [np.linalg.det(x)])
