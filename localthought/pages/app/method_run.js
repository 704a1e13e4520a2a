// One /api/ask request (one method, one question) and the view that displays it.
class MethodRun {
  answer = null;
  #request;

  constructor(request, model) {
    this.#request = request;
    const { method, library } = request;
    this.view = new AnswerView({ method, model, library, openFile: (source) => openFile(library, source) });
  }

  // Returns the screen reader announcement of the result. An error is announced by its alert element instead.
  async execute(signal) {
    const { element, status, notices } = this.view;
    element.classList.add("running");
    status.textContent = "Waiting for the model…";
    try {
      this.answer = await api.streamAnswer(this.#request, signal, (event) => this.#handleEvent(event));
      this.view.showAnswer(this.answer);
      return `${this.#request.method}: ${this.answer.answer} ${status.textContent}`;
    } catch (error) {
      this.view.finalizeTree();
      status.textContent = signal.aborted ? "Stopped. Nothing here has been checked against the documents." : "";
      if (!signal.aborted) notices.append(renderError(error.message));
      return status.textContent;
    } finally {
      element.classList.remove("running");
    }
  }

  #handleEvent(event) {
    if (event.type === "note") this.view.notices.append(renderMessage("note", event.text));
    if (["added", "changed", "text"].includes(event.type)) this.view.applyEvent(event);
    if (event.type === "added") setText(this.view.status, formatProgress(event.node));
  }
}

function formatProgress({ kind, round }) {
  if (kind === "answer") return "Writing the answer…";
  return round ? `Reasoning, round ${round}…` : "Reading…";
}
