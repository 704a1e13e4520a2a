"""Regenerates docs/page.png from a real answer. Requires the `dev` extra, and Chromium on PATH."""

import io
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[1]
CONTRACTS_DIRECTORY = ROOT / "examples" / "contracts"
QUESTION = "How much is the rent for the Leeds office?"


def capture_screenshot(url: str) -> bytes:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 800}, device_scale_factor=1.5)
        page.goto(url)
        expect(page.locator("#ask")).to_be_enabled()
        page.fill("#question", QUESTION)
        page.keyboard.press("Enter")
        page.wait_for_selector(".marker", timeout=600_000)
        height = page.evaluate("() => document.documentElement.scrollHeight")
        page.set_viewport_size({"width": 1280, "height": height})
        return page.screenshot()


def main() -> None:
    arguments = "serve", "--port", "0", "--model", "smollm2-360m", "--docs", str(CONTRACTS_DIRECTORY)
    with (
        tempfile.TemporaryDirectory() as indexes_directory,
        subprocess.Popen(
            [sys.executable, "-m", "localthought", *arguments],
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"LOCALTHOUGHT_INDEXES_DIR": indexes_directory},
        ) as server,
    ):
        try:
            png_bytes = capture_screenshot(server.stdout.readline().strip())
        finally:
            server.terminate()
    palette_image = Image.open(io.BytesIO(png_bytes)).convert("RGB").quantize(dither=Image.Dither.NONE)
    palette_image.save(ROOT / "docs" / "page.png", optimize=True)


if __name__ == "__main__":
    main()
