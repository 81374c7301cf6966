"""Rendering a document in a random training layout."""

import colorsys
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import distribution
from random import Random

from PIL import Image, ImageDraw, ImageFont

from surgery.datasets.privacy_pairs.documents import Document

Color = tuple[int, int, int]
Box = tuple[float, float, float, float]
MARGIN = 26
FONT_NAMES = (
    "",
    "DejaVuSans",
    "DejaVuSans-Bold",
    "STIXGeneral",
    "STIXGeneralItalic",
    "cmss10",
    "cmb10",
    "cmtt10",
)
PLAIN_TEXT_PROBABILITY = 0.2


def convert_hsv_to_rgb(hue: float, saturation: float, value: float) -> Color:
    red, green, blue = (round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, saturation, value))
    return red, green, blue


def draw_document(document: Document, rng: Random) -> Image.Image:
    if rng.random() < PLAIN_TEXT_PROBABILITY:
        return _draw_plain_text(document, rng)
    is_portrait = document.is_portrait != (rng.random() < 0.25)
    width, height = (520, rng.randint(600, 660)) if is_portrait else (720, rng.randint(470, 520))
    document = replace(document, is_portrait=is_portrait)
    hue = rng.random()
    background = convert_hsv_to_rgb(
        hue, rng.uniform(0, 0.05 if document.is_portrait else 0.2), rng.uniform(0.92, 1)
    )
    accent = convert_hsv_to_rgb(hue, rng.uniform(0.5, 0.9), rng.uniform(0.25, 0.55))
    text_color = convert_hsv_to_rgb(rng.random(), 0.3, rng.uniform(0.02, 0.2))
    if rng.random() < 0.25:
        background, accent, text_color = accent, background, background
    page = Image.new("RGB", (width, height), background)
    canvas = TextCanvas(ImageDraw.Draw(page), rng.choice(FONT_NAMES))
    top = _draw_heading(canvas, document, width, accent, background, rng)
    body = _lay_out_emblem(canvas.draw, document, (MARGIN, top, width - MARGIN, height - MARGIN), accent, rng)
    _draw_fields(canvas, rng.sample(document.fields, len(document.fields)), body, (accent, text_color), rng)
    if rng.random() < 0.5:
        canvas.draw.rectangle((4, 4, width - 5, height - 5), outline=accent, width=rng.randint(2, 5))
    return page


def _draw_plain_text(document: Document, rng: Random) -> Image.Image:
    """Render `document` as unstyled lines, as in a note or a screenshot."""
    width, height, size = rng.randint(480, 760), rng.randint(400, 620), rng.randint(24, 34)
    page = Image.new(
        "RGB", (width, height), convert_hsv_to_rgb(rng.random(), rng.uniform(0, 0.1), rng.uniform(0.9, 1))
    )
    canvas = TextCanvas(ImageDraw.Draw(page), rng.choice(FONT_NAMES))
    line_template = rng.choice(("{}: {}", "{}   {}", "{} - {}"))
    lines = [document.title, document.issuer][: rng.randint(1, 2)]
    lines += [line_template.format(*field) for field in rng.sample(document.fields, len(document.fields))]
    row_height, centered = rng.uniform(1.3 * size, (height - 2 * MARGIN) / len(lines)), rng.random() < 0.3
    for index, line in enumerate(lines):
        top = MARGIN + index * row_height
        canvas.draw_text(
            line, (MARGIN, top, width - MARGIN, top + row_height), size, (0, 0, 0), centered, bold=not index
        )
    return page


