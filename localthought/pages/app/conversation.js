// The turns of the conversation. They are stored only in this page's memory.
class Conversation {
  #container;
  #turns = [];
  #abortController = null;

  constructor(container) {
    this.#container = container;
  }

  get isEmpty() {
    return this.#turns.length === 0;
  }

  get isBusy() {
    return this.#abortController !== null;
  }

  // Runs `requests` concurrently. Returns true if none produced an answer, so the question should be restored.
  async submitQuestion(question, requests, model) {
    const runs = requests.map(
      (request, runIndex) => new MethodRun({ ...request, question, history: this.#buildHistory(runIndex) }, model),
    );
    const turn = { question, runs };
    this.#turns.push(turn);
    const runViews = createElement("div", "runs", runs.map(({ view }) => view.element));
    runViews.classList.toggle("compared", runs.length > 1);
    const section = createElement("section", "turn", createProse("h1", "", question), runViews);
    this.#container.appendChild(section).scrollIntoView();
    announceStatus("Working on it.");
    const { signal } = (this.#abortController = new AbortController());
    const announcements = await Promise.all(runs.map((run) => run.execute(signal)));
    this.#abortController = null;
    if (!this.#turns.includes(turn)) return false;
    announceStatus(announcements.join(" "));
    return !runs.some(({ answer }) => answer);
  }

  abortRuns() {
    this.#abortController?.abort();
  }

  clearTurns() {
    this.abortRuns();
    this.#turns = [];
    this.#container.replaceChildren();
    announceStatus("New conversation.");
  }

  // Uses each turn's answer at `runIndex`, falling back to another run's. Unanswered turns are omitted.
  #buildHistory(runIndex) {
    return this.#turns.flatMap(({ question, runs }) => {
      const answer = [runs[runIndex], ...runs].find((run) => run?.answer)?.answer;
      return answer ? [{ role: "user", content: question }, { role: "assistant", content: answer.answer }] : [];
    });
  }
}
