"""A fake model and a fake library, which follow a script and record their calls."""

import asyncio
import re
from pathlib import Path

from localthought import Question
from localthought.engine import Choice, Reply, Usage
from localthought.library.types import CorpusSize, Hit, Selection
from localthought.methods.core.inquiry import Inquiry
from localthought.methods.core.recorder import RunRecorder
from localthought.methods.core.templates import DEFAULT_PROMPTS, PLACEHOLDER
from localthought.methods.registry import READ_ALL, find_method
from localthought.pipeline.planning import Plan, select_documents
from localthought.pipeline.resolve import resolve_question
from localthought.progress import Reporter
from localthought.settings import Settings

QUESTION = "Who signs?"


def create_passage(number, text=None):
    return Hit(number, Path(f"file{number}.txt"), None, "", "", text or f"Fact number {number}.", 0.0)


# Each kind of request, and the table and key of its template.
STEPS = {step: ("ratt", step) for step in ("think", "look_ahead", "check", "correct", "integrate")} | {
    "chain": ("cot", "think"),
    "chain_in_format": ("cot", "think_in_format"),
    "value": ("tot", "value"),
    "revise": ("rat", "revise"),
    "extract": ("compress", "extract"),
    "analyse": ("thot", "trigger"),
    "bears": ("thot", "bears"),
    "find": ("thot", "find"),
    "combine": ("thot", "combine"),
    "propose": ("tot", "step"),
}


def get_step_name(prompt):
    """Return the kind of the last request in `prompt`."""
    last = prompt.messages[-1].content
    for step, (method, name) in STEPS.items():
        if (
            max(PLACEHOLDER.split(DEFAULT_PROMPTS[method].get(name, "")), key=len) in last
            and name in DEFAULT_PROMPTS[method]
        ):
            return step
    return "answer"


def get_prompt_text(prompt):
    return "\n".join([*(message.content for message in prompt.messages), prompt.reply_start])


class ScriptedModel:
    """`script[step]` maps that step's call index to a reply or to the probability of Yes.

    A token is a word. While a script runs, `prompt` and `sampling` are those of the call.
    """

    def __init__(self, context_size=100_000, **script):
        self.context_size = context_size
        self.calls = []
        self.samplings = []
        self.max_concurrency = {}
        self._active_calls = 0
        self._script = {
            "think": lambda n: f" idea {n}.",
            "look_ahead": lambda n: 0.9,
            "check": lambda n: 0.99,
            "correct": lambda n: f" correction {n}.",
            "integrate": lambda n: f"Summary {n}.",
            "chain": lambda n: f" first {n}.\nStep 2: second {n}.",
            "chain_in_format": lambda n: f" first {n}.\nsecond {n}.",
            "propose": lambda n: f"Step {n}.",
            "value": lambda n: 0.9,
            "revise": lambda n: f"Revised {n}.",
            "extract": lambda n: "None",
            "analyse": lambda n: f"Analysis {n}.",
            "bears": lambda n: 0.9,
            "find": lambda n: f"Finding {n}.",
            "combine": lambda n: f"Merged {n}.",
            "answer": lambda n: "The agent.",
        } | script

    def count_tokens(self, prompt):
        return len(get_prompt_text(prompt).split())

    def get_requests(self, step):
        return [prompt.messages[-1].content for name, prompt in self.calls if name == step]

    async def generate(self, prompt, sampling, on_text=None):
        self.sampling = sampling
        self.samplings.append(sampling)
        tokens = re.findall(r"\s*\S+", await self._run_script(prompt))
        kept = tokens[: min(sampling.max_tokens, self.context_size - self.count_tokens(prompt))]
        is_stopped = any(on_text(token) for token in kept)
        return Reply("".join(kept), "stop" if is_stopped or kept == tokens else "length", Usage())

    async def choose(self, prompt, labels):
        probability = await self._run_script(prompt)
        return Choice({"Yes": probability, "No": 1 - probability}, Usage())

    async def _run_script(self, prompt):
        if self.count_tokens(prompt) >= self.context_size:
            raise AssertionError("a method sent a prompt that does not fit")
        self.prompt, step = prompt, get_step_name(prompt)
        result = self._script[step](len(self.get_requests(step)))
        self.calls.append((step, prompt))
        self._active_calls += 1
        self.max_concurrency[step] = max(self.max_concurrency.get(step, 0), self._active_calls)
        await asyncio.sleep(0)
        self._active_calls -= 1
        return result


class ScriptedLibrary:
    """`results` maps a search's index to its hits. A text's relevance is the sum of its numbers."""

    def __init__(self, results=lambda n: [create_passage(n)], files=()):
        self.files = files
        self.searches = []
        self._results = results

    def select_documents(self, text):
        return Selection()

    def search(self, queries, top_k, within=()):
        self.searches.append(queries)
        return [self._results(len(self.searches) - 1)[:top_k] for _ in queries]

    def get_corpus_size(self, within=()):
        return CorpusSize(sum(map(len, self.files)), len(self.files))

    def iter_passages(self, within=()):
        return iter(self.files)

    def score_pairs(self, pairs):
        return [
            sum(int(word.strip(".")) for word in text.split() if word.strip(".").isdigit())
            for _, text in pairs
        ]


def create_flat_library(results):
    """All chains of its passages get the same relevance."""
    library = ScriptedLibrary(results)
    library.score_pairs = lambda pairs: [0.0] * len(pairs)
    return library


def create_plan(library, question=QUESTION, turns=(), **settings):
    settings = Settings(Path(), Path(), **settings)
    method = READ_ALL if settings.all else find_method(settings.method)
    return Plan(
        Question(question) if isinstance(question, str) else question, settings, method, library, turns=turns
    )


def create_inquiry(model, plan, reporter=None):
    """Run the steps of the pipeline that precede the method."""
    recorder = RunRecorder(reporter=reporter or Reporter())
    question = asyncio.run(resolve_question(plan, model, recorder))
    return Inquiry(question, model, select_documents(question, plan, recorder), recorder)


def run_method(model, library, question=QUESTION, reporter=None, **settings):
    plan = create_plan(library, question, **settings)
    inquiry = create_inquiry(model, plan, reporter)
    return inquiry, asyncio.run(plan.method.run(inquiry))


def get_nodes(inquiry, kind):
    return [node for node in inquiry.trace.nodes if node.kind == kind]
