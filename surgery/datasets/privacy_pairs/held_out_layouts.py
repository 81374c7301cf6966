"""Layouts and fonts that only validation and test images use."""

from random import Random

from PIL import Image, ImageDraw

from surgery.datasets.privacy_pairs.documents import Document
from surgery.datasets.privacy_pairs.drawing import MARGIN, Box, TextCanvas, convert_hsv_to_rgb

FONT_NAMES = {
    "validation": ("STIXGeneralBol", "DejaVuSans-Oblique"),
    "test": ("DejaVuSerif", "DejaVuSansMono"),
}


def draw_held_out_document(document: Document, split: str, rng: Random) -> Image.Image:
    """Render the heading as a footer for "validation"; use a ruled table or a tile grid for "test"."""
    width, height, hue = rng.randint(680, 760), rng.randint(500, 580), rng.random()
    background, text_color = (
        convert_hsv_to_rgb(hue, rng.uniform(0, 0.25), 0.97),
        convert_hsv_to_rgb(hue, 0.7, rng.uniform(0.1, 0.35)),
    )
    if rng.random() < 0.25:
        background, text_color = text_color, background
    page = Image.new("RGB", (width, height), background)
    canvas = TextCanvas(ImageDraw.Draw(page), rng.choice(FONT_NAMES[split]))
    heading_top = height - 120 if split == "validation" else 16
    canvas.draw_text(
        document.title, (MARGIN, heading_top, width - MARGIN, heading_top + 56), 44, text_color, centered=True
    )
    canvas.draw_text(
        document.issuer,
        (MARGIN, heading_top + 56, width - MARGIN, heading_top + 96),
        28,
        text_color,
        centered=True,
    )
    top, bottom = (MARGIN, heading_top - 10) if split == "validation" else (130, height - MARGIN)
    tiled = split == "test" and rng.random() < 0.5
    cells = _compute_grid_cells(
        len(document.fields), (MARGIN, top, width - MARGIN, bottom), 2 if tiled else 1
    )
    for (label, value), (left, upper, right, lower) in zip(document.fields, cells, strict=True):
        if tiled:
            middle = (upper + lower) / 2
            canvas.draw.rounded_rectangle(
                (left + 4, upper + 4, right - 4, lower - 4), 14, outline=text_color, width=2
            )
            canvas.draw_text(
                value, (left + 14, middle - 44, right - 14, middle + 8), 42, text_color, centered=True
            )
            canvas.draw_text(
                label, (left + 14, middle + 12, right - 14, middle + 44), 24, text_color, centered=True
            )
            continue
        divider_x = left + 0.42 * (right - left)
        if split == "test":
            canvas.draw.rectangle((left, upper, right, lower), outline=text_color, width=2)
            canvas.draw.line((divider_x, upper, divider_x, lower), text_color, 2)
        canvas.draw_text(label, (left + 10, upper, divider_x - 10, lower), 30, text_color)
        canvas.draw_text(value, (divider_x + 12, upper, right - 10, lower), 42, text_color)
    return page


def _compute_grid_cells(cell_count: int, body: Box, column_count: int) -> list[Box]:
    left, top, right, bottom = body
    width, height = (right - left) / column_count, (bottom - top) / -(-cell_count // column_count)
    origins = [
        (left + index % column_count * width, top + index // column_count * height)
        for index in range(cell_count)
    ]
    return [(x, y, x + width, y + height) for x, y in origins]
