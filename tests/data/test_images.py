import io
import stat
from contextlib import suppress
from random import Random

import numpy
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image, ImageDraw, TiffImagePlugin

from surgery import InputError
from surgery.data.images import read_image
from surgery.data.question_files import read_questions

RAMP = numpy.arange(256).reshape(1, 256)


def encode_image(colour, image_format="PNG"):
    Image.new("RGB", (16, 16), colour).save(buffer := io.BytesIO(), image_format)
    return buffer.getvalue()


def save_frames(path, **options):
    first, *others = (Image.new("RGB", (16, 16), colour) for colour in ("red", "blue", "green"))
    first.save(path, save_all=True, append_images=others, **options)
    return path


def save_image_table(path, images):
    pyarrow.parquet.write_table(pyarrow.table({"prompt": ["Colour?"] * len(images), "image": images}), path)
    return path


@pytest.mark.parametrize(
    ("mode", "colour", "name", "expected"),
    [
        ("RGBA", (0, 0, 0, 0), "a.png", (255, 255, 255)),
        ("CMYK", (0, 255, 255, 0), "a.tiff", (255, 0, 0)),
        ("L", 90, "a.png", (90, 90, 90)),
        ("I;16", 90 * 256, "a.png", (90, 90, 90)),
        ("P", (0, 0, 255), "a.gif", (0, 0, 255)),
        ("RGB", (0, 0, 0), "a.webp", (0, 0, 0)),
    ],
)
def test_images_become_rgb_on_white(tmp_path, mode, colour, name, expected):
    Image.new(mode, (4, 2), colour).save(tmp_path / name)
    assert read_image(tmp_path / name).getpixel((0, 0)) == expected


def test_a_phone_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (4, 2)).save(tmp_path / "a.jpg", exif=exif)
    assert read_image(tmp_path / "a.jpg").size == (2, 4)


@pytest.mark.parametrize(
    ("name", "samples"),
    [
        ("16-bit.pgm", (RAMP * 257).astype("uint16")),
        ("16-bit.png", (RAMP * 257).astype("uint16")),
        ("big-endian.tif", (RAMP * 257).astype(">u2")),
        ("12-bit.png", (RAMP * 4095 / 255).round().astype("uint16")),
        ("8-bit.tif", RAMP.astype("int32")),
        ("32-bit.tif", (RAMP * 257).astype("int32")),
        ("float.tif", (RAMP / 255).astype("float32")),
    ],
)
def test_high_bit_depths_are_scaled_to_8_bits(tmp_path, name, samples):
    Image.fromarray(samples).save(tmp_path / name)
    assert numpy.array_equal(numpy.asarray(read_image(tmp_path / name)), numpy.dstack([RAMP] * 3))


def test_16_bit_tiff_with_white_as_zero_is_inverted(tmp_path):
    Image.fromarray((RAMP * 257).astype("uint16")).save(tmp_path / "a.tif", tiffinfo={262: 0})
    assert numpy.array_equal(numpy.asarray(read_image(tmp_path / "a.tif"))[..., 0], 255 - RAMP)


@pytest.mark.parametrize(
    ("sample", "dtype"), [(1.5, "float32"), (numpy.nan, "float32"), (-1024, "int32"), (70_000, "int32")]
)
def test_samples_in_an_unknown_range_are_rejected(tmp_path, sample, dtype):
    Image.fromarray(numpy.array([[0, sample]], dtype)).save(tmp_path / "a.tif")
    with pytest.raises(InputError, match=r"a\.tif cannot be read: its samples range from"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.png", "a.webp", "a.pdf", "a.heic"])
def test_multi_frame_files_are_rejected(tmp_path, name):
    with pytest.raises(InputError, match=f"{name} cannot be read: it has 3 pages or frames"):
        read_image(save_frames(tmp_path / name))


def test_mpo_is_read_as_its_primary_photo(tmp_path):
    image = read_image(save_frames(tmp_path / "a.jpg", format="MPO"))
    assert image.getpixel((8, 8)) == pytest.approx((255, 0, 0), abs=2)


def test_tiff_thumbnail_is_not_a_page(tmp_path):
    with TiffImagePlugin.AppendingTiffWriter(buffer := io.BytesIO()) as writer:
        for size, subfile_type in ((2, 1), (16, 0)):
            Image.new("RGB", (size, size)).save(writer, "TIFF", tiffinfo={254: subfile_type})
            writer.newFrame()
    (tmp_path / "a.tif").write_bytes(buffer.getvalue())
    assert read_image(tmp_path / "a.tif").size == (16, 16)


def test_heic_is_read_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = Image.new("RGB", (64, 32), "blue")
    ImageDraw.Draw(photo).rectangle((0, 0, 31, 31), "red")
    photo.save(tmp_path / "a.HEIC", exif=exif.tobytes(), quality=95)
    image = read_image(tmp_path / "a.HEIC")
    assert image.size == (32, 64)
    assert image.getpixel((16, 8)) == pytest.approx((255, 0, 0), abs=4)


def test_one_page_pdf_is_rendered_at_200_dpi(tmp_path):
    Image.new("RGB", (72, 144), "blue").save(tmp_path / "a.pdf", resolution=72)
    image = read_image(tmp_path / "a.pdf")
    assert image.size == (200, 400)
    assert image.getpixel((100, 200)) == pytest.approx((0, 0, 255), abs=2)


def test_oversized_pdf_is_rejected_before_rendering(tmp_path):
    Image.new("RGB", (100, 100)).save(tmp_path / "a.pdf", resolution=1)
    with pytest.raises(InputError, match="past the limit"):
        read_image(tmp_path / "a.pdf")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("image_format", ["PNG", "JPEG", "TIFF", "GIF", "HEIF", "PDF"])
def test_truncated_file_is_read_whole_or_raises_input_error(tmp_path, image_format):
    content = encode_image("blue", image_format)
    for length in Random(0).sample(range(len(content)), 20):
        (tmp_path / "a").write_bytes(content[:length])
        with suppress(InputError):
            assert read_image(tmp_path / "a").getpixel((8, 8)) == pytest.approx((0, 0, 255), abs=4)


def test_parquet_images_in_the_layout_of_datasets_are_read(tmp_path, empty_cache):
    (tmp_path / "red.png").write_bytes(encode_image("red"))
    images = [
        {"bytes": encode_image("blue"), "path": "red.png"},
        {"bytes": None, "path": "red.png"},
        {"bytes": None, "path": None},
        None,
    ]
    table = save_image_table(tmp_path / "a.parquet", images)
    embedded, linked, *absent = (question.image_file for question in read_questions(table))
    assert read_image(embedded.path).getpixel((0, 0)) == (0, 0, 255)
    assert embedded.path.is_relative_to(empty_cache)
    assert stat.S_IMODE(embedded.path.stat().st_mode) == 0o600
    assert linked.path == tmp_path / "red.png"
    assert absent == [None, None]

    embedded.path.write_bytes(b"corrupt")
    assert read_questions(table)[0].image_file == embedded


def test_error_for_embedded_image_omits_its_bytes(tmp_path):
    table = save_image_table(tmp_path / "a.parquet", [encode_image("blue"), b"payload" * 10_000])
    with pytest.raises(InputError, match=r"^\S+, row 2: embedded 'image': .* cannot be read") as error:
        read_questions(table)
    assert "payload" not in str(error.value)
