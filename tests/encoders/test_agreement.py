"""Every runtime's output matches that of sentence-transformers."""

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, StaticEmbedding

from localthought.library.encoders import Embedder, Reranker, conversion
from localthought.library.encoders.ctranslate2_runtime import CTranslate2Runtime
from localthought.library.encoders.torch_runtime import SentenceTransformersRuntime

TEXTS = [
    "The warehouse may be sublet only with the written approval of the port authority.",
    "Invoice INV-0054 for 1,200.50 € is due on 14 March.",
    "Sourdough needs a lively starter, a long cool rise and a very hot oven.",
    "La réunion annuelle aura lieu à Genève, au début du mois d'octobre.",
    "The pump was serviced again, and nothing was found. " * 80 + "Penguins live in the south.",
]
QUERIES = ["Who must approve subletting?", "when is the invoice due", "how to bake sourdough"]
PAIRS = [(query, text) for query in QUERIES for text in TEXTS]


def compute_min_cosine(actual, expected):
    return (actual * expected).sum(axis=1).min()


def embed_reference(directory, texts):
    return SentenceTransformer(str(directory), device="cpu").encode(texts, normalize_embeddings=True)


def score_reference(directory, pairs):
    return CrossEncoder(str(directory), device="cpu").predict(pairs, activation_fn=torch.nn.Identity())


def test_default_embedder_matches_reference(embedder, embedder_directory):
    vectors = embedder.embed_passages(TEXTS)

    assert isinstance(embedder._get_runtime(), CTranslate2Runtime)
    assert vectors.dtype == np.float32
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert compute_min_cosine(vectors, embed_reference(embedder_directory, TEXTS)) >= 0.99
    assert (embedder.dimension, embedder.max_tokens) == (384, 256)


def test_default_reranker_matches_reference(reranker, reranker_directory):
    logits = reranker.score(PAIRS)

    assert isinstance(reranker._get_runtime(), CTranslate2Runtime)
    assert logits == pytest.approx(score_reference(reranker_directory, PAIRS), abs=0.5)
    assert logits.reshape(len(QUERIES), -1).argmax(axis=1).tolist() == [0, 1, 2]


def test_embedder_uses_configured_pooling_and_max_length(copy_embedder, cache_directory):
    pooling = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    directory = copy_embedder(
        {"1_Pooling/config.json": pooling, "sentence_bert_config.json": {"max_seq_length": 12}}
    )
    embedder = Embedder(directory, cache_directory)

    assert compute_min_cosine(embedder.embed_passages(TEXTS), embed_reference(directory, TEXTS)) >= 0.99
    assert isinstance(embedder._get_runtime(), CTranslate2Runtime)
    assert embedder.max_tokens == 12
    assert len(embedder.tokenizer.encode(TEXTS[-1])) > 800


@pytest.mark.parametrize("prefix_source", ["configuration", "card", "name"])
def test_embedder_prepends_role_prefixes(copy_embedder, cache_directory, embedder, prefix_source):
    prompts = {"prompts": {"query": "query: ", "passage": "passage: "}}
    overrides = {"config_sentence_transformers.json": prompts} if prefix_source == "configuration" else {}
    directory = copy_embedder(overrides, name="intfloat--e5-small-v2" if prefix_source == "name" else "model")
    if prefix_source == "card":
        (directory / "README.md").write_text('Each text should start with "query: " or "passage: ".')
    prefixed = Embedder(directory, cache_directory)

    assert np.array_equal(prefixed.embed_queries(["roof"]), embedder.embed_queries(["query: roof"]))
    assert np.array_equal(prefixed.embed_passages(["roof"]), embedder.embed_passages(["passage: roof"]))
    assert prefixed.max_tokens == embedder.max_tokens - 2
    assert prefixed.fingerprint != embedder.fingerprint


