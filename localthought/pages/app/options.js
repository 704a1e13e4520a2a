const METHOD_LABELS = {
  ratt: "RATT",
  thot: "Thread of Thought",
  rag: "Plain RAG",
  io: "The model alone",
  compress: "Compress, then answer",
  cot: "Chain of thought",
  "cot-sc": "Self-consistency",
  tot: "Tree of Thoughts",
  rat: "RAT",
};

// The form fields that configure a question: library, methods and settings.
class OptionsForm {
  #fields;
  #methods = [];
  #libraries = [];

  constructor(form) {
    this.#fields = form.elements;
  }

  // The summary of the selected library, or undefined.
  get library() {
    return this.#libraries.find(({ name }) => name === this.#fields.library.value);
  }

  get hasLibraries() {
    return this.#libraries.length > 0;
  }

  // One /api/ask body for each selected method, without the question and the history.
  get requests() {
    const { method, comparison, branches, rounds, within } = this.#fields;
    // A non-numeric value is sent as a string, so that the server reports the validation error.
    const nonEmpty = [branches, rounds].filter((field) => field.value.trim());
    const settings = Object.fromEntries(nonEmpty.map(({ id, value }) => [id, Number.isFinite(+value) ? +value : value]));
    return [method.value, comparison.value].filter(Boolean).map((methodName) => {
      const usesLibrary = this.library && this.#methods.find(({ name }) => name === methodName).uses_library;
      const globs = usesLibrary ? [within.value.trim()].filter(Boolean) : [];
      return { method: methodName, library: usesLibrary ? this.library.name : false, within: globs, settings };
    });
  }

  // Preserves the user's selections while the server still lists them.
  populateFields(status, libraries) {
    const { library, method, comparison, branches, rounds } = this.#fields;
    const selectedLibrary = this.hasLibraries ? library.value : status.library;
    [this.#methods, this.#libraries] = [status.methods, libraries];
    const libraryOptions = libraries.map(({ name }) => [name, name]);
    setOptions(library, [...libraryOptions, ["", "No documents"]], selectedLibrary);
    const methodOptions = status.methods.map(({ name }) => [name, METHOD_LABELS[name] ?? name]);
    setOptions(method, methodOptions, method.value || status.method);
    setOptions(comparison, [["", "No comparison"], ...methodOptions], comparison.value);
    for (const field of [branches, rounds]) field.placeholder = status[field.id];
  }

  // With no library selected, disables the methods that require one.
  updateDisabledFields() {
    const disabled = this.library ? [] : this.#methods.filter((method) => method.needs_library).map(({ name }) => name);
    for (const select of [this.#fields.method, this.#fields.comparison]) {
      for (const option of select.options) option.disabled = disabled.includes(option.value);
      if (disabled.includes(select.value)) select.selectedIndex = 0;
    }
    this.#fields.within.disabled = !this.library;
  }
}

// `options` holds [value, label] pairs. The first is selected if none has `selectedValue`.
function setOptions(select, options, selectedValue) {
  const currentValues = [...select.options].map(({ value }) => value);
  if (JSON.stringify(currentValues) === JSON.stringify(options.map(([value]) => value))) return;
  setChildren(select, options.map(([value, label]) => new Option(label, value, false, value === selectedValue)));
}
