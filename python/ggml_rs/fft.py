"""Fourier transforms. There is no complex type: a complex tensor has one more axis at its end, for its two parts."""

from __future__ import annotations

from numpy.typing import ArrayLike

from ._functions import pad
from ._library import Error, quick
from ._tensor import Tensor, as_tensor, wrap

__all__ = ["fft", "frames", "ifft", "irfft", "rfft", "stft"]


def fft(x: ArrayLike) -> Tensor:
    """The transform of [..., points, 2]."""
    return wrap(quick.array_fft(as_tensor(x)._handle, False))


def ifft(x: ArrayLike) -> Tensor:
    """The inverse of `fft`."""
    return wrap(quick.array_fft(as_tensor(x)._handle, True))


def rfft(x: ArrayLike) -> Tensor:
    """The transform of real [..., points], as [..., points // 2 + 1, 2]."""
    return wrap(quick.array_rfft(as_tensor(x)._handle))


def irfft(x: ArrayLike, n: int | None = None) -> Tensor:
    """The inverse of `rfft`, for a signal of `n` points. Without `n`, their count is even."""
    x = as_tensor(x)
    return wrap(quick.array_irfft(x._handle, 2 * x.shape[x._axis(-2)] - 2 if n is None else n))


def frames(x: ArrayLike, length: int, hop: int) -> Tensor:
    """Cuts the last axis into frames that start `hop` apart: [..., frames, length]."""
    return wrap(quick.array_frames(as_tensor(x)._handle, length, hop))


def stft(x: ArrayLike, window: ArrayLike, hop: int, *, center: bool = True) -> Tensor:
    """The `rfft` of each frame times `window`: [..., frames, bins, 2].

    With `center`, the signal is first reflected by half a window at both ends, as in PyTorch.
    """
    x, window = as_tensor(x), as_tensor(window)
    if window.ndim != 1 or not x.ndim:
        raise Error(
            f"the window must be a vector and the signal have an axis, not the shapes {window.shape} and {x.shape}"
        )
    if center:
        x = pad(x, [(0, 0)] * (x.ndim - 1) + [(window.size // 2,) * 2], "reflect")
    return rfft(frames(x, window.size, hop) * window)
