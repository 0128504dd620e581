"""Keeping a form's symbols few, over many steps."""

from dataclasses import replace

import numpy as np

from stalwart.affine.form import Form


def with_few_symbols(form: Form, kept: int, most: int) -> Form:
    """A form that holds the same vectors, and has the first `kept` symbols as they were.

    The smallest of the other generators give way to a box along their own principal axes (Kopetzki,
    Schürmann and Althoff 2017). One along the coordinates would grow at every turn of the state.
    """
    first, others, (size,) = form.generators[:kept], form.generators[kept:], form.shape
    if len(others) <= most:
        return form
    order = np.argsort((_unitless(others)[0] ** 2).sum(axis=-1), axis=0)
    ranked = np.take_along_axis(others, order[..., None], axis=0)
    small, large = np.split(ranked, [len(others) - most + size])
    small, units = _unitless(small)
    by_row = small.transpose(1, 0, 2)
    axes = np.linalg.eigh(by_row.mT @ by_row).eigenvectors
    widths = np.abs(by_row @ axes).sum(axis=1)
    widths += 1e-9 * widths.max(axis=-1, keepdims=True)  # The axes are not exactly at right angles.
    box = (axes * widths[:, None]).transpose(2, 0, 1) * units
    return replace(form, generators=np.concatenate([first, large, box]))


def _unitless(generators: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    units = np.abs(generators).sum(axis=0)
    return generators / np.where(units > 0, units, 1), units
