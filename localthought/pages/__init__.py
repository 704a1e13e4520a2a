"""The self-contained pages of `serve` and `--trace`, in plain JavaScript and CSS. Both use `components/`.

Their content security policy allows only the inlined script and style.
"""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from importlib import resources
from string import Template
from typing import Any

from localthought.system.files import write_private_file as write_page

__all__ = ["HTML_SUFFIXES", "build_app_page", "trace_page", "write_page"]

HTML_SUFFIXES = ".html", ".htm"
_ENTRY_SCRIPT = "main.js"


def build_app_page() -> str:
    """Return the page of `serve`. It embeds no data, and reads the token from its URL."""
    return _build_page("app", "localthought", _read_asset("app", "body.html"), connect_src="self")


def trace_page(answers: Sequence[Mapping[str, Any]], labels: Sequence[str] = ()) -> str:
    """Render `Answer.to_json()` values, listed under `labels`. FILE.html#3 opens `answers[3]`."""
    data = _encode_script_json({"answers": list(answers), "labels": list(labels)})
    body = Template(_read_asset("trace", "body.html")).substitute(data=data)
    return _build_page("trace", "localthought trace", body, connect_src="none")


def _build_page(asset_directory: str, title: str, body: str, connect_src: str) -> str:
    script = '"use strict";\n' + _bundle_assets("components", ".js") + _bundle_assets(asset_directory, ".js")
    style = _bundle_assets("components", ".css") + _bundle_assets(asset_directory, ".css")
    return Template(_read_asset("page.html")).substitute(
        title=title,
        body=body,
        connect_src=connect_src,
        script=script,
        script_hash=_compute_csp_hash(script),
        style=style,
        style_hash=_compute_csp_hash(style),
    )


def _bundle_assets(directory: str, suffix: str) -> str:
    """Concatenate the files with `suffix`. The entry script goes last, since the others only declare."""
    names = [file.name for file in (resources.files(__package__) / directory).iterdir()]
    names.sort(key=lambda name: (name == _ENTRY_SCRIPT, name))
    return "".join(_read_asset(directory, name) for name in names if name.endswith(suffix) and name[0] != ".")


def _read_asset(*path: str) -> str:
    return resources.files(__package__).joinpath(*path).read_text(encoding="utf-8")


def _compute_csp_hash(source: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"


def _encode_script_json(data: object) -> str:
    """Encode for a <script> element: NaN becomes null, and `<` is escaped so no text closes the element."""
    finite_data = json.loads(json.dumps(data, default=str), parse_constant=lambda _: None)
    return json.dumps(finite_data, separators=(",", ":")).replace("<", r"\u003c")