@cache
def _load_font(font_name: str, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    # Pillow and matplotlib bundle these fonts, so the images do not depend on system fonts.
    if not font_name:
        return ImageFont.load_default(size)
    file = distribution("matplotlib").locate_file(f"matplotlib/mpl-data/fonts/ttf/{font_name}.ttf")
    return ImageFont.truetype(str(file), size)


@dataclass(frozen=True)
class TextCanvas:
    draw: ImageDraw.ImageDraw
    font_name: str

    def draw_text(
        self, text: str, box: Box, size: int, text_color: Color, centered: bool = False, bold: bool = False
    ) -> None:
        left, top, right, bottom = box
        size = min(
            size, int(size * (right - left) / self.draw.textlength(text, _load_font(self.font_name, size)))
        )
        point, anchor = (
            ((left + right) / 2 if centered else left, (top + bottom) / 2),
            "mm" if centered else "lm",
        )
        self.draw.text(
            point, text, text_color, _load_font(self.font_name, size), anchor, stroke_width=0.7 if bold else 0
        )


def _draw_heading(
    canvas: TextCanvas, document: Document, width: int, accent: Color, background: Color, rng: Random
) -> int:
    height, style, centered = 112, rng.choice(("band", "rule", "bare")), rng.random() < 0.5
    if style == "band":
        canvas.draw.rectangle((0, 0, width, height), accent)
    elif style == "rule":
        canvas.draw.line((MARGIN, height, width - MARGIN, height), accent, 3)
    lines = [(document.title, rng.randint(38, 46), True), (document.issuer, rng.randint(28, 32), False)]
    for index, (text, size, bold) in enumerate(rng.sample(lines, 2)):
        box = (MARGIN, 12 + 46 * index, width - MARGIN, 58 + 46 * index)
        canvas.draw_text(text, box, size, background if style == "band" else accent, centered, bold)
    return height + 12


def _lay_out_emblem(
    draw: ImageDraw.ImageDraw, document: Document, body: Box, accent: Color, rng: Random
) -> Box:
    """Draw the emblem inside `body`. Return the box that remains for the fields."""
    left, top, right, bottom = body
    # Randomly omitted, so that the emblem alone does not predict whether an image is private.
    if document.emblem == "none" or rng.random() < 0.4:
        return body
    size = 110 if document.is_portrait else rng.randint(150, 190)
    on_left = rng.random() < 0.5
    x = left if on_left else right - size
    y = bottom - size if document.is_portrait else rng.uniform(top + 10, bottom - 1.3 * size)
    _draw_emblem(draw, document.emblem, (x, y), size, accent, rng)
    if document.is_portrait:
        return left, top, right, bottom - size
    return (left + size + 24, top, right, bottom) if on_left else (left, top, right - size - 24, bottom)


def _draw_emblem(
    draw: ImageDraw.ImageDraw, emblem: str, origin: tuple[float, float], size: int, accent: Color, rng: Random
) -> None:
    def scale_box(left: float, top: float, right: float, bottom: float) -> Box:
        x, y = origin
        return x + left * size, y + top * size, x + right * size, y + bottom * size

    if emblem == "portrait":
        draw.rectangle(scale_box(0, 0, 1, 1.25), convert_hsv_to_rgb(rng.random(), 0.15, 0.8))
        draw.pieslice(scale_box(0.05, 0.8, 0.95, 1.7), 180, 360, accent)
        draw.ellipse(scale_box(0.25, 0.14, 0.75, 0.66), convert_hsv_to_rgb(0.08, 0.6, rng.uniform(0.1, 0.5)))
        draw.ellipse(
            scale_box(0.28, 0.26, 0.72, 0.82),
            convert_hsv_to_rgb(0.07, rng.uniform(0.25, 0.6), rng.uniform(0.45, 0.95)),
        )
    elif emblem == "bars":
        for bar in range(4):
            draw.rectangle(scale_box(0.25 * bar, rng.uniform(0, 0.8), 0.25 * bar + 0.2, 1), accent)
    elif emblem == "vehicle":
        olive = convert_hsv_to_rgb(rng.uniform(0.12, 0.3), 0.55, 0.4)
        draw.rounded_rectangle(scale_box(0, 0.68, 1, 0.92), size / 8, (45, 45, 42))
        draw.rectangle(scale_box(0.04, 0.54, 0.96, 0.72), olive)
        draw.rounded_rectangle(scale_box(0.2, 0.34, 0.62, 0.56), size / 14, olive)
        draw.rectangle(scale_box(0.6, 0.41, 1, 0.46), olive)
        for wheel in range(5):
            draw.ellipse(scale_box(0.08 + 0.175 * wheel, 0.74, 0.22 + 0.175 * wheel, 0.88), (130, 130, 120))
    else:
        if emblem == "seal":
            draw.ellipse(scale_box(0, 0, 1, 1), outline=accent, width=5)
        draw.regular_polygon((scale_box(0.5, 0.5, 1, 1)[:2], size * 0.36), rng.randint(3, 8), fill=accent)


def _draw_fields(
    canvas: TextCanvas,
    fields: list[tuple[str, str]],
    body: Box,
    text_colors: tuple[Color, Color],
    rng: Random,
) -> None:
    _, top, right, bottom = body
    row_height = (bottom - top) / len(fields)
    stacked, uppercase, bold, ruled, random_indent = (
        rng.random() < probability for probability in (0.6, 0.3, 0.5, 0.3, 0.3)
    )
    accent = rng.choice(text_colors)
    size, text_color = rng.randint(32, 44), text_colors[1]
    for index, (label, value) in enumerate(fields):
        y, left = top + index * row_height, body[0] + random_indent * rng.uniform(0, 0.35) * (right - body[0])
        label = label.upper() if uppercase else label
        if stacked:
            middle = y + row_height / 2
            canvas.draw_text(label, (left, middle - 38, right, middle - 10), 25, accent)
            canvas.draw_text(value, (left, middle - 10, right, middle + 38), size, text_color, bold=bold)
        else:
            canvas.draw_text(
                f"{label}: {value}", (left, y, right, y + row_height), size - 4, text_color, bold=bold
            )
        if ruled:
            canvas.draw.line((left, y + row_height, right, y + row_height), accent)
