"""Stub encoders, CLI runners, text generators, and a library subclass that exposes its stored state."""

import functools
import json
import random
import re
import zlib

import numpy as np
from click.testing import CliRunner
from tokenizers import Tokenizer, models, pre_tokenizers

from localthought.cli import main
from localthought.library import Library, Query
from localthought.library.encoder_cache import EncoderFactory
from localthought.library.store import vector_index
from localthought.library.store.database import Database
from localthought.progress import Reporter


def run_cli(*arguments, exit_code=0, **options):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == exit_code, result.output
    return result


def run_cli_json(*arguments):
    return json.loads(run_cli(*arguments, "--json").stdout)


def split_words(text):
    return re.findall(r"\w+", text.lower())


@functools.cache
def _get_word_vector(word, name, dimension):
    return np.random.default_rng(zlib.crc32(f"{name} {word}".encode())).standard_normal(dimension, np.float32)


class BagOfWordsEmbedder:
    """A text's vector is the sum of random vectors of its words."""

    max_tokens = 40

    def __init__(self, name="words", dimension=48):
        self.fingerprint, self.dimension = name, dimension
        self.tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
        self.tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        self.passage_inputs, self.query_calls = [], []

    def load(self):
        pass

    def embed_text(self, text):
        total = sum(
            _get_word_vector(word, self.fingerprint, self.dimension) for word in split_words(text) or [""]
        )
        return total / np.linalg.norm(total)

    def embed_passages(self, texts):
        self.passage_inputs += texts
        return np.stack([self.embed_text(text) for text in texts])

    def embed_queries(self, texts):
        self.query_calls.append(list(texts))
        return np.stack([self.embed_text(text) for text in texts])


class WordOverlapReranker:
    def __init__(self):
        self.calls = []

    def load(self):
        pass

    def score(self, pairs):
        self.calls.append(list(pairs))
        return np.array([4.0 * len({*split_words(query)} & {*split_words(text)}) for query, text in pairs])


class RecordingReporter(Reporter):
    def __init__(self):
        self.notes = []

    def report_message(self, text):
        self.notes.append(text)

    def __contains__(self, substring):
        return any(substring in note for note in self.notes)


class StubEncoderLibrary(Library):
    def __init__(self, directory, embedder=None, other_embedders=()):
        self.directory, self.reporter = directory, RecordingReporter()
        self.embedder, self.reranker = embedder or BagOfWordsEmbedder(), WordOverlapReranker()
        embedders = {model.fingerprint: model for model in (*other_embedders, self.embedder)}
        encoders = EncoderFactory(self.embedder.fingerprint, embedders.__getitem__, lambda: self.reranker)
        super().__init__(directory, encoders, self.reporter)

    def search_hits(self, text, top_k=5, within=()):
        return self.search([Query(text)], top_k, within)[0]

    def search_filenames(self, text="anything", top_k=1000, within=()):
        return {hit.path.name for hit in self.search_hits(text, top_k, within)}

    def list_segments(self):
        with Database(self.directory).read() as db:
            return vector_index.list_segments(db)

    def read_stored_bytes(self):
        return b"".join(file.read_bytes() for file in self.directory.iterdir())

    def dump_state(self):
        """Check the tables and segments for consistency. Return the contents, without passage ids."""
        with Database(self.directory).read() as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert not db.execute("PRAGMA foreign_key_check").fetchall()
            passage_ids = {row[0] for row in db.execute("SELECT id FROM passages")}
            assert passage_ids == {row[0] for row in db.execute("SELECT passage FROM places")}
            assert not db.execute("SELECT * FROM unplaced").fetchall()
            ranges = "SELECT content, document, min(position), max(position) FROM places GROUP BY 1, 2"
            stored_ranges = "SELECT content, document, first_position, last_position FROM documents"
            assert set(db.execute(ranges)) == set(db.execute(stored_ranges))
            self._check_segments(db, passage_ids)
            db.execute("CREATE VIRTUAL TABLE temp.terms USING fts5vocab(main, words, row)")
            sql = """
                SELECT path, digest, failure, skipped, position, document, section, page, body, vector
                FROM files LEFT JOIN contents ON files.content = id LEFT JOIN places ON places.content = id
                LEFT JOIN texts USING (passage) LEFT JOIN vectors USING (passage) ORDER BY path, position
            """
            return db.execute(sql).fetchall(), db.execute("SELECT * FROM terms").fetchall()

    def _check_segments(self, db, passage_ids):
        segments, previous_id = vector_index.list_segments(db), 0
        assert set(self.directory.glob("*.hnsw")) == {
            segment.get_path(self.directory) for segment in segments
        }
        for segment in segments:
            ids, vectors = vector_index.read_vectors(
                db,
                [
                    passage_id
                    for passage_id in passage_ids
                    if previous_id < passage_id <= segment.last_passage_id
                ],
            )
            graph = segment.load_graph(self.directory, vector_index.get_dimension(db))
            assert len(ids) == segment.node_count - segment.erased_count
            assert np.array_equal(graph.get_items(ids), vectors)
            previous_id = segment.last_passage_id


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8")
    return directory


def generate_words(rng, count):
    """Return random words that stemming does not change, long enough not to collide."""
    return ["".join(rng.choices("bcfghjkmpqrvwxz", k=14)) for _ in range(count)]


def generate_text(seed, paragraph_count=1):
    """Each paragraph becomes one passage with BagOfWordsEmbedder."""
    rng = random.Random(seed)
    return "\n\n".join(" ".join(generate_words(rng, 24)) for _ in range(paragraph_count))


def get_counts(report):
    return report.added, report.updated, report.removed, report.unchanged, report.embedded


def apply_random_change(directory, rng):
    """Add, append to, replace, rename, copy or delete one file."""
    existing_paths = sorted(directory.rglob("*.txt"))
    new_path = directory / rng.choice(["", "a", "b"]) / f"{rng.randrange(10**6)}.txt"
    new_path.parent.mkdir(parents=True, exist_ok=True)
    text = generate_text(rng.random(), rng.randint(1, 12))
    action = rng.choice(["add", "append", "replace", "rename", "copy", "delete", "delete"])
    if len(existing_paths) < 4 or action == "add":
        new_path.write_text(text)
        return
    old_path = rng.choice(existing_paths)
    if action in ("append", "replace"):
        old_path.write_text(f"{old_path.read_text()}\n\n{text}" if action == "append" else text)
    elif action == "rename":
        old_path.rename(new_path)
    elif action == "copy":
        new_path.write_bytes(old_path.read_bytes())
    else:
        old_path.unlink()
