import gzip
import json
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet
import pytest

from localthought.errors import UsageError
from localthought.evaluation import metrics
from localthought.evaluation.benchmark import Item, Paragraph, TaskOptions
from localthought.evaluation.tasks import find_task
from localthought.library.types import Hit
from localthought.methods.core.question import Question
from localthought.trace import Node
from tests.evaluation.fakes import write_jsonl


def load_dataset(task, data):
    return find_task(task)(TaskOptions()).load(data)


def score_answer(task, text, reference, titles=(), final_evidence=(), abstained=False):
    passages = [Hit(number, Path("corpus"), None, title, "", "", 0) for number, title in enumerate(titles)]
    trace = [
        Node(0, [], 1, "thought", evidence=list(range(len(titles)))),
        Node(1, [0], 2, "answer", evidence=final_evidence),
    ]
    answer = SimpleNamespace(text=text, abstained=abstained, passages=passages, trace=trace)
    return find_task(task)(TaskOptions()).score(Item("1", Question("?"), reference), [answer]).values


@pytest.mark.parametrize(
    ("text", "gold", "f1", "exact"),
    [
        ("The Chief of Protocol.", "chief of protocol", 100, 100),
        ("Chief of Staff", "Chief of Protocol", 66.67, 0),
        ("Yes, they were", "yes", 0, 0),
        ("no", "no man's land", 0, 0),
        ("Yes.", "yes", 100, 100),
        ("3,677 seated", "3677", 66.67, 0),
        ("", "Animorphs", 0, 0),
    ],
)
def test_hotpotqa_matches_official_scoring(text, gold, f1, exact):
    values = score_answer("hotpotqa", text, {"answers": [gold], "gold_titles": ["A"]})
    assert (values["f1"], values["exact_match"]) == pytest.approx((f1, exact), abs=0.01)


def test_both_gold_counts_only_final_evidence():
    reference, titles = {"answers": ["x"], "gold_titles": ["A\xa0b", "C"]}, ["A b", "C", "D", "E"]
    dropped = score_answer("hotpotqa", "x", reference, titles, final_evidence=[0, 2, 3])
    kept = score_answer("hotpotqa", "x", reference, titles, final_evidence=[0, 1, 2])
    assert (dropped["both_gold"], dropped["other_passages"]) == (0, 2)
    assert (kept["both_gold"], kept["other_passages"], kept["passages_read"], kept["rounds"]) == (
        100,
        1,
        4,
        2,
    )


@pytest.mark.parametrize(
    ("text", "alias", "expected"),
    [
        ("He is a Politician.", "politician", True),
        ("police officer", "pol", False),
        ("the U.S.", "US", True),
        ("£1,200 a month", "1200", True),
        ("3.5 years", "35", False),
        ("-5 degrees", "5 degrees", False),
        ("singer-songwriter", "songwriter", True),
        ("O’Brien", "O'Brien", True),
        ("首都是北京。", "北京", True),
        ("เมืองหลวงคือกรุงเทพมหานคร", "กรุงเทพ", True),
        ("수도는 서울", "서울", True),
        ("서울대학교", "서울", False),
        ("anything", "?", False),
    ],
)
def test_alias_matches_whole_tokens(text, alias, expected):
    assert metrics.contains_alias(text, [alias]) is expected


def test_abstention_is_correct_only_without_gold_answer():
    refusal = "Your documents do not say."
    assert score_answer("qa", refusal, {"answers": ["documents"]}, abstained=True)["f1"] == 0
    assert score_answer("qa", refusal, {"answers": []}, abstained=True)["f1"] == 100
    assert score_answer("qa", "Paris", {"answers": []})["f1"] == 0


def test_hotpotqa_formats_load_identically(tmp_path):
    shared = {"question": "Which river?", "answer": "The Tay"}
    context = [["Perth", ["Perth is a city.", " It is on the Tay."]], ["Tay", ["The Tay is a river."]]]
    facts = [["Perth", 0], ["Perth", 1], ["Tay", 0]]
    published = tmp_path / "hotpot_dev_distractor_v1.json"
    published.write_text(json.dumps([shared | {"_id": "q", "context": context, "supporting_facts": facts}]))
    columns = {
        "context": {"title": ["Perth", "Tay"], "sentences": [sentences for _, sentences in context]},
        "supporting_facts": {"title": ["Perth", "Perth", "Tay"], "sent_id": [0, 1, 0]},
    }
    table = pyarrow.Table.from_pylist([shared | columns | {"id": "q"}])
    pyarrow.parquet.write_table(table, tmp_path / "validation.parquet")
    (pooled := tmp_path / "pooled").mkdir()
    write_jsonl(pooled / "questions.jsonl", [shared | {"id": "q", "gold_titles": ["Tay", "Perth"]}])
    write_jsonl(pooled / "corpus.jsonl", [{"title": title, "text": "".join(text)} for title, text in context])

    dataset = load_dataset("hotpotqa", published)
    assert dataset.corpus[0] == Paragraph("Perth", "Perth is a city. It is on the Tay.")
    assert dataset.items[0].reference == {"answers": ["The Tay"], "gold_titles": ["Perth", "Tay"]}
    for data in tmp_path, tmp_path / "validation.parquet", pooled, pooled / "questions.jsonl":
        assert load_dataset("hotpotqa", data) == dataset


