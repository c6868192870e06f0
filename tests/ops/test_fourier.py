"""Fourier transforms, against NumPy's in float64."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import syclone
from networks import Draw, Net

#: Powers of two, small and large primes, and products that are past one pass.
LENGTHS = [1, 2, 7, 12, 16, 61, 67, 134, 400, 1001, 1024, 2048, 2187, 4099, 6000]


def in_pairs(y, dtype="float32"):
    return np.stack([y.real, y.imag], -1).astype(dtype)


def as_numbers(x):
    return np.float64(x[..., 0]) + (1j * np.float64(x[..., 1]) if x.shape[-1] == 2 else 0)


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize(("rows", "dtype"), [(1, "float32"), (19, "float32"), (9, "float64")])
def test_transforms(check, rows, length, dtype):
    draw, net = Draw(length), Net()
    z, x = (draw.array([rows, length, parts], dtype) for parts in (2, 1))
    given, real = net.input(z), net.input(x)
    outputs = net.DFT(given), net.DFT(given, inverse=1), net.DFT(real), net.DFT(real, onesided=1)
    z, x = as_numbers(z), as_numbers(x)
    expected = np.fft.fft(z), np.fft.ifft(z), np.fft.fft(x), np.fft.rfft(x)
    check(net, *outputs, expected=[in_pairs(y, dtype) for y in expected])


@pytest.mark.parametrize("length", [1, 7, 16, 400])
def test_a_length_cuts_or_pads_along_any_axis(check, length):
    net, x = Net(), Draw(0).array([2, 12, 3, 2])
    operands = net.input(x, ["a", "b", "c", 2]), np.int64(length), np.int64(1)
    z = as_numbers(x)
    expected = [in_pairs(transform(z, length, 1)) for transform in (np.fft.fft, np.fft.ifft)]
    expected.append(np.fft.irfft(z, length, 1).astype("f")[..., None])
    outputs = [net.DFT(*operands, inverse=a, onesided=b) for a, b in ((0, 0), (1, 0), (1, 1))]
    check(net, *outputs, expected=expected)


def test_a_minute_of_sound(check):
    net, x = Net(), Draw(0).array([1, 60 * 8000, 1])
    check(net, net.DFT(net.input(x), onesided=1), expected=[in_pairs(np.fft.rfft(as_numbers(x)))])


def test_rows_do_not_mix(check):
    net, x = Net(), Draw(0).array([20, 64, 1])
    x[3] *= 1e30
    y = net.Gather(net.DFT(net.input(x), onesided=1), [2, 4])
    check(net, y, expected=[in_pairs(np.fft.rfft(as_numbers(x[[2, 4]])))])


@pytest.mark.parametrize(("length", "step", "parts"), [(20, 5, 1), (400, 160, 1), (15, 40, 2)])
def test_short_time_transforms(check, length, step, parts):
    draw, net = Draw(0), Net()
    x, window = draw.array([2, 1003, parts]), draw.array([length])
    y = net.STFT(net.input(x, ["a", "b", parts]), np.int64(step), window, onesided=2 - parts)
    frames = sliding_window_view(as_numbers(x), length, 1)[:, ::step] * window
    check(net, y, expected=[in_pairs((np.fft.rfft if parts == 1 else np.fft.fft)(frames))])


def test_a_flat_signal_has_a_phase_in_every_bin(device):
    """Kokoro divides the parts of each bin, of which most are only the window's rounding."""
    net, x = Net(), Draw(0).array([500, 1, 1]).repeat(20, 1)
    window = np.float32(np.hanning(21)[:-1])
    model = net.model(net.STFT(net.input(x), np.int64(5), window))
    (y,) = syclone.Session(model, device).run(None, net.feeds)
    exact = np.fft.rfft(np.float64(x[:, None, :, 0]) * window)
    np.testing.assert_allclose(y, in_pairs(exact), rtol=1e-6, atol=1e-14)
    assert (y != 0).any(-1)[abs(exact) > 1e-14].all()


@pytest.mark.parametrize(("length", "step"), [(0, 1), (4, 0), (4, -2)])
def test_frames_need_positive_sizes(length, step):
    net = Net()
    y = net.STFT(net.input(np.ones([1, 9, 1], "f")), np.int64(step), "", np.int64(length))
    with pytest.raises(syclone.Error, match="expected positive numbers"):
        syclone.Session(net.model(y)).run(None, net.feeds)
