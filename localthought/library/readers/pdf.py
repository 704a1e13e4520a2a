"""PDF files, parsed in batches of pages, with OCR for scanned pages."""

import io
import re
from collections.abc import Iterator

import liteparse
from liteparse import LiteParse, ParsedPage
lazy from PIL import Image

from localthought.library.readers.document import Document
from localthought.library.readers.layout.grid import Grid
from localthought.library.readers.layout.page import Element, PageLayout, analyze_page
from localthought.library.readers.layout.structure import build_document
from localthought.library.readers.parse_context import ParseContext, ParseError, format_ranges
from localthought.library.readers.tesseract import TesseractInstallation
lazy from localthought.library.readers.ocr import MAX_SIDE_PIXELS, recognize_text

_PAGE_BATCH_SIZE = 25
_OCR_DPI = 300
# The parser's default silently stops at page 1,000.
_MAX_PAGES = 10**9
_WORD = re.compile(r"\w+")
# Five or more dots, so that an ellipsis is kept. So is the decimal point of a following ".5".
_DOT_LEADER = re.compile(r" ?\.(?:\.| \.(?!\d)){4,} ?")
_COMMENT_SUBTYPES = ("text", "freetext", "highlight", "underline", "strikeout", "squiggly", "caret")


def read_pdf(data: bytes, context: ParseContext) -> list[Document]:
    layouts: list[PageLayout] = []
    skipped_pages: list[int] = []
    illegible_pages: list[int] = []
    tesseract: TesseractInstallation | None = None
    for page in _iter_pages(data, context):
        elements = analyze_page(page)
        extra_paragraphs = _find_rotated_text(page, elements) + _get_comments(page)
        if _needs_ocr(page):
            tesseract = tesseract or context.get_tesseract()
            if (ocr_text := _recognize_page(data, page, tesseract, context)) is None:
                skipped_pages.append(page.page_num)
            elif not (ocr_text or elements or extra_paragraphs):
                illegible_pages.append(page.page_num)
            extra_paragraphs += ocr_text or []
        layouts.append(PageLayout(page.page_num, page.width, page.height, elements, extra_paragraphs))
    if tesseract and skipped_pages:
        context.warnings.append(f"needs OCR for {format_ranges('page', skipped_pages)}; {tesseract.remedy}")
    if tesseract and illegible_pages:
        languages, page_ranges = "+".join(tesseract.languages), format_ranges("page", illegible_pages)
        context.warnings.append(f"has no text that OCR ({languages}) can read on {page_ranges}")
    return [build_document(layouts).map_text(lambda text: _DOT_LEADER.sub(" ", text))]


def _iter_pages(data: bytes, context: ParseContext) -> Iterator[ParsedPage]:
    parser = LiteParse(
        ocr_enabled=False,
        max_pages=_MAX_PAGES,
        extract_blocks=True,
        emit_word_boxes=True,
        # Without it, font sizes ignore the text matrix.
        extract_text_metadata=True,
        extract_links=False,
        extract_annotations=True,
        include_complexity=True,
        # Otherwise lines that differ between pages only in digits, such as invoice numbers, are dropped.
        keep_headers_footers=True,
        image_mode="off",
        continue_on_page_error=True,
        quiet=True,
    )
    failed_pages: list[int] = []
    try:
        for batch in parser.parse_batches(data, _PAGE_BATCH_SIZE):
            context.report_progress()
            failed_pages += [error.page_num for error in batch.result.page_errors]
            yield from batch.result.pages
    except liteparse.ParseError as error:
        if "password" in str(error):
            raise ParseError.for_password() from error
        raise ParseError.for_damage(error) from error
    if failed_pages:
        context.warnings.append(f"is damaged on {format_ranges('page', failed_pages)}")
    elif b"%%EOF" not in data.rstrip(b"\0 \r\n")[-2048:]:
        context.warnings.append("is truncated, so pages may be missing")


def _needs_ocr(page: ParsedPage) -> bool:
    """Stricter than the parser's classification, which includes every page with a logo."""
    metrics = page.complexity
    if metrics is None:
        return False
    has_large_image = metrics.full_page_image or metrics.image_coverage > 0.25
    has_vector_text = "vector-text" in metrics.reasons
    # A scan may have a short text layer: a stamp, a running header or a page number.
    return (metrics.text_length < 500 and has_large_image) or (
        metrics.text_length < 50 and (metrics.has_substantial_images or has_vector_text or metrics.is_garbled)
    )


def _recognize_page(
    data: bytes, page: ParsedPage, tesseract: TesseractInstallation, context: ParseContext
) -> list[str] | None:
    """Return the OCR paragraphs that the page's text layer lacks, or None if OCR cannot run."""
    if not tesseract.languages:
        return None
    renderer = LiteParse(
        ocr_enabled=False,
        max_pages=_MAX_PAGES,
        target_pages=str(page.page_num),
        extract_screenshots=True,
        dpi=min(_OCR_DPI, 72 * MAX_SIDE_PIXELS / max(page.width, page.height)),
        quiet=True,
    )
    (screenshot,) = renderer.parse(data).screenshots
    image = Image.open(io.BytesIO(screenshot.image_bytes)).convert("L")
    text_layer = re.sub(r"\W", "", page.text)
    try:
        paragraphs = recognize_text(image, tesseract, context)
    except ParseError:
        return None
    return [text for text in paragraphs if re.sub(r"\W", "", text) not in text_layer]


def _get_comments(page: ParsedPage) -> list[str]:
    notes = (note.contents for note in page.annotations or [] if note.subtype.lower() in _COMMENT_SUBTYPES)
    return [f"Comment: {note}" for note in notes if note]


def _find_rotated_text(page: ParsedPage, elements: list[Element]) -> list[str]:
    """Return rotated text that the parser omits, such as stamps and the headers of narrow columns."""
    if not (rotated := [item.text for item in page.text_items if item.rotation]):
        return []
    texts = (str([e.header, e.rows]) if isinstance(e, Grid) else e.text for e in elements)
    extracted = "".join(_WORD.findall(" ".join(texts)))
    missing = [text for text in rotated if "".join(_WORD.findall(text)) not in extracted]
    return [" ".join(missing)] if missing else []
