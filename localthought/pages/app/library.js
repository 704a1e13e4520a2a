const FILE_PAGE_SIZE = 100;

// Lists a library's indexed and skipped files. Closing the dialog preserves this state and a running refresh.
class LibraryView {
  #name;
  #onRefreshed;
  #details = null;
  #summary = createElement("div");
  #refreshStatus = Object.assign(createElement("div"), { role: "status" });
  #fileLists = createElement("div", "file-lists");
  #filter = createElement("input");
  #refreshButton = createButton("primary", () => this.#refreshLibrary(), "Refresh");

  constructor(name, onRefreshed) {
    [this.#name, this.#onRefreshed] = [name, onRefreshed];
    const label = "Find a file or a reason";
    Object.assign(this.#filter, { type: "search", placeholder: label, ariaLabel: label, spellcheck: false });
    this.#filter.oninput = () => this.#details && this.#renderFileLists();
  }

  openDialog() {
    const toolbar = createElement("div", "toolbar", this.#filter, this.#refreshButton);
    const sections = [this.#summary, toolbar, this.#refreshStatus, this.#fileLists];
    showDialog(`Library ${this.#name}`, createElement("div", "library-view", sections));
    if (!this.#details) setChildren(this.#summary, createElement("p", "muted", "Loading…"));
    this.#loadDetails();
  }

  async #loadDetails() {
    try {
      const { files, passages, bytes, sources } = (this.#details = await api.getLibrary(this.#name));
      const size = `${(bytes / 1e6).toFixed(1)} MB`;
      const counts = createElement("p", "", `${formatCount(files, "file")}, ${formatCount(passages, "passage")}, ${size} stored`);
      setChildren(this.#summary, counts, sources.map((source) => createProse("p", "muted", source)));
      this.#renderFileLists();
    } catch (error) {
      setChildren(this.#summary, renderError(error.message));
    }
  }

  async #refreshLibrary() {
    if (this.#refreshButton.ariaDisabled) return;
    this.#refreshButton.ariaDisabled = "true";
    setChildren(this.#refreshStatus, createElement("div", "running", createElement("p", "status", "Reading what has changed…")));
    try {
      const report = await api.refreshLibrary(this.#name);
      await this.#loadDetails();
      const counts = ["added", "updated", "removed", "unchanged"].map((key) => `${formatNumber(report[key])} ${key}`);
      setChildren(this.#refreshStatus, `Refreshed: ${counts.join(", ")}, ${formatNumber(report.skipped.length)} skipped.`);
      this.#onRefreshed();
    } catch (error) {
      setChildren(this.#refreshStatus, renderError(error.message));
    } finally {
      this.#refreshButton.ariaDisabled = null;
    }
  }

  #renderFileLists() {
    const { skipped, warnings, unreachable, forgotten, indexed } = this.#details;
    const query = normalizeText(this.#filter.value.trim());
    const isMatch = ({ path, reason }) => normalizeText(`${this.#shortenPath(path)} ${reason ?? ""}`).includes(query);
    const toFiles = (paths) => paths.map((path) => ({ path }));
    const lists = [
      ["Unavailable", toFiles(unreachable)],
      ["Skipped", skipped],
      ["Read in part", warnings],
      ["Forgotten", toFiles(forgotten)],
      ["Indexed", toFiles(indexed), (file) => openFile(this.#name, file)],
    ].map(([title, files, onOpen]) => renderFileList(title, files.filter(isMatch), (file) => this.#renderFile(file, onOpen)));
    const placeholder = createElement("p", "muted", query ? "No file matches." : "No files.");
    setChildren(this.#fileLists, lists.some(Boolean) ? lists : placeholder);
  }

  #renderFile(file, onOpen) {
    const name = Object.assign(createElement("bdi", "", this.#shortenPath(file.path)), { title: file.path });
    const reason = file.reason && [" ", createElement("bdi", "muted", file.reason)];
    return createElement("li", "", onOpen ? createButton("link", () => onOpen(file), name) : name, reason);
  }

  // Makes `path` relative to the source directory, if the library has only one source.
  #shortenPath(path) {
    const [source, ...otherSources] = this.#details.sources;
    const isInside = !otherSources.length && path.startsWith(source) && /[\\/]/.test(path[source.length]);
    return isInside ? path.slice(source.length + 1) : path;
  }
}

// Applies NFC and lower case, because macOS stores file names in decomposed form.
function normalizeText(text) {
  return text.normalize().toLowerCase();
}

// Paginated, since a library can have tens of thousands of files. Returns null if `files` is empty.
function renderFileList(title, files, renderFile) {
  if (files.length === 0) return null;
  const list = createElement("ul");
  const appendPage = () => {
    const items = files.slice(list.childElementCount, list.childElementCount + FILE_PAGE_SIZE).map(renderFile);
    list.append(...items);
    const remaining = files.length - list.childElementCount;
    Object.assign(moreButton, { hidden: !remaining, textContent: `Show more (${formatNumber(remaining)} left)` });
    return Object.assign(items[0], { tabIndex: -1 });
  };
  const moreButton = createButton("secondary", () => appendPage().focus());
  appendPage();
  const summary = createElement("summary", "", createElement("strong", "", title), ` ${formatNumber(files.length)}`);
  return Object.assign(createElement("details", "", summary, list, moreButton), { open: true });
}
