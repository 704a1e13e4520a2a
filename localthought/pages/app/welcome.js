// The empty state, displayed until the first question.
function renderWelcome({ library, hasLibraries }, model) {
  const renderText = (title, ...lines) => [createProse("h1", "", title), lines.map((line) => renderMessage("muted", line))];
  if (!hasLibraries) {
    return renderText(
      "There is no library yet",
      "Run `localthought index DIRECTORY` in a terminal, then come back to this page.",
      `Until then, ${model} answers from its own memory, and nothing is checked.`,
    );
  }
  if (!library) return renderText("Ask without documents", `${model} answers from its own memory, and nothing is checked.`);
  if (library.error) return [renderText(`${library.name} cannot be opened`), renderError(library.error)];
  if (!library.files) return renderText(`${library.name} is empty`, "Files, above, shows what was skipped and why.");
  return renderText(
    `Ask about ${library.name}`,
    `${formatCount(library.files, "file")} · ${formatCount(library.passages, "passage")} · ${model}`,
    "You see the reasoning as it grows, and each sentence of the answer is checked against your documents.",
  );
}
