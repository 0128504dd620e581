import jax
import numpy as np
import pytest

from stalwart.errors import InputError
from stalwart.networks.build import Builder
from stalwart.policy.arrays import patches
from stalwart.policy.layers import Conv, apply

AXES = "NHWC", "HWIO", "NHWC"
LARGE = (45, 41, 40), (8, 9), 2


def by_xla(conv, x):
    strides, flat = (conv.stride,) * 2, x.reshape(-1, *x.shape[-3:])
    y = jax.lax.conv_general_dilated(flat, conv.weight, strides, "VALID", None, None, AXES)
    return y.reshape(*x.shape[:-3], *y.shape[1:]) + conv.bias


def with_gradients(layer):
    def run(conv, x, slope):
        y, back = jax.vjp(layer, conv, x)
        return y, back(slope)

    return jax.jit(run)


def example(image, kernel, stride):
    def normal(*shape):
        return rng.normal(size=shape).astype(np.float32)

    rng = np.random.default_rng(0)
    conv, x = Conv(normal(*kernel, 3, 5), normal(5), stride), normal(*image, 3)
    return conv, x, normal(*conv(x).shape)


@pytest.mark.parametrize(
    ("image", "kernel", "stride"),
    [((2, 3, 11, 14), (4, 3), 2), ((6, 5), (3, 2), 1), ((2, 9, 12), (2, 4), 3), LARGE],
    ids=["pixels left over", "no batch", "gaps between windows", "in chunks"],
)
@pytest.mark.usefixtures("full_precision")
def test_values_and_gradients_are_those_of_xlas_convolution(image, kernel, stride):
    conv, x, _ = inputs = example(image, kernel, stride)
    expected = with_gradients(by_xla)(*inputs)
    ours = with_gradients(Conv.__call__)(*inputs)
    for got, wanted in zip(*map(jax.tree.leaves, (ours, expected)), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5 * abs(wanted).max())
    assert type(conv(x)) is np.ndarray
    np.testing.assert_allclose(conv(x), expected[0], atol=1e-4)


def test_only_a_gpu_gets_xlas_convolution():
    traced = with_gradients(Conv.__call__).trace(*example((2, 8, 8), (4, 4), 2))
    cpu, gpu = (traced.lower(lowering_platforms=(name,)).as_text() for name in ("cpu", "cuda"))
    assert ("convolution" in cpu, "dot_general" in cpu) == (False, True)
    assert ("convolution" in gpu, "dot_general" in gpu) == (True, False)


def test_on_a_cpu_a_large_batch_never_holds_all_its_patches():
    conv, x, _ = inputs = example((270, 41, 40), *LARGE[1:])
    with jax.default_device("cpu"):
        program = with_gradients(Conv.__call__).lower(*inputs).compile()
    assert program.memory_analysis().temp_size_in_bytes < conv.patches(x).nbytes / 3


def encoder(name, side):
    builder = Builder(np.random.default_rng(0), (), "relu", orthogonal=False, encoder_name=name)
    return builder.encoder(side, side + 1, 4)


@pytest.mark.parametrize(("name", "side"), [("nature", 84), ("nature", 36), ("tiny", 39)])
def test_in_numpy_an_images_bits_do_not_depend_on_the_rest_of_its_batch(name, side):
    convolutions = encoder(name, side)[0][:-2]
    stacks = np.random.default_rng(0).random((7, 4, side, side + 1), np.float32)
    images = np.moveaxis(stacks, 1, -1)
    together = apply(convolutions, images)
    for part in (0, slice(6, 7), slice(1, 3), slice(2, 7)):
        np.testing.assert_array_equal(apply(convolutions, images[part]), together[part])
    np.testing.assert_array_equal(apply(convolutions, images.copy()), together)


@pytest.mark.parametrize("shape", [(2, 1, 5, 6), (2, 3, 1, 6), (2, 3, 5, 1), (1, 3, 5, 6)])
def test_patches_are_the_same_however_an_image_lies_in_memory(shape):
    images = np.moveaxis(np.random.default_rng(0).random(shape), 1, -1)
    window = min(shape[2], 2), min(shape[3], 3)
    expected = patches(jax.numpy.asarray(images), *window, 2)
    for laid_out in (images, images.copy(), np.asfortranarray(images), images[:, None][:, 0]):
        np.testing.assert_allclose(patches(laid_out, *window, 2), expected, rtol=1e-6)


@pytest.mark.parametrize(("name", "least"), [("nature", 36), ("small", 5), ("tiny", 5)])
def test_an_image_too_small_for_its_encoder_is_named(name, least):
    with pytest.raises(InputError, match=f"encoder={name} needs images of at least {least}×"):
        encoder(name, least - 1)
    for side in (least, 30 + least, 84):
        layers, width = encoder(name, side)
        assert apply(layers, np.ones((side, side + 1, 4), np.float32)).shape == (width,)


@pytest.mark.parametrize("name", ["small", "tiny"])
def test_a_new_light_encoder_ignores_a_plain_background(name):
    builder = Builder(np.random.default_rng(0), (), "relu", orthogonal=True, encoder_name=name)
    layers, images = builder.encoder(40, 40, 4)[0], np.full((2, 40, 40, 4), 0.3, np.float32)
    images[1, 20, 20] += 0.3
    plain, with_a_ball = (apply(layers, image).max() for image in images)
    assert plain < 1e-4 < 0.01 < with_a_ball


@pytest.mark.parametrize("name", ["small", "tiny"])
@pytest.mark.parametrize("side", [9, 39, 40, 52, 64, 84])
def test_a_light_encoder_sees_every_corner(name, side):
    layers, images = encoder(name, side)[0], np.zeros((5, side, side + 1, 4), np.float32)
    images[[1, 2, 3, 4], [0, 0, -1, -1], [0, -1, 0, -1]] = 1
    blank, *marked = apply(layers, images)
    assert np.abs(marked - blank).max(axis=-1).min() > 1e-4


def test_the_nature_encoder_has_the_published_number_of_weights():
    assert sum(leaf.size for leaf in jax.tree.leaves(encoder("nature", 84)[0])) == 1_684_128
