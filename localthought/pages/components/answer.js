// Displays an answer and its trace. `applyEvent` takes /api/ask events, and `showAnswer` an Answer.to_json().
class AnswerView {
  status = createElement("p", "status");
  notices = createElement("div", "notices");
  #passages;
  #tree;
  #reasoning;
  #reply = createProse("p", "reply");
  #stats = createElement("dl", "stats");
  #checks = createElement("ol", "checks");
  #nodeCount = createElement("small");

  constructor({ method, model, library, openFile }) {
    this.#passages = new PassageStore(openFile);
    this.#tree = new TreeView(this.#passages);
    const source = createElement("small", "", library ? `${model} on ${library}` : model);
    const title = createElement("h2", "", "Answer ", createElement("span", "badge", method), " ", source);
    const card = createElement("div", "result", title, this.#reply, this.status, this.notices, this.#stats);
    const summary = createElement("summary", "", createElement("h2", "", "Reasoning ", this.#nodeCount));
    this.#reasoning = Object.assign(createElement("details", "reasoning", summary, this.#tree.element), { open: true });
    const pane = createElement("section", "answer-pane", card, this.#checks);
    new ResizeObserver(() => pane.style.setProperty("--height", `${pane.offsetHeight}px`)).observe(pane);
    this.element = createElement("div", "answer", createElement("div", "panes", pane, this.#reasoning));
  }

  applyEvent(event) {
    if (event.type === "text") {
      const card = this.#tree.cards.get(event.id);
      card.appendText(event.text);
      if (card.node.kind === "answer") this.#reply.append(event.text);
    } else {
      this.#passages.upsertPassages(event.passages ?? []);
      this.#tree.upsertNode(event.node);
      if (event.node.kind === "answer") setText(this.#reply, event.node.text);
      if (event.type === "added") this.#nodeCount.textContent = formatCount(this.#tree.cards.size, "node");
    }
  }

  // Call after the last event: clears the streaming state of every card.
  finalizeTree(nodes = this.#tree.nodes) {
    for (const node of nodes) this.#tree.upsertNode(node);
    this.#tree.updateLayout();
    const droppedCount = nodes.filter(isDropped).length;
    this.#nodeCount.textContent = `${formatCount(nodes.length, "node")}${droppedCount ? `, ${droppedCount} dropped` : ""}`;
  }

  showAnswer(answer) {
    const passages = this.#passages.upsertPassages(answer.passages);
    for (const citation of answer.citations) this.#passages.resolveCitation(citation).isCited = true;
    this.finalizeTree(answer.trace.nodes);
    const { text, checks } = renderSentences(answer, this.#passages);
    setChildren(this.#reply, text);
    setChildren(this.#checks, checks);
    setChildren(this.#stats, renderStats(answer));
    this.status.textContent = `${formatVerdict(answer)} ${answer.selection?.summary ?? ""}`.trim();
    if (passages.length > 0) this.#reasoning.append(renderPassageList(passages));
  }
}
