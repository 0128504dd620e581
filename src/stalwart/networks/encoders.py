"""The shapes of the convolutional encoders."""

from typing import Literal, NamedTuple

from stalwart.errors import InputError

EncoderName = Literal["auto", "nature", "small", "tiny"]


class Encoder(NamedTuple):
    convolutions: tuple[tuple[int, int, int], ...]  # The channels, kernel and stride of each.
    outputs: int  # Of the dense layer that follows.
    starts_from_contrast: bool = False

    @property
    def least_side(self) -> int:
        """The side of the smallest image that leaves the last convolution an output."""
        side = 1
        for _, kernel, stride in reversed(self.convolutions):
            side = (side - 1) * stride + kernel
        return side


_NATURE = Encoder(((32, 8, 4), (64, 4, 2), (64, 3, 1)), 512)
_FOR_ICONS = Encoder(((16, 4, 2), (32, 3, 2)), 128)
_FOR_BOARDS = Encoder(((16, 3, 1),), 128)


def choose_encoder(name: EncoderName, height: int, width: int) -> Encoder:
    side = min(height, width)
    if name == "auto":
        return _NATURE if side >= _NATURE.least_side else _FOR_ICONS if side >= 12 else _FOR_BOARDS
    # The first layer brings any image down to about 20 × 20. At 84, this is Mnih et al. 2013.
    stride = max(round(side / 20), 1)
    small = (16, 2 * stride, stride), (32, 4, 2)
    encoder = {
        "nature": _NATURE,
        "small": Encoder(small, 256, starts_from_contrast=True),
        "tiny": Encoder((*small, (32, 3, 2)), 256, starts_from_contrast=True),
    }[name]
    if side < encoder.least_side:
        least = encoder.least_side
        raise InputError(
            f"encoder={name} needs images of at least {least}×{least}, but one is "
            f"{height}×{width}. encoder=auto fits any size."
        )
    return encoder
