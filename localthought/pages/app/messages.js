// Saving a file from its tab reads the blob URL again, so the URL must stay valid after loading.
const BLOB_URL_LIFETIME_MS = 30 * 60 * 1000;

// Renders spans between backticks as <code>.
function renderMessage(className, text) {
  const segments = text.split(/`([^`]+)`/).map((segment, index) => (index % 2 ? createElement("code", "", segment) : segment));
  return createProse("p", className, segments);
}

function renderError(message) {
  return Object.assign(renderMessage("error negative", message), { role: "alert" });
}

// Updates the ARIA live region, so that screen readers announce the result rather than each streamed token.
function announceStatus(text) {
  document.getElementById("live-region").textContent = text;
}

// Opens a blob URL. A server URL would have to contain the token, which the opened file could read.
async function openFile(library, { path, page }) {
  try {
    const blob = await api.fetchFile(library, path);
    const link = Object.assign(createElement("a"), { href: URL.createObjectURL(blob), target: "_blank", rel: "noopener" });
    if (blob.type === "application/octet-stream") link.download = getFileName(path);
    else if (page) link.hash = `page=${page}`;
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href.split("#")[0]), BLOB_URL_LIFETIME_MS);
  } catch (error) {
    showDialog("The file cannot be opened", renderError(error.message));
  }
}
