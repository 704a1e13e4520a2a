"""Tree of Thoughts (Yao et al. 2023), breadth first: propose, score, and keep the best b at each depth."""

from collections.abc import Sequence
from dataclasses import dataclass

from localthought.engine import Prompt
from localthought.library.types import Hit
from localthought.methods.core import steps
from localthought.methods.core.answering import check_abstention, generate_answer
from localthought.methods.core.inquiry import Inquiry
from localthought.system.concurrency import together
from localthought.text.terms import extract_term_set
from localthought.trace import Node


@dataclass(frozen=True)
class BeamState:
    node: Node
    steps: Sequence[str] = ()
    prompt: Prompt | None = None
    """The prompt that `node` was generated from."""


async def run_tot(inquiry: Inquiry) -> Node:
    passages = inquiry.search_for_question()
    if abstention := check_abstention(inquiry, inquiry.root, passages):
        return abstention
    depth = inquiry.task.depth or inquiry.settings.rounds
    beam = [BeamState(inquiry.root)]
    for _ in range(depth):
        proposals = await together(propose_steps(inquiry, state, passages, depth) for state in beam)
        states = deduplicate_states(inquiry, [state for siblings in proposals for state in siblings])
        solved_flags = await together(score_state(inquiry, state) for state in states)
        if not (best_states := select_beam(inquiry, states)):
            break
        beam = best_states
        if any(solved_flags):
            break
    return await generate_answer(inquiry, beam[0].node, passages, "\n".join(beam[0].steps))


async def propose_steps(
    inquiry: Inquiry, state: BeamState, passages: Sequence[Hit], depth: int
) -> list[BeamState]:
    """Sample m next steps concurrently."""
    task, templates = inquiry.task, inquiry.templates["tot"]
    max_tokens = steps.get_step_token_budget(inquiry, depth)
    make_prompt = steps.create_prompt_factory(inquiry, templates["propose"], state.steps, templates["step"])

    def make_value_prompt(candidates: Sequence[Hit]) -> Prompt:
        return make_prompt(candidates).followed_by(task.step_start, templates["value"])

    passages = inquiry.read(state.node, passages, make_value_prompt, max_tokens + 1)
    prompt = make_prompt(passages)
    nodes = [
        inquiry.trace.add("thought", [state.node], state.node.round + 1, text=task.step_start)
        for _ in range(inquiry.settings.branches)
    ]
    for node in nodes:
        inquiry.recorder.record_evidence(node, passages)
    await together(
        inquiry.write(node, prompt, max_tokens, temperature=steps.SAMPLING_TEMPERATURE, stop=task.step_stop)
        for node in nodes
    )
    return [BeamState(node, (*state.steps, node.text), prompt) for node in nodes]


def deduplicate_states(inquiry: Inquiry, states: Sequence[BeamState]) -> list[BeamState]:
    """Drop steps that repeat a sibling or, without `task.step`, add no term to their path."""
    by_steps: dict[Sequence[str], BeamState] = {}
    for state in states:
        *earlier_steps, step = state.steps
        adds_no_term = extract_term_set(step) <= extract_term_set("\n".join(earlier_steps))
        if earlier_steps and not inquiry.task.step and adds_no_term:
            inquiry.trace.add_note(state.node, "It adds nothing to the steps before it.", "merged")
        elif (original := by_steps.setdefault(state.steps, state)) is not state:
            inquiry.trace.add_note(state.node, f"It says the same as node {original.node.id}.", "merged")
    return list(by_steps.values())


async def score_state(inquiry: Inquiry, state: BeamState) -> bool:
    """Score `state` by `task.check`, or else by the model. Return whether it solves the task."""
    state.node.score = task_score = inquiry.task.score_steps(state.steps)
    if task_score is None and state.prompt:
        prompt = state.prompt.followed_by(state.node.text, inquiry.templates["tot"]["value"])
        state.node.score = await inquiry.chance_of_yes(prompt)
    inquiry.trace.notify_changed(state.node)
    return task_score == 1


def select_beam(inquiry: Inquiry, states: Sequence[BeamState]) -> list[BeamState]:
    ranked = sorted(states, key=lambda state: -(state.node.score or 0))
    beam = [state for state in ranked[: inquiry.settings.beam] if state.node.score]
    for state in ranked[len(beam) :]:
        reason = f"It is not among the best {len(beam)}." if state.node.score else "It is against the rules."
        inquiry.trace.add_note(state.node, reason, "pruned")
    return beam
