// Displays a trace as rows of cards. Nodes can be added in bulk, or incrementally while the tree is visible.
class TreeView {
  element = createElement("div", "tree");
  cards = new Map();
  #passages;
  #edges = new EdgeLayer(this.cards, this.element);
  #elementCache = new Map();
  #animationFrameId = 0;

  constructor(passages) {
    this.#passages = passages;
    this.element.onkeydown = (event) => this.#moveFocus(event);
  }

  get nodes() {
    return [...this.cards.values()].map((card) => card.node);
  }

  upsertNode(node) {
    if (!this.cards.has(node.id)) {
      this.cards.set(node.id, new NodeCard(node, this.#passages));
      this.#animationFrameId ||= requestAnimationFrame(() => this.updateLayout());
    }
    this.cards.get(node.id).setNode(node);
  }

  // Inserts new cards into their rows. upsertNode schedules this at most once per animation frame.
  updateLayout() {
    cancelAnimationFrame(this.#animationFrameId);
    this.#animationFrameId = 0;
    const focusedElement = document.activeElement;
    const children = [this.#edges.element];
    let round = 0;
    const rows = computeLayout(this.nodes);
    for (const limit of [4, 6]) this.element.classList.toggle(`max-columns-${limit}`, rows.every((row) => row.length <= limit));
    for (const [depth, columns] of rows.entries()) {
      if (columns[0].nodes[0].round > round) {
        round = columns[0].nodes[0].round;
        children.push(getOrCreate(this.#elementCache, `round ${round}`, () => createElement("h3", "round", `Round ${round}`)));
      }
      const row = getOrCreate(this.#elementCache, `row ${depth}`, () => createElement("div", "row"));
      row.classList.toggle("single", columns.length === 1);
      children.push(reconcileChildren(row, columns.map((column) => this.#renderColumn(column))));
    }
    reconcileChildren(this.element, children);
    // A card that gains a sibling moves to a new row, and moving an element removes its focus.
    if (focusedElement !== document.activeElement) focusedElement.focus({ preventScroll: true });
  }

  #renderColumn({ depth, nodes }) {
    const column = getOrCreate(this.#elementCache, `column ${nodes[0].id}`, () => createElement("div", "column"));
    const cards = nodes.map(({ id }) => this.cards.get(id));
    for (const movedCard of cards.filter((card) => card.depth !== depth)) {
      movedCard.depth = depth;
      this.#edges.observeCard(movedCard);
    }
    return reconcileChildren(column, cards.map((card) => card.element));
  }

  #moveFocus(event) {
    const nodes = this.nodes;
    const index = nodes.findIndex((node) => this.cards.get(node.id).element.contains(event.target));
    if (index < 0 || event.altKey || event.ctrlKey || event.metaKey) return;
    const nextId = {
      ArrowUp: nodes[index].parents[0],
      ArrowDown: nodes.find((node) => node.parents.includes(nodes[index].id))?.id,
      ArrowLeft: nodes[index - 1]?.id,
      ArrowRight: nodes[index + 1]?.id,
    }[event.key];
    if (!this.cards.has(nextId)) return;
    event.preventDefault();
    this.cards.get(nextId).title.focus();
  }
}
