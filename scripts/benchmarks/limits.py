"""Measure how parsing scales: CPU seconds and peak memory at a base size, and at ten times that size.

    python -m scripts.benchmarks.limits [CASE...]

Each measurement runs in a new process, after a warm-up that loads the parser. Files are parsed and chunked
with the real tokenizer. Embedding is excluded, because its cost per passage is constant.
Requires the `dev` extra, and Linux for the peak memory.
"""

import gzip
import io
import itertools
import json
import multiprocessing
import random
import re
import tempfile
import textwrap
import time
import zipfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from email.message import EmailMessage
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
lazy import docx
lazy import openpyxl
lazy import pptx
lazy from reportlab.pdfgen.canvas import Canvas

from localthought.library import Library
from localthought.library.indexing.chunking import Chunker
from localthought.library.readers.formats import read_file
from localthought.library.readers.parse_context import DEFAULT_LIMITS, ParseContext
from localthought.pipeline.resources import create_encoders
from localthought.progress import Reporter
from localthought.settings import Settings

PARAGRAPH_COUNT = 500
"""Paragraphs of 60 words: about 200 kB, or 50 pages, in total."""
EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples" / "contracts"


def make_paragraphs(count: int) -> list[str]:
    text = " ".join(file.read_text(encoding="utf-8") for file in sorted(EXAMPLES_DIRECTORY.iterdir()))
    words, rng = re.findall("[a-z]{3,}", text), random.Random(0)
    sentences = (" ".join(rng.choices(words, k=15)).capitalize() + "." for _ in itertools.count())
    return [" ".join(itertools.islice(sentences, 4)) for _ in range(count)]


def make_rows(count: int) -> list[list[str]]:
    """Return five rows per paragraph, which is about the same number of bytes."""
    names = [text[start : start + 60] for text in make_paragraphs(count) for start in range(0, 300, 60)]
    rows = [[f"A-{index}", name, str(index * 7)] for index, name in enumerate(names)]
    return [["Item", "Name", "Price"], *rows]


def make_sections(count: int, heading_template: str, paragraph_template: str) -> str:
    return "".join(
        heading_template.format(f"Part {index}") * (index % 10 == 0) + paragraph_template.format(text)
        for index, text in enumerate(make_paragraphs(count))
    )


def make_html(count: int) -> str:
    return make_sections(count, "<h2>{}</h2>", "<p>{}</p>")


def save_to_bytes(document: Any) -> bytes:
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def make_pdf(count: int) -> bytes:
    canvas, texts = Canvas(io.BytesIO()), make_paragraphs(count)
    for start in range(0, count, 10):
        page = canvas.beginText(50, 780)
        page.setFont("Helvetica", 9)
        page.textLines("\n\n".join(textwrap.fill(text, 110) for text in texts[start : start + 10]))
        canvas.drawText(page)
        canvas.showPage()
    return canvas.getpdfdata()


def make_docx(count: int) -> bytes:
    document = docx.Document()
    for text in make_paragraphs(count):
        document.add_paragraph(text)
    return save_to_bytes(document)


def make_pptx(count: int) -> bytes:
    presentation, texts = pptx.Presentation(), make_paragraphs(count)
    for start in range(0, count, 10):
        slide = presentation.slides.add_slide(presentation.slide_layouts[1])
        slide.placeholders[1].text = "\n".join(texts[start : start + 10])
    return save_to_bytes(presentation)


def make_xlsx(count: int) -> bytes:
    workbook = openpyxl.Workbook()
    for row in make_rows(count):
        workbook.active.append(row)
    return save_to_bytes(workbook)


def make_epub(count: int) -> bytes:
    item = '<item id="a" href="a.xhtml" media-type="application/xhtml+xml"/>'
    root = '<rootfile full-path="a.opf" media-type="application/oebps-package+xml"/>'
    parts = {
        "mimetype": "application/epub+zip",
        "META-INF/container.xml": f"<container><rootfiles>{root}</rootfiles></container>",
        "a.opf": f'<package><manifest>{item}</manifest><spine><itemref idref="a"/></spine></package>',
        "a.xhtml": f"<html><body>{make_html(count)}</body></html>",
    }
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as package:
        for name, content in parts.items():
            package.writestr(name, content)
    return buffer.getvalue()


def make_mbox(count: int) -> bytes:
    messages = []
    for text, attachment in zip(*[iter(make_paragraphs(count))] * 2, strict=False):
        message = EmailMessage()
        message["Subject"] = text[:30]
        message.set_content(text)
        message.add_attachment(attachment, filename="note.txt")
        messages.append(b"From someone Mon Jan  5 10:00:00 2026\n" + bytes(message))
    return b"\n".join(messages)


def make_json_lines(count: int) -> str:
    return "\n".join(json.dumps({"title": text[:20], "text": text}) for text in make_paragraphs(count))


def make_nested_mail(depth: int) -> str:
    return "".join(
        f"Content-Type: multipart/mixed; boundary=b{index}.\n\n--b{index}.\n\n{text}\n--b{index}.\n"
        for index, text in enumerate(make_paragraphs(depth))
    )


