// Creates every HTML element. Strings become text nodes, so documents and models cannot inject markup.
function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  return setChildren(element, ...children);
}

// `children` may contain nested arrays. Falsy values other than 0 are skipped.
function setChildren(parent, ...children) {
  parent.replaceChildren();
  for (const child of children.flat(2)) if (child || child === 0) parent.append(child);
  return parent;
}

// Like setChildren, but does not move a child that is already in position, which preserves focus and selection.
function reconcileChildren(parent, children) {
  const retained = new Set(children);
  for (const child of [...parent.children]) if (!retained.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
  return parent;
}

// Returns map.get(key), first inserting createValue() if `key` is absent.
function getOrCreate(map, key, createValue) {
  if (!map.has(key)) map.set(key, createValue());
  return map.get(key);
}

// Creates an element for document or model text, whose content determines its text direction.
function createProse(tag, className, ...children) {
  return Object.assign(createElement(tag, `prose ${className}`, ...children), { dir: "auto" });
}

// Skips the write if `text` is unchanged, which preserves the selection.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function createButton(className, onclick, ...children) {
  return Object.assign(createElement("button", className, ...children), { type: "button", onclick });
}

function formatNumber(value) {
  return value.toLocaleString("en");
}

function formatCount(count, noun) {
  return `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function showDialog(title, ...children) {
  const closeButton = createButton("secondary", () => dialog.close(), "Close");
  const header = createElement("header", "", createProse("h2", "", title), closeButton);
  const dialog = createElement("dialog", "", createElement("div", "dialog-content", header, ...children));
  dialog.ariaLabel = title;
  dialog.onclose = () => dialog.remove();
  dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
  document.body.append(dialog);
  dialog.showModal();
}

// Splits `text` into segments, replacing substrings[index] with renderMatch(index). Matches from left to right.
function replaceSubstrings(text, substrings, renderMatch) {
  const segments = [];
  let offset = 0;
  substrings.forEach((substring, index) => {
    const start = text.indexOf(substring, offset);
    if (start < 0) return;
    segments.push(text.slice(offset, start), renderMatch(index));
    offset = start + substring.length;
  });
  return [...segments, text.slice(offset)];
}
