const MAX_VISIBLE_CHIPS = 8;
const MAX_VISIBLE_NOTES = 2;

// Displays one trace node. Its buttons are reused across updates, so that an update never removes the focus.
class NodeCard {
  #passages;
  #chips = new Map();
  #metadata = createElement("div", "metadata");
  #text = createProse("p", "text");
  #notes = createElement("div", "notes");
  #evidence = createElement("div", "evidence");
  #moreNotes = createButton("link", () => this.#openDialog());
  #morePassages = createButton("link", () => this.#openDialog());

  constructor(node, passages) {
    this.#passages = passages;
    const label = [createElement("span", "", getNodeTitle(node)), createElement("span", "muted", `#${node.id}`)];
    this.title = createButton("title", () => this.#openDialog(), label);
    const parents = node.parents.length > 0 && createElement("p", "parents", `from #${node.parents.join(", #")}`);
    const sections = [this.#text, this.#metadata, this.#notes, this.#moreNotes, this.#evidence];
    this.element = createElement("article", "node", this.title, parents, sections);
    Object.assign(this.element.dataset, { node: node.id, kind: node.kind });
  }

  setNode(node) {
    this.node = node;
    this.element.className = isDropped(node) ? "node dropped" : "node";
    setText(this.#text, node.text);
    setChildren(this.#metadata, renderMetadata(node));
    const [notes, evidence] = [renderNotes(node), this.#passages.getEvidence(node)];
    setChildren(this.#notes, notes.slice(0, MAX_VISIBLE_NOTES));
    updateOverflowLink(this.#moreNotes, notes.length - MAX_VISIBLE_NOTES, "more note");
    updateOverflowLink(this.#morePassages, evidence.length - MAX_VISIBLE_CHIPS, "more passage");
    const chips = evidence.slice(0, MAX_VISIBLE_CHIPS).map((passage) => this.#updateChip(passage));
    reconcileChildren(this.#evidence, evidence.length > MAX_VISIBLE_CHIPS ? [...chips, this.#morePassages] : chips);
  }

  appendText(delta) {
    this.node.text += delta;
    this.#text.append(delta);
    this.element.classList.add("streaming");
  }

  #updateChip(passage) {
    const chip = getOrCreate(this.#chips, passage.id, () => renderPassageChip(passage));
    chip.classList.toggle("cited", Boolean(passage.isCited));
    return Object.assign(chip, { ariaDescription: passage.isCited ? "Quoted in the answer" : null });
  }

  #openDialog() {
    const [node, evidence] = [this.node, this.#passages.getEvidence(this.node)];
    showDialog(
      `#${node.id} ${getNodeTitle(node)}`,
      createElement("div", "metadata", renderMetadata(node)),
      createProse("p", "", node.text),
      renderNotes(node),
      evidence.length > 0 && createElement("h3", "", "Evidence"),
      evidence.map((passage) => renderPassage(passage)),
    );
  }
}

const isDropped = (node) => ["pruned", "merged"].includes(node.shortcut);

function getNodeTitle(node) {
  return node.strategy && node.kind === "thought" ? node.strategy : node.kind;
}

function renderMetadata(node) {
  const hasScore = Number.isFinite(node.score);
  return [
    hasScore && Object.assign(createElement("meter"), { value: node.score, ariaLabel: "score" }),
    hasScore && createElement("span", "score", node.score.toFixed(2)),
    node.shortcut && createElement("span", `badge ${isDropped(node) ? "negative" : "positive"}`, node.shortcut),
    node.strategy && node.kind !== "thought" && createElement("span", "muted", node.strategy),
    node.level && createElement("span", "muted", `${node.level} search`),
    node.truncated && createElement("span", "muted", "truncated at its token limit"),
  ];
}

function renderNotes(node) {
  return (node.notes ?? []).map((note) => createProse("p", "note", note));
}

function updateOverflowLink(link, hiddenCount, noun) {
  link.hidden = hiddenCount <= 0;
  if (hiddenCount > 0) setText(link, formatCount(hiddenCount, noun));
}
