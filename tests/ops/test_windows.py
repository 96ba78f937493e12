"""Convolution and pooling on random geometries, against their definitions."""

import numpy as np
import pytest

from tests.ops.single import node

SEEDS = range(30)


def geometry(rng):
    rank = rng.integers(1, 5)
    kernel = rng.integers(1, 4, rank)
    attributes = {
        "kernel_shape": kernel.tolist(),
        "strides": rng.integers(1, 4, rank).tolist(),
        "dilations": rng.integers(1, 3, rank).tolist(),
        "pads": rng.integers(0, np.tile(kernel, 2)).tolist(),
    }
    return rng.integers(5, 7, rank), attributes


def pairs(lengths, windows, *, kernel_shape, strides, dilations, pads):
    """Each window and tap that reads inside the input, with the position that it reads."""
    for window in np.ndindex(*windows):
        corner = np.multiply(window, strides) - pads[: len(lengths)]
        for tap in np.ndindex(*kernel_shape):
            position = corner + np.multiply(tap, dilations)
            if ((position >= 0) & (position < lengths)).all():
                yield window, tap, tuple(position)


def small_integers(rng, *shape):
    return rng.integers(-4, 5, shape).astype(np.float32)  # these sum exactly in any order


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_and_its_transpose(seed):
    rng = np.random.default_rng(seed)
    lengths, attributes = geometry(rng)
    x = small_integers(rng, 2, 4, *lengths)
    weights = small_integers(rng, 6, 2, *attributes["kernel_shape"])
    y = node("Conv", x, weights, group=2, **attributes).run()
    back = node("ConvTranspose", y, weights, group=2, **attributes).run()

    dense = np.zeros((6, 4, *weights.shape[2:]), np.float32)
    dense[:3, :2], dense[3:, 2:] = weights[:3], weights[3:]
    expected_y, expected_back = np.zeros_like(y), np.zeros_like(x)
    for window, tap, position in pairs(lengths, y.shape[2:], **attributes):
        expected_y[..., *window] += x[..., *position] @ dense[..., *tap].T
        expected_back[..., *position] += y[..., *window] @ dense[..., *tap]
    np.testing.assert_array_equal(y, expected_y)
    np.testing.assert_array_equal(back, expected_back[tuple(map(slice, back.shape))])


@pytest.mark.parametrize("seed", SEEDS)
def test_pooling(seed):
    rng = np.random.default_rng(seed)
    lengths, attributes = geometry(rng)
    x = small_integers(rng, 2, 2, *lengths)
    peaks, indices = node("MaxPool", x, outputs=2, ceil_mode=seed % 2, **attributes).run()
    means = node("AveragePool", x, ceil_mode=seed % 2, **attributes).run()

    expected_peaks = np.full_like(peaks, -np.inf)
    totals, counts = np.zeros_like(means), np.zeros_like(means)
    for window, _, position in pairs(lengths, peaks.shape[2:], **attributes):
        expected_peaks[..., *window] = np.maximum(expected_peaks[..., *window], x[..., *position])
        totals[..., *window] += x[..., *position]
        counts[..., *window] += 1
    np.testing.assert_array_equal(peaks, expected_peaks)
    np.testing.assert_array_equal(x.ravel()[indices], peaks)
    np.testing.assert_array_equal(means, totals / counts)


@pytest.mark.parametrize("elements", [1, 300])
def test_unfolding_in_bands_changes_nothing(monkeypatch, elements):
    rng = np.random.default_rng(0)
    x, weights = (np.float32(rng.integers(-4, 5, s)) for s in ((2, 4, 9, 5), (6, 2, 3, 2)))
    conv = node("Conv", x, weights, group=2, pads=[1, 0, 1, 1])
    whole = conv.run()
    monkeypatch.setattr("tenure.ops.convolution._UNFOLDED_ELEMENTS", elements)
    np.testing.assert_array_equal(conv.run(), whole)
