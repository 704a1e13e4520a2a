// The passages of one answer, labelled P1, P2, ... in insertion order.
class PassageStore {
  #passagesById = new Map();
  #openFile;

  // openFile({path, page}) is undefined on the trace page, which has no server.
  constructor(openFile) {
    this.#openFile = openFile;
  }

  // A known passage keeps its label. Its fields are updated, since full text may replace an excerpt.
  upsertPassages(passages) {
    return passages.map((passage) => {
      const createEntry = () => ({ label: `P${this.#passagesById.size + 1}`, openFile: this.#openFile });
      return Object.assign(getOrCreate(this.#passagesById, passage.id, createEntry), passage);
    });
  }

  getEvidence(node) {
    return (node.evidence ?? []).map((id) => this.#passagesById.get(id)).filter(Boolean);
  }

  // Returns the passage that contains the quote, or else a passage made of the quote alone.
  resolveCitation({ quote, ...source }) {
    const hasSameSource = (passage) => Object.entries(source).every(([key, value]) => passage[key] === value);
    const hasQuote = (passage) => hasSameSource(passage) && passage.text.includes(quote);
    return [...this.#passagesById.values()].find(hasQuote) ?? { ...source, text: quote, openFile: this.#openFile };
  }
}

function getFileName(path) {
  return path.split(/[\\/]/).pop();
}

function formatLocation({ path, page, sender, date, subject }) {
  const parts = [getFileName(path), page && `page ${page}`, sender, date?.split("T")[0], subject && `“${subject}”`];
  return parts.filter(Boolean).join(", ");
}

function renderPassage(passage, quotes = []) {
  const sortedQuotes = [...new Set(quotes)].sort((a, b) => passage.text.indexOf(a) - passage.text.indexOf(b));
  const isPdfPage = passage.page && /\.pdf$/i.test(passage.path);
  const openButton = createButton("link open-file", () => passage.openFile(passage), isPdfPage ? "Open page" : "Open file");
  openButton.ariaLabel = `${openButton.textContent}: ${formatLocation(passage)}`;
  const caption = createElement(
    "figcaption",
    "",
    passage.label && createElement("span", "chip", passage.label),
    Object.assign(createElement("bdi", "location", formatLocation(passage)), { title: passage.path }),
    passage.heading && createElement("bdi", "muted", passage.heading),
    passage.openFile && openButton,
  );
  const text = replaceSubstrings(passage.text, sortedQuotes, (index) => createElement("mark", "", sortedQuotes[index]));
  return createElement("figure", "passage", caption, createProse("blockquote", "", text));
}

function renderPassageChip(passage) {
  const title = formatLocation(passage);
  const openDialog = () => showDialog(title, renderPassage(passage), createProse("p", "muted", passage.path));
  const chip = createButton("chip", openDialog, passage.label, " ", createElement("bdi", "", title));
  return Object.assign(chip, { title, ariaLabel: `${passage.label}: ${title}` });
}

// Renders the items on first expansion, since `--all` can produce thousands of passages.
function renderPassageList(passages) {
  const citedCount = passages.filter((passage) => passage.isCited).length;
  const summary = `${formatCount(passages.length, "passage")} that the model saw, ${formatNumber(citedCount)} quoted`;
  const details = createElement("details", "passage-list", createElement("summary", "", summary));
  const renderItems = () => details.append(createElement("div", "passages", passages.map((passage) => renderPassage(passage))));
  details.addEventListener("toggle", renderItems, { once: true });
  return details;
}
