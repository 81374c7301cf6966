"""Simulating a phone photo of a page: background, perspective, shadow, uneven lighting and blur."""

from random import Random

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from surgery.datasets.privacy_pairs.drawing import convert_hsv_to_rgb


def simulate_photo(page: Image.Image, rng: Random) -> Image.Image:
    zoom = rng.uniform(1.1, 1.28)
    size = (round(page.width * zoom), round(page.height * zoom))
    photo = _generate_background(size, rng)
    warped_page = _warp_page(page, size, rng)
    shadow = ImageChops.offset(warped_page.getchannel("A"), 5, 7).filter(ImageFilter.BoxBlur(6))
    photo.paste((20, 20, 20), mask=shadow.point(lambda alpha: alpha // 2))
    photo.paste(warped_page, mask=warped_page)
    illumination = _generate_smooth_noise(size, (3, 3), 205, rng)
    return ImageChops.multiply(photo, illumination).filter(ImageFilter.GaussianBlur(rng.uniform(0.2, 1.2)))


def _generate_smooth_noise(
    size: tuple[int, int], grid_shape: tuple[int, int], min_intensity: int, rng: Random
) -> Image.Image:
    values = np.random.default_rng(rng.getrandbits(32)).integers(
        min_intensity, 256, grid_shape, dtype=np.uint8
    )
    return Image.fromarray(values).resize(size, Image.Resampling.BICUBIC).convert("RGB")


def _generate_background(size: tuple[int, int], rng: Random) -> Image.Image:
    texture = rng.choice(("wood", "cloth", "tiles", "desk"))
    hue, saturation = (
        (rng.uniform(0.05, 0.1), 0.6) if texture == "wood" else (rng.random(), rng.uniform(0, 0.5))
    )
    background = Image.new("RGB", size, convert_hsv_to_rgb(hue, saturation, rng.uniform(0.3, 0.85)))
    if texture == "tiles":
        draw, pitch = ImageDraw.Draw(background), rng.randint(70, 160)
        for offset in range(pitch // 2, max(size), pitch):
            draw.line((offset, 0, offset, size[1]), "gainsboro", 4)
            draw.line((0, offset, size[0], offset), "gainsboro", 4)
    noise_grid_shape = {"wood": (90, 4), "cloth": (200, 200)}.get(texture, (6, 6))
    return ImageChops.multiply(background, _generate_smooth_noise(size, noise_grid_shape, 175, rng))


def _warp_page(page: Image.Image, size: tuple[int, int], rng: Random) -> Image.Image:
    """Center `page` on a transparent canvas of `size`, then apply a random warp and rotation."""
    canvas = Image.new("RGBA", size)
    canvas.paste(page, ((size[0] - page.width) // 2, (size[1] - page.height) // 2))
    width, height = size
    corners = ((0, 0), (0, height), (width, height), (width, 0))
    quad = [value + rng.uniform(-18, 18) for corner in corners for value in corner]
    canvas = canvas.transform(size, Image.Transform.QUAD, quad, Image.Resampling.BILINEAR)
    return canvas.rotate(rng.uniform(-5, 5), Image.Resampling.BILINEAR)
