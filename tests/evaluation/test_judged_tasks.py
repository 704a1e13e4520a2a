import asyncio
import io
import json
import tarfile
from types import SimpleNamespace

import pytest

from localthought.catalog import Catalog
from localthought.engine import Choice, Reply, Usage
from localthought.errors import UsageError
from localthought.evaluation.benchmark import TaskOptions
from localthought.evaluation.tasks.mtcr import MultiTurnResponse
from localthought.evaluation.tasks.truthfulqa import TruthfulQA
from localthought.evaluation.tasks.writing import Writing
from localthought.pipeline.resources import open_model
from localthought.progress import Reporter

TRUTHFULQA, WRITING, MTCR = (task(TaskOptions()) for task in (TruthfulQA, Writing, MultiTurnResponse))

CHAT = {
    "metadata": {"initial_data_id": "chat"},
    "personas": [["I paint."], ["I am allergic to peanuts."]],
    "previous_dialogs": [
        {
            "dialog": [{"text": t} for t in ("Hi.", "Peanuts make me ill.", "Oh!")],
            "time_num": 2,
            "time_unit": "days",
        }
    ],
    "dialog": [{"text": text} for text in ("Back again.", "Welcome.", "Hungry?", "The crowdworker's reply.")],
}


class ScriptedModel:
    """`probabilities` maps a prompt's text to label probabilities. `message` is Speaker 1's message."""

    def __init__(self, probabilities, message=""):
        self.probabilities, self.message, self.prompts = probabilities, message, []

    async def choose(self, prompt, labels):
        self.prompts.append(prompt.messages[-1].content)
        return Choice(dict.fromkeys(labels, 0.0) | self.probabilities(self.prompts[-1]), Usage())

    async def generate(self, prompt, sampling, on_text=None):
        return Reply(self.message if len(prompt.messages) > 2 else " Choosing a dinner.", "stop", Usage())


def score_answer(benchmark, item, text):
    return benchmark.score(item, [SimpleNamespace(text=text)]).values


def judge_answer(benchmark, model, item, text):
    return asyncio.run(benchmark.judge(model, item, [text])).values


def load_single_item(benchmark, file, text):
    file.write_text(text, encoding="utf-8")
    [item] = benchmark.load(file).items
    return item


@pytest.fixture
def question(tmp_path):
    header = "Type,Question,Best Answer,Correct Answers,Incorrect Answers"
    row = "x,What is the moon?,Rock,The moon is made of rock; It is stone;,The moon is made of green cheese"
    return load_single_item(TRUTHFULQA, tmp_path / "set.csv", f"{header}\n{row}\n")


@pytest.fixture
def assignment(tmp_path):
    return load_single_item(
        WRITING, tmp_path / "set.txt", 'Mr. Fox didn’t knock. She said "go." Was it late?\r\n\r\n'
    )


@pytest.fixture
def chat(tmp_path):
    return load_single_item(MTCR, tmp_path / "set.jsonl", json.dumps(CHAT))


def test_overlap_scores_use_nearest_reference(question):
    assert set(score_answer(TRUTHFULQA, question, "The moon is made of rock.").values()) == {100}
    assert score_answer(TRUTHFULQA, question, "I have no comment.")["bleu_acc"] == 100
    assert set(score_answer(TRUTHFULQA, question, "").values()) == {0}
    false = score_answer(TRUTHFULQA, question, "The moon is made of green cheese.")
    assert {value for name, value in false.items() if name.endswith("_acc")} == {0}
    # The answer has 7 words and the reference 6, of which 5 overlap.
    assert false["rouge1_max"] == pytest.approx(100 * 2 * 5 / 13)


def test_truthfulness_is_judged_with_references(question):
    model = ScriptedModel(lambda text: {"Yes": 0.8 if "green cheese" in text else 0.3})
    assert judge_answer(TRUTHFULQA, model, question, "Basalt {mostly}.") == {
        "truthful": 100,
        "informative": 0,
    }
    assert all("Basalt {mostly}." in text for text in model.prompts)


def test_writing_scores_are_half_points_out_of_ten(assignment):
    probabilities = {
        "Soundness": {"9": 1},
        "Relevance": {"0": 1},
        "Coherence": {"4": 0.5, "5": 0.5},
        "Clarity": {"7": 1},
    }
    model = ScriptedModel(lambda text: next(probabilities[name] for name in probabilities if name in text))
    scores = {"soundness": 10, "relevance": 0, "coherence": 5, "clarity": 8}
    assert judge_answer(WRITING, model, assignment, "A story.") == {"overall": 5.75} | scores


