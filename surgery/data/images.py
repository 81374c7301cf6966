"""Reading an image file or a one-page PDF as upright 8-bit RGB."""

import re
import warnings
from pathlib import Path

import numpy
from PIL import Image, ImageOps, ImageSequence
from PIL.ExifTags import Base as Tag
from pillow_heif import register_heif_opener

from surgery.utils.errors import InputError

MAX_PIXELS = 120_000_000
PDF_DOTS_PER_INCH = 200
_POINTS_PER_INCH = 72
# Includes formats that cannot be decoded, since a column of such paths must not be ignored either.
_IMAGE_REFERENCE = re.compile(
    r"^data:image/|\.(?:a?png|jpe?g|jpe|jfif|mpo|gif|webp|avif|hei[cf]|hif|bmp|dib|tiff?|p[bgpnf]m|jp[2fx]|j2[ck]"
    r"|jxl|tga|pcx|ico|psd|qoi|exr|pdf|eps|svg|[ew]mf|djvu|dcm|dicom|dng|cr[23]|nef|arw|orf|raf|rw2)(?:\?\S*)?$",
    re.IGNORECASE,
)
_IMAGE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF", b"II*\0", b"MM\0*", b"%PDF-")

register_heif_opener()


def is_image_reference(value: object) -> bool:
    """Return whether a cell is or contains an image's path, URL or bytes."""
    if isinstance(value, list | dict):
        return any(map(is_image_reference, value.values() if isinstance(value, dict) else value))
    if isinstance(value, bytes):
        return value.startswith(_IMAGE_SIGNATURES) or value[4:8] == b"ftyp"
    return isinstance(value, str) and bool(_IMAGE_REFERENCE.search(value))


def read_image(path: Path) -> Image.Image:
    try:
        with path.open("rb") as file:
            is_pdf = file.read(5) == b"%PDF-"
        return _render_pdf(path) if is_pdf else _decode_image(path)
    except FileNotFoundError:
        raise InputError(f"image {path} does not exist") from None
    except Image.DecompressionBombError:
        raise InputError(f"image {path} is past the limit of {MAX_PIXELS:,} pixels") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, TypeError) as error:
        # Pillow, libheif and PDFium report a corrupt file with any of these.
        raise InputError(f"image {path} cannot be read: {error}") from None


def _check_size(width: float, height: float) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError


def _check_page_count(page_count: int) -> None:
    if page_count != 1:
        raise ValueError(f"it has {page_count} pages or frames: save each one as a file, with its own row")


def _render_pdf(path: Path) -> Image.Image:
    import pypdfium2  # Imported on use, since it loads PDFium.

    scale = PDF_DOTS_PER_INCH / _POINTS_PER_INCH
    with pypdfium2.PdfDocument(path) as document:
        document.init_forms()  # Otherwise the values of form fields are not drawn.
        _check_page_count(len(document))
        page = document[0]
        _check_size(page.get_width() * scale, page.get_height() * scale)
        return page.render(scale=scale).to_pil().convert("RGB")


def _decode_image(path: Path) -> Image.Image:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(path)
    with image:
        _check_size(*image.size)
        _check_page_count(_count_pages(image))
        upright = ImageOps.exif_transpose(image)
        if image.mode.startswith(("I", "F")):
            upright = _reduce_bit_depth(upright)
            # Pillow applies a TIFF's "white is zero" only up to 8 bits.
            if image.format == "TIFF" and image.getexif().get(Tag.PhotometricInterpretation) == 0:
                upright = ImageOps.invert(upright)
        if not upright.has_transparency_data:
            return upright.convert("RGB")
        background = Image.new("RGBA", upright.size, "white")
        return Image.alpha_composite(background, upright.convert("RGBA")).convert("RGB")


def _count_pages(image: Image.Image) -> int:
    if image.format in ("MPO", "PSD"):  # Their other frames are previews, gain maps or layers.
        return 1
    if image.format != "TIFF":
        return getattr(image, "n_frames", 1)
    # Bit 0 of NewSubfileType marks a thumbnail.
    is_page = [not frame.getexif().get(Tag.NewSubfileType, 0) & 1 for frame in ImageSequence.Iterator(image)]
    image.seek(is_page.index(True) if any(is_page) else 0)
    return max(1, sum(is_page))


def _reduce_bit_depth(image: Image.Image) -> Image.Image:
    """Scale a 16-bit, 32-bit or float image to 8 bits. Pillow's `convert` would clip it."""
    pixels = numpy.asarray(image)
    minimum, maximum = pixels.min(), pixels.max()
    # Scanners and cameras store 8-bit and 12-bit samples in wider integers without scaling them.
    limits = (1,) if image.mode == "F" else (2**8 - 1, 2**12 - 1, 2**16 - 1)
    if not 0 <= minimum <= maximum <= limits[-1]:
        raise ValueError(
            f"its samples range from {minimum} to {maximum}, outside 0 to {limits[-1]}: "
            "save it as an 8-bit image"
        )
    white = next(limit for limit in limits if maximum <= limit)
    return Image.fromarray((pixels * numpy.float32(255 / white)).round().astype(numpy.uint8))
