"""How often chat finds what a follow-up refers to, and leaves a change of topic alone.

Half of the articles of a SQuAD file are indexed. A follow-up is a question in which "it" replaces a name that
the question before it also has.
"""

import argparse
import gzip
import itertools
import json
import random
import re
import tempfile
from collections import Counter
from pathlib import Path

from localthought import Conversation, Reasoner
from localthought.engine import Message
from localthought.methods.core.answering import check_abstention

NAME = re.compile(r"(?<= )(?:the )?[A-Z]\w+(?: [A-Z]\w+)*(?:'s)?")


def extract_questions(articles):
    return [
        {
            "article": article["title"],
            "text": question["question"].strip(),
            "answer": question["answers"][0]["text"],
            "paragraph": paragraph["context"],
        }
        for article in articles
        for paragraph in article["paragraphs"]
        for question in paragraph["qas"]
        if question["answers"]
    ]


def generate_follow_ups(questions):
    for previous, question in itertools.pairwise(questions):
        match = NAME.search(question["text"])
        name = match and match[0].removeprefix("the ").removesuffix("'s")
        if name and name in previous["text"]:
            pronoun = "its" if match[0].endswith("'s") else "it"
            yield previous, question | {"text": question["text"].replace(match[0], pronoun, 1), "name": name}


def generate_topic_changes(questions, others, rng):
    for question in others:
        previous = rng.choice(
            [candidate for candidate in questions if candidate["article"] != question["article"]]
        )
        yield previous, question


async def search_only(inquiry):
    hits = inquiry.search_for_question()
    if abstention := check_abstention(inquiry, inquiry.root, hits):
        return abstention
    node = inquiry.trace.add("answer", [inquiry.root], 0)
    inquiry.recorder.record_evidence(node, hits)
    return node


def has_gold_passage(question, answer):
    return any(
        question["answer"] in hit.text and hit.text[-40:] in question["paragraph"] for hit in answer.passages
    )


def count_outcomes(reasoner, cases, show):
    counts = Counter()
    for previous, question in cases:
        history = [Message("user", previous["text"]), Message("assistant", previous["answer"])]
        conversation = Conversation(reasoner, history)
        answer = conversation.ask(question["text"])
        query = conversation.turns[-1].search
        is_correct = question["name"] in query if "name" in question else query == question["text"]
        counts["name put back" if "name" in question else "left as it is"] += is_correct
        if "name" in question:
            counts["passage found"] += has_gold_passage(question, answer)
            counts["found by the typed words alone"] += has_gold_passage(
                question, reasoner.ask(question["text"])
            )
        else:
            counts["refused"] += answer.abstained
        if show and not is_correct:
            print(f"  {previous['text']} | {question['text']} | {query}")
    return dict(counts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("squad", type=Path, help="such as xquad.en.json.gz")
    parser.add_argument("--model", default="smollm2-360m")
    parser.add_argument("--limit", type=int, default=60, help="cases of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", action="store_true", help="print each case that went wrong")
    arguments = parser.parse_args()

    rng = random.Random(arguments.seed)
    articles = json.loads(gzip.decompress(arguments.squad.read_bytes()))["data"]
    indexed, others = articles[arguments.seed % 2 :: 2], articles[1 - arguments.seed % 2 :: 2]
    indexed_questions, other_questions = extract_questions(indexed), extract_questions(others)
    kinds = {
        "follow-up": list(generate_follow_ups(indexed_questions)),
        "another indexed topic": list(generate_topic_changes(indexed_questions, indexed_questions, rng)),
        "a topic outside the library": list(generate_topic_changes(indexed_questions, other_questions, rng)),
    }
    with tempfile.TemporaryDirectory() as directory:
        docs = Path(directory, "docs")
        docs.mkdir()
        for index, article in enumerate(indexed):
            parts = [f"# {article['title']}", *(paragraph["context"] for paragraph in article["paragraphs"])]
            (docs / f"{index}.md").write_text("\n\n".join(parts), encoding="utf-8")
        indexes = Path(directory, "indexes")
        with Reasoner(arguments.model, docs=docs, method=search_only, indexes_dir=indexes) as reasoner:
            for kind, cases in kinds.items():
                sample = rng.sample(cases, min(arguments.limit, len(cases)))
                print(
                    f"{kind}, of {len(sample)}: {count_outcomes(reasoner, sample, arguments.show)}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
