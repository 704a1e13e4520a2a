function getCheckedSentences(answer) {
  return answer.sentences.filter((sentence) => sentence.supported !== null);
}

function formatVerdict(answer) {
  const sentences = getCheckedSentences(answer);
  const supportedCount = sentences.filter((sentence) => sentence.supported).length;
  return [
    !answer.answer.trim() && "The model wrote nothing.",
    answer.abstained && "The documents do not hold the answer.",
    !answer.abstained && !answer.passages.length && "No documents were read: this is the model's own memory.",
    sentences.length > 0 && `${supportedCount} of ${formatCount(sentences.length, "sentence")} supported by the documents.`,
    answer.truncated && "It was truncated at its token limit.",
  ].filter(Boolean).join(" ");
}

// Returns `text`, the answer with a marker after each checked sentence, and `checks`, the citations of each.
function renderSentences(answer, passages) {
  const sentences = getCheckedSentences(answer);
  const checks = sentences.map((sentence, index) => renderCheck(sentence, index + 1, passages));
  const spans = sentences.map((sentence, index) => renderSentence(sentence, index + 1));
  const selectSentence = (selectedIndex) => {
    for (const list of [checks, spans]) list.forEach((item, index) => item.classList.toggle("selected", index === selectedIndex));
  };
  spans.forEach((span, index) => {
    const [marker, check] = [span.querySelector(".marker"), checks[index]];
    span.onclick = (event) => {
      if (event.target !== marker && !getSelection().isCollapsed) return;
      selectSentence(index);
      check.focus({ preventScroll: true });
      for (const element of [check, check.querySelector("mark")]) element?.scrollIntoView({ block: "nearest" });
    };
    check.addEventListener("keydown", (event) => event.key === "Escape" && marker.focus());
  });
  selectSentence(0);
  return { text: replaceSubstrings(answer.answer, sentences.map(({ text }) => text), (index) => spans[index]), checks };
}

function renderSentence({ text, supported }, number) {
  const marker = createButton("marker", null, `${supported ? "✓" : "✗"}${number}`);
  Object.assign(marker, { dir: "ltr", ariaLabel: `Sentence ${number}: ${supported ? "" : "not "}supported` });
  return createElement("span", `sentence ${supported ? "positive" : "negative"}`, createElement("span", "", text), marker);
}

function renderCheck({ text, supported, citations }, number, passages) {
  const quotesByPassage = new Map();
  for (const citation of citations) getOrCreate(quotesByPassage, passages.resolveCitation(citation), () => []).push(citation.quote);
  const [variant, label] = supported ? ["positive", `✓${number} supported`] : ["negative", `✗${number} not supported`];
  const check = createElement(
    "li",
    `check ${variant}`,
    createElement("p", "", createElement("span", "badge", label), createProse("span", "muted", text)),
    [...quotesByPassage].map(([passage, quotes]) => renderPassage(passage, quotes)),
    !supported && createElement("p", "", "No quote for this was found in what the model read."),
  );
  return Object.assign(check, { tabIndex: -1 });
}
