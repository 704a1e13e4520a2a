// Entry point of the `--trace` page. The URL fragment is the index of the displayed answer.
{
  const { answers, labels } = JSON.parse(document.getElementById("data").textContent);
  const names = answers.map((answer, index) => (labels[index] ?? answer.question).slice(0, 160));
  const select = createElement("select", "", names.map((name, index) => new Option(`${index + 1}. ${name}`, index)));
  const selectAnswer = (index) => location.replace(`#${(index + answers.length) % answers.length}`);
  const renderAnswer = (answer) => {
    const view = new AnswerView(answer);
    view.showAnswer(answer);
    return [createProse("h1", "", answer.question), view.element];
  };
  const showSelectedAnswer = () => {
    const requestedIndex = Number(location.hash.slice(1));
    select.selectedIndex = requestedIndex in answers ? requestedIndex : 0;
    const answer = answers[select.selectedIndex];
    setChildren(document.getElementById("content"), answer ? renderAnswer(answer) : "There are no answers.");
  };

  Object.assign(select, { ariaLabel: "Answer", onchange: () => selectAnswer(select.selectedIndex) });
  const createNavButton = (offset, label) => createButton("secondary", () => selectAnswer(select.selectedIndex + offset), label);
  const controls = [createNavButton(-1, "Previous"), select, createNavButton(1, "Next")];
  setChildren(document.getElementById("picker"), controls).hidden = answers.length < 2;
  addEventListener("hashchange", showSelectedAnswer);
  showSelectedAnswer();
}
