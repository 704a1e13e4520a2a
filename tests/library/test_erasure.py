"""Deleted or forgotten files leave no bytes in the library's files."""

import random
import re

import pytest

from localthought.library.store import keyword_index
from tests.library.mail_support import format_mbox, format_message
from tests.library.support import generate_text, write_files

# FTS5 prefix-compresses its terms, so only the suffix of a word is stored.
_MAX_SHARED_PREFIX_CHARS = 5


def find_residue(library, paragraphs):
    """Return the words and vectors of `paragraphs` that occur in the library's files."""
    stored_bytes = library.read_stored_bytes()
    runs = set(re.findall(rb"[bcfghjkmpqrvwxz]{9,}", stored_bytes))
    substrings = {run_cli[start : start + 9] for run_cli in runs for start in range(len(run_cli) - 8)}
    words = [
        word
        for text in paragraphs
        for word in text.split()
        if word[_MAX_SHARED_PREFIX_CHARS:].encode() in substrings
    ]
    vectors = [library.embedder.embed_text(text).tobytes() for text in paragraphs]
    return words + [
        vector for vector in vectors if vector[:16] in stored_bytes or vector[-16:] in stored_bytes
    ]


@pytest.mark.parametrize("operation", ["delete", "edit", "forget", "exclude", "rebuild"])
def test_removed_file_leaves_no_residue(library, docs, operation):
    secret = generate_text("secret", 3).split("\n\n")
    write_files(
        docs,
        {"a.txt": generate_text(1, 60), "secret.txt": "\n\n".join(secret), "z.txt": generate_text(2, 60)},
    )
    library.index([docs])
    assert len(find_residue(library, secret)) == 3 * 24 + 3

    if operation == "forget":
        library.forget([docs / "secret.txt"])
    elif operation == "exclude":
        library.index([docs], exclude=["secret.*"])
    elif operation == "edit":
        library.index([write_files(docs, {"secret.txt": "harmless"})])
    else:
        (docs / "secret.txt").unlink()
        library.index([docs], rebuild=operation == "rebuild")
    assert find_residue(library, secret) == []
    assert library.search_hits(generate_text(1))[0].text == generate_text(1)


def test_erasure_works_in_sqlite_defensive_mode(library, docs, monkeypatch):
    monkeypatch.setattr(keyword_index, "_can_write_shadow_tables", lambda db: False)
    library.index([write_files(docs, {"a.txt": generate_text(1, 20), "secret.txt": generate_text(2)})])
    library.forget([docs / "secret.txt"])
    assert find_residue(library, [generate_text(2)]) == []
    assert len(library.dump_state()[1]) == 20 * 24


def test_titles_and_headings_are_erased(library, docs):
    title, heading = generate_text("names").split()[:2]
    write_files(
        docs, {"a.txt": generate_text(1, 20), "secret.md": f"# {title}\n\none\n\n## {heading}\n\ntwo"}
    )
    library.index([docs])
    assert find_residue(library, [title, heading])
    library.forget([docs / "secret.md"])
    assert find_residue(library, [title, heading]) == []


def test_no_residue_after_many_updates(library, docs):
    """B-tree rebalancing moves rows between pages, which can leave stale copies."""
    seed = 5
    rng = random.Random(seed)
    texts_by_name = {}
    for step in range(36):
        for index in range(rng.choice([5, 60]) if step == 0 else rng.randrange(1, 4)):
            texts_by_name[f"{step}-{index}.txt"] = text = generate_text(
                f"{seed}-{step}-{index}", rng.randint(1, 6)
            )
            write_files(docs, {f"{step}-{index}.txt": text})
        library.index([docs])
        deleted_paragraphs = []
        for name in rng.sample(sorted(texts_by_name), min(2, len(texts_by_name) - 1)):
            deleted_paragraphs += texts_by_name.pop(name).split("\n\n")
            (docs / name).unlink()
        library.index([docs])
        assert find_residue(library, deleted_paragraphs) == []
    library.dump_state()


def test_erasure_reclaims_disk_space(library, docs):
    library.index([write_files(docs, {"small.txt": generate_text(1), "large.txt": generate_text(2, 1000)})])
    initial_bytes = len(library.read_stored_bytes())
    library.forget([docs / "large.txt"])
    assert len(library.read_stored_bytes()) < initial_bytes / 4


def format_secret_message(words):
    """Return a message that has each of the first 7 `words` in one header."""
    headers = {"To": words[3], "Cc": words[4], "Message_ID": f"<{words[5]}>", "In_Reply_To": f"<{words[6]}>"}
    return format_message(
        f"{words[0]} <{words[1]}@example.org>", "2031-03-03", words[2], "Agreed.", **headers
    )


@pytest.mark.parametrize("operation", ["delete", "forget", "rebuild"])
def test_mail_headers_are_erased(library, docs, operation):
    words = generate_text("headers").split()[:7]
    library.index([write_files(docs, {"a.txt": generate_text(1, 20), "a.eml": format_secret_message(words)})])
    assert find_residue(library, [" ".join(words)]) == words
    if operation == "forget":
        library.forget([docs / "a.eml"])
    else:
        (docs / "a.eml").unlink()
        library.index([docs], rebuild=operation == "rebuild")
    assert find_residue(library, words) == []


def test_message_id_is_erased_although_no_passage_changes(library, docs):
    words = generate_text("headers").split()
    library.index([write_files(docs, {"a.eml": format_secret_message(words)})])
    report = library.index([write_files(docs, {"a.eml": format_secret_message([*words[:5], "a", "b"])})])
    assert (report.embedded, find_residue(library, words[5:7])) == (0, [])


def test_no_mail_headers_remain_after_many_updates(library, docs):
    rng, headers_by_name = random.Random(1), {}
    for step in range(6):
        for index in range(4):
            texts = [" ".join(generate_text(f"{step}-{index}-{number}").split()[:7]) for number in range(30)]
            headers_by_name[name := f"{rng.random()}.mbox"] = texts
            write_files(docs, {name: format_mbox(format_secret_message(text.split()) for text in texts)})
        library.index([docs])
        (docs / (name := rng.choice(sorted(headers_by_name)))).unlink()
        library.index([docs])
        assert find_residue(library, headers_by_name.pop(name)) == []
    library.dump_state()
