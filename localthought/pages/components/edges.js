const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const ROW_GAP_PX = 40;

// The SVG edges from parent cards to child cards, redrawn when a card is resized.
class EdgeLayer {
  element = document.createElementNS(SVG_NAMESPACE, "svg");
  #cards;
  #paths = new Map();
  #width = 0;
  #observer = new ResizeObserver((entries) => this.#redrawEdges(entries));

  constructor(cards, container) {
    this.#cards = cards;
    this.element.ariaHidden = "true";
    this.#observer.observe(container);
  }

  // Call after moving a card: observing it again triggers the callback even if its size is unchanged.
  observeCard(card) {
    this.#observer.unobserve(card.element);
    this.#observer.observe(card.element);
  }

  // A resize shifts only that card's row and the rows below. Nodes are added at the bottom, so few edges change.
  #redrawEdges(entries) {
    const bounds = this.element.getBoundingClientRect();
    const getDepth = ({ target }) => this.#cards.get(Number(target.dataset.node))?.depth ?? Infinity;
    const minResizedDepth = entries.reduce((depth, entry) => Math.min(depth, getDepth(entry)), Infinity);
    const startDepth = bounds.width === this.#width ? minResizedDepth : 0;
    this.#width = bounds.width;
    if (!bounds.width) return;
    const movedCards = [...this.#cards.values()].filter((card) => card.depth >= startDepth);
    const edges = movedCards.flatMap((child) =>
      child.node.parents.filter((id) => this.#cards.has(id)).map((id) => [this.#cards.get(id), child]),
    );
    // All DOM reads precede the writes. Interleaving them would force one reflow per edge.
    const pathData = edges.map(([parent, child]) => buildPathData(bounds, parent.element, child.element));
    edges.forEach(([parent, child], index) => {
      const createPath = () => this.element.appendChild(document.createElementNS(SVG_NAMESPACE, "path"));
      const path = getOrCreate(this.#paths, `${parent.node.id} ${child.node.id}`, createPath);
      if (path.getAttribute("d") !== pathData[index]) path.setAttribute("d", pathData[index]);
      path.classList.toggle("dropped", isDropped(child.node));
    });
  }
}

// The path is vertical until the row gap above `child`, so that it does not cross taller cards in the parent's row.
function buildPathData(bounds, parent, child) {
  const [parentRect, childRect] = [parent, child].map((card) => card.getBoundingClientRect());
  const [x1, x2] = [parentRect, childRect].map((rect) => rect.left + rect.width / 2 - bounds.left);
  const [y1, y2] = [parentRect.bottom - bounds.top, childRect.top - bounds.top];
  const curveStartY = Math.max(y1, y2 - ROW_GAP_PX);
  const controlY = (curveStartY + y2) / 2;
  return `M${x1},${y1} V${curveStartY} C${x1},${controlY} ${x2},${controlY} ${x2},${y2}`;
}
