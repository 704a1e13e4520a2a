"""Model judgements, read from label probabilities, so that there is no generated text to parse."""

from collections.abc import Mapping

from localthought.engine import Message, Model, Prompt
from localthought.evaluation.tasks import load_prompts
from localthought.system.concurrency import together

_PROMPTS = load_prompts("judge")


async def get_yes_probability(model: Model, context: str, question: str) -> float:
    prompt = _build_prompt(context, _PROMPTS["yes_or_no"].format(question=question), "")
    return (await model.choose(prompt, ["Yes", "No"])).probabilities["Yes"]


async def grade_criteria(
    model: Model, context: str, criteria: Mapping[str, str], min_grade: int, max_grade: int
) -> dict[str, float]:
    """Return each criterion's expected grade, over the digits from `min_grade` to `max_grade`."""
    digits = [str(digit) for digit in range(min_grade, max_grade + 1)]

    async def grade_criterion(criterion: str) -> float:
        request = _PROMPTS["grade"].format(criterion=criterion, worst=min_grade, best=max_grade)
        choice = await model.choose(_build_prompt(context, request, _PROMPTS["grade_start"]), digits)
        return sum(int(digit) * probability for digit, probability in choice.probabilities.items())

    return dict(zip(criteria, await together(map(grade_criterion, criteria.values())), strict=True))


def _build_prompt(context: str, request: str, reply_start: str) -> Prompt:
    # `context` comes first, so that all requests about it share a cached prefix.
    messages = [Message("system", _PROMPTS["system"]), Message("user", f"{context}\n\n{request}")]
    return Prompt(messages, reply_start)
