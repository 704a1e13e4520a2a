from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from localthought.library.encoders import Embedder, Reranker
from localthought.system import hardware

WORDS = ["lease", "pump", "INV-0054", "Genève", "熊猫", "[SEP]", "the", "\n"]
text_strategy = st.text(max_size=40) | st.lists(st.sampled_from(WORDS), max_size=60).map(" ".join)


@settings(max_examples=25)
@given(st.lists(text_strategy, min_size=1, max_size=6))
def test_embedding_is_batch_invariant(embedder, batch):
    unbatched = np.concatenate([embedder.embed_passages([text]) for text in batch])

    assert np.array_equal(embedder.embed_passages(batch), unbatched)
    assert np.linalg.norm(unbatched, axis=1) == pytest.approx(1, abs=1e-5)


@settings(max_examples=25)
@given(st.lists(st.tuples(text_strategy, text_strategy), min_size=1, max_size=4))
def test_score_is_batch_invariant(reranker, pairs):
    unbatched = [reranker.score([pair])[0] for pair in pairs]

    assert reranker.score(pairs + pairs[::-1]).tolist() == unbatched + unbatched[::-1]


def test_embedding_is_independent_of_thread_count(embedder, embedder_directory, cache_directory, monkeypatch):
    batch = [" ".join(WORDS[:word_count]) * word_count for word_count in range(len(WORDS))]
    expected = embedder.embed_passages(batch)
    monkeypatch.setattr(hardware, "count_usable_cores", lambda: 5)
    shared_embedder = Embedder(embedder_directory, cache_directory)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(shared_embedder.embed_passages, [batch] * 4))

    assert all(np.array_equal(result, expected) for result in results)


def test_empty_input_returns_empty_array(embedder, tmp_path):
    assert embedder.embed_queries([]).shape == (0, 384)
    assert Reranker(tmp_path / "never loaded", tmp_path).score([]).shape == (0,)


def test_lone_surrogates_are_replaced(embedder, reranker):
    assert np.array_equal(embedder.embed_queries(["caf\udce9 menu"]), embedder.embed_queries(["caf? menu"]))
    assert reranker.score([("caf\udce9", "menu")]) == reranker.score([("caf?", "menu")])


def test_oversized_text_is_truncated(embedder, reranker):
    long_text, huge_text = "the pump failed " * 200, "the pump failed " * 2_000_000

    assert np.array_equal(embedder.embed_queries([huge_text]), embedder.embed_queries([long_text]))
    assert reranker.score([(huge_text, huge_text)]) == reranker.score([(long_text, long_text)])