@pytest.mark.parametrize("architecture", ["projected", "static", "mpnet"])
def test_unsupported_architecture_uses_reference_runtime(
    embedder_directory, tmp_path, cache_directory, architecture
):
    torch.manual_seed(0)
    model = SentenceTransformer(str(embedder_directory), device="cpu")
    if architecture == "projected":
        model.append(Dense(384, 24))
    elif architecture == "static":
        model = SentenceTransformer(
            modules=[StaticEmbedding(model.tokenizer, embedding_dim=24)], device="cpu"
        )
    else:
        config = transformers.MPNetConfig(hidden_size=24, num_hidden_layers=1, intermediate_size=32)
        transformers.MPNetModel(config).save_pretrained(tmp_path / "backbone")
        model.tokenizer.save_pretrained(tmp_path / "backbone")
        model = SentenceTransformer(str(tmp_path / "backbone"), device="cpu")
        model.max_seq_length = 128
    model.save(str(tmp_path / "model"), create_model_card=False)
    embedder = Embedder(tmp_path / "model", cache_directory)
    vectors = embedder.embed_passages(TEXTS)

    assert isinstance(embedder._get_runtime(), SentenceTransformersRuntime)
    assert embedder.dimension == 24
    assert compute_min_cosine(vectors, embed_reference(tmp_path / "model", TEXTS)) > 0.9999
    assert np.array_equal(embedder.embed_passages(TEXTS[:1])[0], vectors[0])
    assert embedder.tokenizer.encode("roof", add_special_tokens=False).tokens == ["roof"]


@pytest.mark.parametrize(
    ("family", "expected_runtime"),
    [("XLMRoberta", CTranslate2Runtime), ("Electra", SentenceTransformersRuntime)],
)
def test_other_reranker_families_match_reference(
    reranker_directory, tmp_path, cache_directory, monkeypatch, family, expected_runtime
):
    # Without VNNI, int8 is off by 0.2 on these random weights. A tighter tolerance then selects float32.
    monkeypatch.setattr(conversion, "MAX_LOGIT_ERROR", 0.05)
    torch.manual_seed(0)
    sizes = {"vocab_size": 30522, "hidden_size": 48, "num_hidden_layers": 1, "intermediate_size": 64}
    config = getattr(transformers, f"{family}Config")(
        **sizes, max_position_embeddings=514, num_labels=1, initializer_range=0.2
    )
    getattr(transformers, f"{family}ForSequenceClassification")(config).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(reranker_directory).save_pretrained(tmp_path)
    reranker = Reranker(tmp_path, cache_directory)
    expected = score_reference(tmp_path, PAIRS)

    assert np.ptp(expected) > 0.4
    assert reranker.score(PAIRS) == pytest.approx(expected, abs=0.15)
    assert isinstance(reranker._get_runtime(), expected_runtime)


@pytest.mark.parametrize(
    ("min_cosine", "expected_runtime"), [(0.99999, CTranslate2Runtime), (1.1, SentenceTransformersRuntime)]
)
def test_conversion_outside_tolerance_is_rejected(
    embedder_directory, tmp_path, monkeypatch, min_cosine, expected_runtime
):
    monkeypatch.setattr(conversion, "MIN_COSINE_SIMILARITY", min_cosine)
    embedder = Embedder(embedder_directory, tmp_path)

    assert (
        compute_min_cosine(embedder.embed_passages(TEXTS), embed_reference(embedder_directory, TEXTS))
        > 0.99999
    )
    assert isinstance(embedder._get_runtime(), expected_runtime)


def test_conversion_with_wrong_classifier_is_rejected(reranker_directory, tmp_path, monkeypatch):
    get_weights = SentenceTransformersRuntime.get_classifier_weights
    monkeypatch.setattr(
        SentenceTransformersRuntime,
        "get_classifier_weights",
        lambda self: get_weights(self) | {"output.bias": np.float32([2])},
    )
    reranker = Reranker(reranker_directory, tmp_path)

    assert reranker.score(PAIRS[:2]) == pytest.approx(
        score_reference(reranker_directory, PAIRS[:2]), abs=1e-3
    )