# Each case's base size, and the function that builds a file of a given size.
FILE_CASES: dict[str, tuple[int, Callable[[int], str | bytes]]] = {
    "text.txt": (PARAGRAPH_COUNT, lambda count: "\n\n".join(make_paragraphs(count))),
    "one-line.txt": (PARAGRAPH_COUNT, lambda count: " ".join(make_paragraphs(count))),
    "notes.md": (PARAGRAPH_COUNT, lambda count: make_sections(count, "## {}\n\n", "{}\n\n")),
    "page.html": (PARAGRAPH_COUNT, make_html),
    "report.pdf": (PARAGRAPH_COUNT, make_pdf),
    "letter.docx": (PARAGRAPH_COUNT, make_docx),
    "deck.pptx": (PARAGRAPH_COUNT, make_pptx),
    "book.epub": (PARAGRAPH_COUNT, make_epub),
    "table.csv": (PARAGRAPH_COUNT, lambda count: "\n".join(map(",".join, make_rows(count)))),
    "table.xlsx": (PARAGRAPH_COUNT, make_xlsx),
    "mail.mbox": (PARAGRAPH_COUNT, make_mbox),
    "corpus.jsonl.gz": (PARAGRAPH_COUNT, lambda count: gzip.compress(make_json_lines(count).encode())),
    "nested.html": (500, lambda depth: make_sections(depth, "", "<div>{}")),
    "nested.xml": (500, lambda depth: make_sections(depth, "", "<a>{}") + "</a>" * depth),
    "nested.json": (500, lambda depth: make_sections(depth, "", '["{}",') + "0" + "]" * depth),
    "nested.eml": (20, make_nested_mail),
}
# Each case's base file count, and the function from a file's index to its directory.
DIRECTORY_CASES: dict[str, tuple[int, Callable[[int], str]]] = {
    "files": (1000, lambda index: str(index // 100)),
    "nested-folders": (20, lambda index: "a/" * index),
}


def make_random_vectors(dimension: int, texts: Sequence[str]) -> Any:
    vectors = np.random.default_rng(list(texts[0].encode())).standard_normal((len(texts), dimension))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def write_case(case: str, size: int, directory: Path) -> Path:
    directory.mkdir()
    if case in FILE_CASES:
        content = FILE_CASES[case][1](size)
        (directory / case).write_bytes(content.encode() if isinstance(content, str) else content)
        return directory / case
    for index, text in enumerate(make_paragraphs(size)):
        (subdirectory := directory / DIRECTORY_CASES[case][1](index)).mkdir(parents=True, exist_ok=True)
        (subdirectory / f"{index}.txt").write_text(text, encoding="utf-8")
    return directory


def measure_ingestion(warm_up_path: Path, path: Path) -> tuple[float, float]:
    """Return the CPU seconds, and the peak resident memory above the warm baseline in MiB."""
    encoders = create_encoders(Settings.load(), Reporter())
    embedder = encoders.open_embedder(encoders.embedder_name)
    embedder.embed_passages = partial(make_random_vectors, embedder.dimension)
    encoders = replace(encoders, open_embedder=lambda _: embedder)
    chunker = Chunker(embedder.tokenizer, embedder.max_tokens)

    def ingest_source(source: Path) -> None:
        if source.is_dir():
            report = Library(source.with_suffix(".library"), encoders).index([source])
            assert report.embedded and not report.skipped, report
        else:
            result = read_file(source, ParseContext(DEFAULT_LIMITS))
            assert list(chunker.split_documents(result.documents)), result.skip_reason

    ingest_source(warm_up_path)
    Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM.
    baseline_mib, start = get_peak_rss_mib(), time.process_time()
    ingest_source(path)
    return time.process_time() - start, get_peak_rss_mib() - baseline_mib


def measure_in_subprocess(case: str, size: int) -> tuple[float, float]:
    with (
        tempfile.TemporaryDirectory() as work_directory,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        warm_up_path = write_case(case, 4, Path(work_directory, "warm-up"))
        path = write_case(case, size, Path(work_directory, "measured"))
        return pool.submit(measure_ingestion, warm_up_path, path).result()


def get_peak_rss_mib() -> float:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


@click.command(help=__doc__)
@click.argument("cases", nargs=-1, type=click.Choice([*FILE_CASES, *DIRECTORY_CASES]))
def main(cases: tuple[str, ...]) -> None:
    print("| Case | Usual size | CPU s | At 10x | Growth | MiB | At 10x |\n|---|---|---|---|---|---|---|")
    for case in cases or [*FILE_CASES, *DIRECTORY_CASES]:
        base_size, _ = (FILE_CASES | DIRECTORY_CASES)[case]
        seconds, mib = measure_in_subprocess(case, base_size)
        seconds_at_10x, mib_at_10x = measure_in_subprocess(case, 10 * base_size)
        print(
            f"| `{case}` | {base_size:,} | {seconds:.2f} | {seconds_at_10x:.2f} "
            f"| {seconds_at_10x / seconds:.1f}x | {mib:.0f} | {mib_at_10x:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
