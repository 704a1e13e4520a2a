import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import ByteLevelBPETokenizer

from localthought.library.indexing.chunking import Chunker
from localthought.library.readers.document import Document, Heading, Page, Table, get_block_text

WORDS = [
    "rent",
    "subletting",
    "due.",
    "Then",
    "INV-0054",
    "会议在周三举行。",
    "x" * 130,
    "🙂",
    "a\nb",
    "[SEP]",
]
text_strategy = st.lists(st.sampled_from(WORDS), min_size=1, max_size=60).map(" ".join)
row_strategy = st.lists(
    st.just("") | text_strategy.map(lambda text: " ".join(text.split()[:8])), min_size=1, max_size=6
)
block_strategy = (
    text_strategy
    | st.builds(Heading, st.integers(1, 3), text_strategy)
    | st.builds(Page, st.integers(1, 9))
    | st.builds(
        Table, row_strategy, st.lists(row_strategy, min_size=1, max_size=5), st.just("") | text_strategy
    )
)
max_tokens_strategy = st.sampled_from([24, 64, 256])


@pytest.fixture(scope="module", params=["word pieces", "bytes"])
def any_tokenizer(request, tokenizer):
    if request.param == "word pieces":
        return tokenizer
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(WORDS[:5] * 3, show_progress=False)
    return trained


def strip_whitespace(texts):
    return "".join("".join(texts).split())


@settings(max_examples=60)
@given(
    st.builds(Document, st.just("") | text_strategy, st.lists(block_strategy, max_size=8)),
    max_tokens_strategy,
)
def test_passages_fit_max_tokens_with_prefix_and_special_tokens(any_tokenizer, document, max_tokens):
    passages = list(Chunker(any_tokenizer, max_tokens).split_documents([document]))
    for passage in passages:
        assert passage.text.strip()
        assert passage.text_to_embed.endswith(passage.text)
        assert len(any_tokenizer.encode(passage.text_to_embed).ids) <= max_tokens
    assert set(strip_whitespace(map(get_block_text, document.blocks))) <= set(
        strip_whitespace(passage.text for passage in passages)
    )


@settings(max_examples=60)
@given(
    st.lists(
        st.lists(text_strategy | st.builds(Heading, st.integers(1, 3), text_strategy), max_size=4), max_size=4
    ),
    max_tokens_strategy,
)
def test_passages_preserve_text_of_each_page(any_tokenizer, pages, max_tokens):
    document = Document("Lease", [block for n, page in enumerate(pages, 1) for block in (Page(n), *page)])
    passages = list(Chunker(any_tokenizer, max_tokens).split_documents([document]))
    for number, page in enumerate(pages, 1):
        assert strip_whitespace(
            passage.text for passage in passages if passage.page == number
        ) == strip_whitespace(map(get_block_text, page))


def test_wrapped_prose_splits_evenly_at_sentence_boundaries(chunker):
    prose = " ".join(f"Clause {number} binds the\ntenant and the\nlandlord alike." for number in range(28))
    first, second = chunker.split_documents([Document("Lease", [Heading(1, "Terms"), prose])])
    assert first.text.startswith("Terms\n\nClause 0")
    assert first.text.endswith("alike.")
    assert len(second.text) > len(first.text) / 2
    assert second.text_to_embed.startswith("Lease > Terms\nClause")


def test_long_log_splits_at_line_boundaries(chunker):
    lines = [
        f"12:00:{number} job {number} done" + ". Retrying" * (number % 20 == 0) for number in range(6000)
    ]
    passages = chunker.split_documents([Document("", ["\n".join(lines)])])
    assert [line for passage in passages for line in passage.text.split("\n")] == lines


def test_section_spans_pages_but_not_documents(chunker):
    lease = Document("", [Page(1), Heading(1, "Rent"), "One.", Page(2), "Two.", Heading(1, "Term"), "Three."])
    passages = chunker.split_documents([lease, Document("", ["Four."])])
    assert [(p.document, p.section, p.page, p.heading) for p in passages] == [
        (0, 0, 1, "Rent"),
        (0, 0, 2, "Rent"),
        (0, 1, 2, "Term"),
        (1, 2, None, ""),
    ]


def test_passage_length_is_capped_for_long_context_embedder_and_blobs(tokenizer):
    passages = list(
        Chunker(tokenizer, 8192).split_documents([Document("", ["Rent is due. " * 500, "A" * 50_000])])
    )
    assert max(len(tokenizer.encode(passage.text).ids) for passage in passages) <= 384
    assert max(len(passage.text) for passage in passages) <= 3840
