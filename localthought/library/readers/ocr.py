"""OCR of images and scanned pages with Tesseract, through pipes, so that nothing is written to disk.

The PDF parser's built-in OCR redoes the layout, which loses the word order of a skewed scan.
"""

import io
import re
import subprocess
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, ImageSequence

from localthought.library.readers.document import LINE_END_HYPHEN, Block, Document, Page
from localthought.library.readers.parse_context import ParseContext, ParseError
from localthought.library.readers.tesseract import TesseractInstallation

MAX_SIDE_PIXELS = 5000
"""A higher resolution is slower and no more accurate."""
_MIN_WIDTH_PIXELS = 1000

# Tesseract's page segmentation modes.
_PSM_AUTO_ORIENTATION, _PSM_AUTO, _PSM_SINGLE_BLOCK = "1", "3", "6"
# Confidence ranges from 0 to 100. Spurious text in a photograph scores below the first threshold.
_MIN_CONFIDENCE, _ORIENTATION_RETRY_CONFIDENCE = 45, 75
_LINE_END_HYPHEN = re.compile(r"(?<=\w)-\n(?=\w)")
_SPACE_IN_CJK = re.compile(r"(?<=[\u3001-\u9fff])\s(?=[\u3001-\u9fff])")


class _OcrWord(NamedTuple):
    paragraph: tuple[str, str]
    line: str
    confidence: float
    text: str


def recognize_text(image: Image.Image, tesseract: TesseractInstallation, context: ParseContext) -> list[str]:
    """Return the paragraphs of a grayscale image that reach `_MIN_CONFIDENCE`."""
    image, is_grid = _remove_grid_lines(image)
    words = _run_tesseract(image, _PSM_SINGLE_BLOCK if is_grid else _PSM_AUTO, tesseract)
    context.report_progress()
    if words and _get_mean_confidence(words) < _ORIENTATION_RETRY_CONFIDENCE:
        words = max(words, _run_tesseract(image, _PSM_AUTO_ORIENTATION, tesseract), key=_get_mean_confidence)
        context.report_progress()
    paragraphs = (list(group) for _, group in groupby(words, lambda word: word.paragraph))
    legible_paragraphs = (group for group in paragraphs if _get_mean_confidence(group) >= _MIN_CONFIDENCE)
    return [_join_words(group, is_grid) for group in legible_paragraphs]


def _run_tesseract(image: Image.Image, mode: str, tesseract: TesseractInstallation) -> list[_OcrWord]:
    png_buffer = io.BytesIO()
    image.save(png_buffer, "PNG", compress_level=1)
    options = ["-l", "+".join(tesseract.languages), "--psm", mode, "-c", "tessedit_create_tsv=1"]
    command = [tesseract.program, "stdin", "stdout", *options]
    process = subprocess.run(command, input=png_buffer.getvalue(), capture_output=True)
    if process.returncode:
        raise ParseError(f"could not be read by Tesseract; {tesseract.remedy}")
    rows = (line.split("\t") for line in process.stdout.decode(errors="replace").splitlines()[1:])
    word_rows = (row for row in rows if "".join(row[11:]).strip())
    return [_OcrWord((row[2], row[3]), row[4], float(row[10]), row[11]) for row in word_rows]


def _get_mean_confidence(words: list[_OcrWord]) -> float:
    return fmean([word.confidence for word in words], [len(word.text) for word in words]) if words else 0


def _join_words(words: list[_OcrWord], keep_lines: bool) -> str:
    lines = (" ".join(word.text for word in line) for _, line in groupby(words, lambda word: word.line))
    text = _LINE_END_HYPHEN.sub(LINE_END_HYPHEN, "\n".join(lines))
    return _SPACE_IN_CJK.sub("", text if keep_lines else text.replace("\n", " "))


def _remove_grid_lines(image: Image.Image) -> tuple[Image.Image, bool]:
    """Erase table grid lines, inside which Tesseract misreads or skips text. The flag is True if erased."""
    pixels = np.array(image)
    dark_mask = pixels < 160
    min_length = max(image.size) // 40
    if dark_mask.mean() > 0.4 or not 30 < min_length < min(image.size):
        return image, False
    horizontal, vertical = _mask_long_runs(dark_mask, min_length), _mask_long_runs(dark_mask.T, min_length).T
    # Thick runs are images or shaded bars, not grid lines.
    filled = _mask_long_runs(horizontal.T, min_length // 4).T | _mask_long_runs(vertical, min_length // 4)
    horizontal, vertical = horizontal & ~filled, vertical & ~filled
    crossings_per_row = (vertical[:, 1:] & ~vertical[:, :-1]).sum(axis=1)
    if not horizontal.any() or (crossings_per_row >= 3).sum() < min_length:
        return image, False
    line_mask = horizontal | vertical
    for axis in (0, 1):
        line_mask = line_mask | np.roll(line_mask, 1, axis) | np.roll(line_mask, -1, axis)
    pixels[line_mask] = 255
    return Image.fromarray(pixels), True


def _mask_long_runs(mask: NDArray[np.bool_], min_length: int) -> NDArray[np.bool_]:
    """Return the pixels of `mask` that are in a horizontal run of at least `min_length`."""
    edges = np.diff(np.pad(mask, ((0, 0), (1, 1))).view(np.int8))
    (rows, starts), (_, ends) = np.nonzero(edges == 1), np.nonzero(edges == -1)
    is_long = ends - starts >= min_length
    runs = np.zeros(mask.shape, bool)
    for row, start, end in zip(rows[is_long], starts[is_long], ends[is_long], strict=True):
        runs[row, start:end] = True
    return runs


def read_image(data: bytes, context: ParseContext) -> list[Document]:
    if not (tesseract := context.get_tesseract()).languages:
        raise ParseError(f"needs OCR; {tesseract.remedy}")
    Image.MAX_IMAGE_PIXELS = None
    # Restrict the formats: Pillow decodes some others by running external programs.
    image = Image.open(io.BytesIO(data), formats=["PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP"])
    is_multipage = image.format == "TIFF"
    blocks: list[Block] = []
    for page_number, frame in enumerate(ImageSequence.Iterator(image) if is_multipage else [image], 1):
        if frame.width * frame.height > (max_pixels := context.limits.max_pixels):
            raise ParseError(f"has more than the limit of {max_pixels:,} pixels; scale it down")
        blocks += [Page(page_number)] if is_multipage else []
        blocks += recognize_text(_preprocess_frame(frame), tesseract, context)
    return [Document("", blocks)]


def _preprocess_frame(frame: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(frame)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    elif image.mode.startswith("I"):
        image = image.point(lambda value: value / 256)
    image = image.convert("L")
    # Upscale narrow images: screenshot text is too small for Tesseract.
    scale = min(2 if image.width < _MIN_WIDTH_PIXELS else 1, MAX_SIDE_PIXELS * 2 / sum(image.size))
    return ImageOps.scale(image, scale)
