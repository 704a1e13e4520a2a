"""RATT on a task with checked steps: one step per round, with backtracking."""

from collections.abc import Sequence
from dataclasses import replace

from localthought.methods.core.inquiry import Inquiry
from localthought.methods.core.question import Task
from localthought.methods.ratt.state import RoundState
from localthought.trace import Trace


def score_next_step(task: Task, state: RoundState, step: str) -> float | None:
    return task.score_steps([*state.paths[0], step])


def extend_path(inquiry: Inquiry, state: RoundState, proposals: Sequence[str]) -> RoundState:
    """Append the merged step, unless `task.check` prefers a proposal. The other valid ones are kept."""
    steps, *alternatives = state.paths
    paths = [(*steps, step) for step in dict.fromkeys([state.node.text, *proposals])]
    scores = {path: 0.5 if (score := inquiry.task.score_steps(path)) is None else score for path in paths}
    valid_paths = sorted(filter(scores.get, paths), key=lambda path: -scores[path])
    if valid_paths[0] != paths[0]:
        note = f"The checker prefers this proposal to the merged step: {state.node.text}"
        state.node.text = valid_paths[0][-1]
        inquiry.trace.add_note(state.node, note)
    return replace(state, paths=[*valid_paths, *alternatives], notes="\n".join(valid_paths[0]))


def backtrack_path(trace: Trace, state: RoundState) -> RoundState:
    """When every thought is invalid, continue from the next alternative, or retry if there is none."""
    paths = state.paths[1:] or state.paths
    notes = "\n".join(paths[0])
    trace.append_text(state.node, notes)
    trace.add_note(state.node, "No thought obeys the rules, so the next round starts from here.")
    return replace(state, paths=paths, notes=notes)


def is_complete(task: Task, state: RoundState) -> bool:
    steps = state.paths[0]
    return len(steps) == task.depth or task.score_steps(steps) == 1
