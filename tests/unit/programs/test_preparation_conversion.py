"""The size and colour that a dataset's images are read at, or converted to."""

import io
import struct
import zlib

import pytest
from PIL import ExifTags, Image

from tests.support.archives import image, prepared, refusal, tar_of
from trainshed.domain.datasets import ImageShape
from trainshed_worker.archives import Limits

# Dark on the left and light on the right.
PICTURE = Image.frombytes("L", (4, 2), bytes([0, 0, 204, 204] * 2))


def saved(picture, format="PNG", **options):
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def turned(format, **options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return saved(PICTURE.transpose(Image.Transpose.ROTATE_90), format, exif=exif, **options)


def deep(maximum):
    return [shade * maximum // 255 for shade in PICTURE.tobytes()]


def tiff_of_12_bits():
    tags = {256: 4, 257: 2, 258: 12, 259: 1, 262: 1, 273: 8, 278: 2, 279: 12}
    pixels = bytes.fromhex("".join(f"{value:03x}" for value in deep(4095)))
    fields = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 20) + pixels + struct.pack("<H", len(tags)) + fields + bytes(4)


def png_of_16_bit_colour():
    rows = b"".join(b"\0" + bytes(shade for shade in (0, 0, 204, 204) for _ in range(6)) for _ in range(2))
    chunks = [b"IHDR" + struct.pack(">IIBB3x", 4, 2, 16, 2), b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (struct.pack(f">I{len(each)}sI", len(each) - 4, each, zlib.crc32(each)) for each in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def converted(data, **options):
    [result] = prepared("images", {"a.tar": tar_of({"cat/a": data})}, **options).files().values()
    return Image.open(io.BytesIO(result))


FORMS = {
    "grey": saved(PICTURE),
    "color": saved(PICTURE.convert("RGB"), "BMP"),
    "alpha": saved(PICTURE.convert("RGBA")),
    "grey with alpha": saved(PICTURE.convert("LA")),
    "palette": saved(PICTURE.convert("P"), "GIF", transparency=0),
    "cmyk": saved(PICTURE.convert("CMYK"), "TIFF"),
    "larger": saved(PICTURE.resize((16, 6), Image.Resampling.NEAREST)),
    "turned png": turned("PNG"),
    "turned tiff": turned("TIFF"),
    "turned webp": turned("WEBP", lossless=True),
    "16-bit png": saved(Image.frombytes("I;16", (4, 2), struct.pack("<8H", *deep(65535)))),
    "16-bit colour png": png_of_16_bit_colour(),
    "one clear shade": saved(PICTURE, transparency=0),
    "16-bit tiff": saved(Image.frombytes("I;16B", (4, 2), struct.pack(">8H", *deep(65535))), "TIFF"),
    "12-bit tiff": tiff_of_12_bits(),
    "pgm up to 15": b"P5 4 2 15 " + bytes(deep(15)),
    "pgm up to 1000": b"P5 4 2 1000 " + struct.pack(">8H", *deep(1000)),
}


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_picture_is_converted_to_the_same_pixels(form, mode):
    result = converted(FORMS[form], width=4, height=2, color=mode == "RGB")
    assert (result.mode, result.size, result.info) == (mode, (4, 2), {})
    assert result.tile[0].args == mode  # as it is stored, which 16 bits would make "RGB;16B"
    assert result.tobytes() == PICTURE.convert(mode).tobytes()


def test_a_size_or_a_colour_alone_leaves_the_other_as_it_is():
    resized, colored = converted(image(), width=3, height=5), converted(image(), color=True)
    assert [(resized.mode, resized.size), (colored.mode, colored.size)] == [("L", (3, 5)), ("RGB", (8, 8))]


def test_shrinking_samples_between_two_pixels_and_smooths_no_further():
    row = Image.frombytes("L", (8, 1), bytes([255, 10, 30, 255, 0, 100, 200, 0]))
    assert list(converted(saved(row), width=2, height=1).tobytes()) == [20, 150]


def test_an_image_that_is_already_as_asked_keeps_its_name_and_bytes():
    files = {"cat/a.jpg": image(format="JPEG"), "cat/b.JPG": image(size=(9, 9), format="JPEG")}
    result = prepared("images", {"a.tar": tar_of(files)}, width=8, height=8, color=False).files()
    assert list(result) == ["cat/a.jpg", "cat/b.JPG.png"]
    assert result["cat/a.jpg"] == files["cat/a.jpg"]


@pytest.mark.parametrize("options", [{}, {"color": False}])
def test_an_image_that_is_drawn_in_alpha_alone_gets_a_warning(options):
    strokes = Image.merge("LA", [Image.new("L", PICTURE.size), PICTURE])
    files = {
        "a/drawn.png": saved(strokes),
        "b/alpha.png": FORMS["alpha"],
        "b/black.png": image(mode="LA", size=(4, 2)),
    }
    [warning] = prepared("images", {"a.tar": tar_of(files)}, **options).summary.warnings
    assert warning.endswith("save them on a background: 'a/drawn.png' in 'a.tar'.")


def test_pixels_with_no_known_white_are_not_converted():
    failure = refusal("images", {"a.tar": tar_of({"cat/a": image(mode="F", format="TIFF")})}, color=False)
    assert "'cat/a' in 'a.tar' (its pixels are floating-point" in failure.message


def test_converted_images_count_toward_the_limit_on_bytes():
    datafiles, limits = {"a.tar": tar_of({"cat/a": image()})}, Limits(max_bytes=1000, max_entries=9)
    assert refusal("images", datafiles, limits=limits, width=999, height=999).code == "archive_too_large"


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([(28, 28), (28, 28), (900, 5)], (28, 28)),
        ([(500, 375), (375, 500), (640, 300)], (341, 256)),
    ],
)
def test_mixed_sizes_are_kept_and_read_at_the_median_with_a_warning(sizes, expected):
    files = {f"{number}/a.png": image(size=size) for number, size in enumerate(sizes)}
    dataset = prepared("images", {"a.tar": tar_of(files)})
    assert dataset.files() == files
    assert dataset.summary.image_shape == ImageShape(*expected, color=False)
    assert dataset.summary.warnings[0].endswith("{}x{}.".format(*expected))
