import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from localthought.cli import inputs
from localthought.errors import UsageError

NON_BLANK_LINES = (
    st.text(st.characters(exclude_categories=["Cc", "Cs", "Cf"]), min_size=1).map(str.strip).filter(bool)
)


@given(
    st.lists(NON_BLANK_LINES),
    st.sampled_from(["\n", "\r\n", "\r", " \n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_read_lines_ignores_newline_style_and_bom(texts, newline, encoding):
    assert list(inputs.read_lines(io.BytesIO(newline.join(texts).encode(encoding)), "Input")) == texts


@pytest.mark.parametrize(("text", "encoding"), [("Why?", "utf-16"), ("Why?", "utf-16-le"), ("£5?", "cp1252")])
def test_read_lines_rejects_other_encodings(text, encoding):
    with pytest.raises(UsageError, match="Input is not UTF-8"):
        list(inputs.read_lines(io.BytesIO(text.encode(encoding)), "Input"))


def test_empty_batch_warns_with_file_name(tmp_path, capsys):
    (tmp_path / "empty.txt").write_text(" \n")
    assert inputs.read_entries(None, tmp_path / "empty.txt", "question") == []
    assert "empty.txt contains no question." in capsys.readouterr().err


def test_oversized_line_raises_after_earlier_lines(monkeypatch):
    monkeypatch.setattr(inputs, "MAX_INPUT_BYTES", 10)
    lines = inputs.read_lines(io.BytesIO(b"Why?\n" + b"y" * 11), "Input")
    assert next(lines) == "Why?"
    with pytest.raises(UsageError, match="the limit"):
        next(lines)
