// Entry point of the `serve` page: binds the controls to the conversation.
{
  const getElement = (id) => document.getElementById(id);
  const [form, questionInput, welcome] = ["composer", "question", "welcome"].map(getElement);
  const [askButton, stopButton, optionsToggle] = ["ask", "stop", "options-toggle"].map(getElement);
  const optionsForm = new OptionsForm(form);
  const conversation = new Conversation(getElement("turns"));
  const libraryViews = new Map();
  let model = null;

  const renderState = () => {
    optionsForm.updateDisabledFields();
    welcome.hidden = !conversation.isEmpty;
    if (model !== null) setChildren(welcome, renderWelcome(optionsForm, model));
    questionInput.placeholder = conversation.isEmpty ? "Ask a question" : "Ask a follow-up";
    if (document.activeElement === stopButton && !conversation.isBusy) questionInput.focus();
    stopButton.hidden = !conversation.isBusy;
    askButton.ariaDisabled = conversation.isBusy || model === null ? "true" : null;
    getElement("files").disabled = !optionsForm.library;
  };

  const loadServerState = async () => {
    try {
      const [status, libraries] = await Promise.all([api.getStatus(), api.listLibraries()]);
      model = status.model;
      optionsForm.populateFields(status, libraries);
      renderState();
    } catch (error) {
      setChildren(welcome, renderError(error.message));
    }
  };

  form.onsubmit = async (event) => {
    event.preventDefault();
    const question = questionInput.value.trim();
    if (askButton.ariaDisabled || !question) return questionInput.focus();
    [questionInput.value, welcome.hidden] = ["", true];
    const shouldRestore = conversation.submitQuestion(question, optionsForm.requests, model);
    renderState();
    if ((await shouldRestore) && !questionInput.value) questionInput.setRangeText(question, 0, 0, "select");
    renderState();
  };
  questionInput.onkeydown = (event) => {
    if (event.isComposing) return;
    if (event.key === "Escape") conversation.abortRuns();
    if (event.key === "Enter" && !event.shiftKey) {
      event.preventDefault();
      form.requestSubmit();
    }
  };
  stopButton.onclick = () => conversation.abortRuns();
  getElement("skip").onclick = () => questionInput.focus();
  getElement("library").onchange = renderState;
  optionsToggle.onclick = () => {
    optionsToggle.ariaExpanded = String(!getElement("options").toggleAttribute("hidden"));
  };
  getElement("files").onclick = () => {
    const { name } = optionsForm.library;
    getOrCreate(libraryViews, name, () => new LibraryView(name, loadServerState)).openDialog();
  };
  getElement("clear").onclick = () => {
    conversation.clearTurns();
    renderState();
    questionInput.focus();
  };

  const updateBottomInset = () => document.documentElement.style.setProperty("--bottom-inset", `${form.offsetHeight + 8}px`);
  new ResizeObserver(updateBottomInset).observe(form);
  // Another process may have created a library while the window was unfocused.
  addEventListener("focus", loadServerState);
  renderState();
  loadServerState();
}
