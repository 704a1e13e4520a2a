"""A fake model that answers from a lookup table, and small datasets for it."""

import asyncio
import json

from localthought.engine import Choice, Reply, Usage
from localthought.errors import ModelError
from localthought.progress import Reporter

CAPITALS = {"France": "Paris", "Peru": "Lima", "Kenya": "Nairobi", "Nepal": "Kathmandu", "Fiji": "Suva"}


class LookupModel:
    """Answers from `capitals`, raises for the countries in `failing`, and records its calls."""

    context_size = 100_000

    def __init__(self):
        self.capitals = dict(CAPITALS)
        self.failing = set()
        self.calls = []
        self.loaded = []
        self.max_loaded = self.loaded_count = self.max_concurrency = self._active_count = 0

    @property
    def prompts(self):
        return [text for text, _ in self.calls]

    def count_tokens(self, prompt):
        return sum(len(message.content.split()) for message in prompt.messages)

    async def generate(self, prompt, sampling, on_text=None):
        text = "\n".join([*(message.content for message in prompt.messages), prompt.reply_start])
        self.calls.append((text, sampling))
        self._active_count += 1
        self.max_concurrency = max(self.max_concurrency, self._active_count)
        await asyncio.sleep(0)
        self._active_count -= 1
        country = next((name for name in CAPITALS if f"capital of {name}?" in text), None)
        if country in self.failing:
            raise ModelError(f"Lookup failed for {country}.")
        reply = self.capitals.get(country, "Atlantis")
        if on_text:
            on_text(reply)
        return Reply(reply, "stop", Usage(prompt_tokens=100, cached_tokens=40, generated_tokens=5, seconds=2))

    async def choose(self, prompt, labels):
        return Choice(dict.fromkeys(labels, 1 / len(labels)), Usage())


class RecordingReporter(Reporter):
    def __init__(self):
        self.text = ""

    def report_message(self, text):
        self.text += f"{text}\n"


def write_jsonl(file, records):
    file.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return file


def read_jsonl(file):
    return [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]


def make_capital_questions():
    return [
        {"question": f"What is the capital of {country}?", "answers": [city]}
        for country, city in CAPITALS.items()
    ]