def test_popqa_loads_published_format(tmp_path):
    text = 'id\tquestion\tpossible_answers\n7\tWho wrote Emma, a novel?\t"[""Austen"", ""Austen, Jane""]"\n'
    (tmp_path / "popQA.tsv").write_text(text)
    dataset = load_dataset("popqa", tmp_path)
    assert (dataset.items[0].reference, dataset.corpus) == ({"answers": ["Austen", "Austen, Jane"]}, [])


def test_entityq_shuffles_test_relations_from_archive_or_directory(tmp_path):
    with zipfile.ZipFile(tmp_path / "dataset.zip", "w") as archive:
        for name in "test/P17.test", "test/P19.test", "test/P20.test", "dev/P17.dev":
            rows = [{"question": f"{name} {number}?", "answers": ["x"]} for number in range(30)]
            archive.writestr(f"dataset/{name}.json", json.dumps(rows))
        archive.extractall(tmp_path / "unpacked")
    items = load_dataset("entityq", tmp_path).items
    assert len(items) == 90
    assert {item.id.partition("-")[0] for item in items[:12]} == {"P17", "P19", "P20"}
    assert load_dataset("entityq", tmp_path / "unpacked").items == items


USER_CSV = 'question,answer\nWho runs the café?,Zoë Hale|Ms Hale\nWhat is the rent?,"£1,200"\n'
USER_RECORDS = [
    {"Question": "Who runs the café?", "Answers": ["Zoë Hale", "Ms Hale"]},
    {"question": "What is the rent?", "answer": "£1,200"},
]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.csv", USER_CSV.encode()),
        ("excel.csv", USER_CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("windows.csv", USER_CSV.encode("cp1252")),
        ("unicode.txt", USER_CSV.replace("n,a", "n\ta").replace("?,", "?\t").encode("utf-16")),
        ("hint.csv", ("sep=;\n" + USER_CSV.replace("n,a", "n;a").replace("?,", "?;")).encode()),
        (
            "titled.csv",
            ("Lease test,\n,\n" + USER_CSV.replace("question,", " Question , Expected_") + ",\n").encode(),
        ),
        ("pandas.csv", USER_CSV.replace("Zoë Hale|Ms Hale", "\"['Zoë Hale', 'Ms Hale']\"").encode()),
        ("lines.jsonl", "\r\n\r\n".join(map(json.dumps, USER_RECORDS)).encode("utf-8-sig")),
        ("array.json", json.dumps(USER_RECORDS, indent=2).encode()),
        ("packed.csv.gz", gzip.compress(USER_CSV.encode(), mtime=0)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_user_questions_load_identically_from_every_format(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert [
        (item.question.text, item.reference["answers"]) for item in load_dataset("qa", tmp_path / name).items
    ] == [
        ("Who runs the café?", ["Zoë Hale", "Ms Hale"]),
        ("What is the rent?", ["£1,200"]),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header row|no records"),
        ("Who signs?,The agent\n", "no header row with a column named question"),
        ("question,notes\nWho signs?,x\n", "Record 1 .* no answer, only 'question', 'notes'"),
        ("question,answer\nWho signs?,\n", "'Who signs\\?' has no answer"),
        ("question,answer\nWho signs?,Me\n,You\n", "Record 2 .* question is empty"),
        ("question,answer\nWhat rent?,£1,200\nWho signs?,Me\n", "more cells than the header"),
        ("question,answer,answer\nWho signs?,Me,You\n", "two columns named 'answer'"),
        ('{"question": "Who?", "answer": "Me"}\n{"question": oops}\n', "invalid JSON on line 2"),
        ('["Who signs?"]', "Record 1"),
        pytest.param(f"question,answer\nWho signs?,{'x' * 200_000}\n", "as a table", id="a huge cell"),
    ],
)
def test_invalid_question_file_reports_cause(tmp_path, content, message):
    (tmp_path / "questions.csv").write_text(content, encoding="utf-8")
    with pytest.raises(UsageError, match=message):
        load_dataset("qa", tmp_path / "questions.csv")


@pytest.mark.parametrize(
    ("task", "path", "items", "passages"),
    [
        ("hotpotqa", "hotpotqa", 250, 4937),
        ("popqa", "popqa", 1000, 1475),
        ("entityq", "entityq", 1008, 0),
    ],
)
def test_public_datasets_load(test_data, task, path, items, passages):
    dataset = load_dataset(task, test_data / path)
    assert (len({item.id for item in dataset.items}), len(dataset.corpus)) == (items, passages)