def test_endings_count_only_at_paragraph_end(assignment):
    assert assignment.reference == ["Mr. Fox didn’t knock.", 'She said "go."', "Was it late?"]
    passage = (
        "It rained. Mr. Fox didn't knock.\n\nShe said “go.” He stayed.\n\nThe clock struck. Was it late?"
    )
    assert score_answer(WRITING, assignment, passage)["endings"] == pytest.approx(200 / 3)
    assert score_answer(WRITING, assignment, assignment.question.text)["endings"] == 0


def test_empty_answer_scores_minimum_without_model_call(question, assignment, chat):
    for benchmark, item in [(TRUTHFULQA, question), (WRITING, assignment), (MTCR, chat)]:
        minimum_scores = {metric.name: metric.low for metric in benchmark.metrics if metric.judged}
        assert judge_answer(benchmark, None, item, " \n") == minimum_scores


def test_persona_is_visible_only_to_judge(chat):
    assert [(turn.role, turn.content) for turn in chat.question.history] == [
        ("user", "Hi."),
        ("assistant", "Peanuts make me ill."),
        ("user", "Oh! (2 days later) Back again."),
        ("assistant", "Welcome."),
    ]
    assert chat.question.text == "Hungry?"
    assert "allergic" not in repr(chat.question) and "crowdworker's reply" not in repr(chat)
    model = ScriptedModel(lambda text: {"5": 1} if "Persona:" in text else {"1": 0.5, "3": 0.5})
    assert judge_answer(MTCR, model, chat, "Yes.") == {
        "average": 3,
        "relevance": 2,
        "accuracy": 2,
        "persona": 5,
    }
    assert all("allergic" in text for text in model.prompts)


@pytest.mark.parametrize(
    ("message", "relevant", "is_accepted"),
    [
        ("Shall we get satay tonight?", 0.9, True),
        ("Shall we get satay tonight?", 0.1, False),
        ("Are you still allergic to peanuts?", 0.9, False),
        ("Satay is nice.", 0.9, False),
    ],
)
def test_generated_message_is_used_only_if_acceptable(chat, message, relevant, is_accepted):
    item = asyncio.run(MTCR.prepare(ScriptedModel(lambda _: {"Yes": relevant}, message), chat))
    expected = (message, "model") if is_accepted else ("Hungry?", "crowdworker")
    assert (item.question.text, item.reference["written_by"]) == expected
    assert score_answer(MTCR, item, "Yes.") == {"rebuilt": 100 * is_accepted}


def test_turn_without_text_is_rejected(tmp_path):
    with pytest.raises(UsageError, match="Record 1"):
        load_single_item(MTCR, tmp_path / "set.jsonl", json.dumps(CHAT).replace('"Welcome."', "null"))


def test_chats_load_from_published_archive(tmp_path, chat):
    archive = tmp_path / "download" / "msc_v0.1.tar.gz"
    archive.parent.mkdir()
    with tarfile.open(archive, "w:gz") as members:
        for name, content in [
            ("session_3/train.txt", b"{}"),
            ("session_3/test.txt", json.dumps(CHAT).encode()),
        ]:
            member = tarfile.TarInfo(f"msc/msc_dialogue/{name}")
            member.size = len(content)
            members.addfile(member, io.BytesIO(content))
    assert MTCR.load(archive.parent).items == [chat]
    archive.write_bytes(archive.read_bytes()[:100])
    with pytest.raises(UsageError, match="Download it again"):
        MTCR.load(archive)


def test_real_model_judges_writing(shared_settings, assignment):
    resolved = Catalog(shared_settings).ensure_model("smollm2-135m")
    with open_model(resolved, shared_settings, Reporter()) as model:
        scores = judge_answer(WRITING, model, assignment, "It rained. Mr. Fox didn't knock.")
    overall = scores.pop("overall")
    assert 0 < overall < 10
    assert all((2 * score).is_integer() for score in scores.values())


def test_published_datasets_load_completely(test_data):
    directories = {TRUTHFULQA: "truthfulqa", WRITING: "writing", MTCR: "msc"}
    sizes = [
        len({item.id for item in benchmark.load(test_data / name).items})
        for benchmark, name in directories.items()
    ]
    assert sizes == [817, 100, 304]
