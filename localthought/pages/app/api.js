const CONNECTION_ERROR = "Cannot connect to the server. If it has stopped, run `localthought serve` and open the link that it prints.";
const HTTP_ERROR_MESSAGES = {
  401: "The server no longer accepts this page's token, as after a restart. Open the link that `localthought serve` printed.",
  413: "The request exceeds the server's size limit. Shorten the question, or start a new conversation.",
  429: "The server is busy with other questions. Ask again in a moment.",
};

// Client for the /api routes. Every failure throws an Error with a user-facing message.
const api = {
  getStatus: () => fetchJson("status"),
  listLibraries: async () => (await fetchJson("libraries")).libraries,
  getLibrary: (name) => fetchJson(`libraries/${encodeURIComponent(name)}`),
  refreshLibrary: (name) => fetchJson(`libraries/${encodeURIComponent(name)}/refresh`, {}),

  async fetchFile(library, path) {
    const response = await sendRequest(`libraries/${encodeURIComponent(library)}/file`, { path });
    return new Blob([await response.blob().catch(throwConnectionError)], { type: response.headers.get("Content-Type") });
  },

  // Returns the final answer. Aborting `signal` closes the connection, which cancels the request on the server.
  async streamAnswer(body, signal, onEvent) {
    for await (const event of readEvents(await sendRequest("ask", { ...body, stream: true }, signal))) {
      if (event.type === "answer") return event.answer;
      if (event.type === "error") throw new Error(event.error.message);
      onEvent(event);
    }
    return throwConnectionError();
  },
};

function throwConnectionError() {
  throw new Error(CONNECTION_ERROR);
}

// The token stays in the URL, so that a reload works. A cookie would be sent to every port of the host.
async function sendRequest(route, body, signal) {
  const token = new URLSearchParams(location.search).get("token");
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const options = { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal, cache: "no-store" };
  const response = await fetch(`api/${route}`, options).catch(throwConnectionError);
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Error(HTTP_ERROR_MESSAGES[response.status] ?? error?.message ?? `The server failed with status ${response.status}.`);
}

async function fetchJson(route, body) {
  return (await sendRequest(route, body)).json().catch(throwConnectionError);
}

// Parses server-sent events. EventSource supports neither a request body nor an Authorization header.
async function* readEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  for (let chunk; !(chunk = await reader.read().catch(throwConnectionError)).done; ) {
    const lines = chunk.value.split("\n");
    lines[0] = partialLine + lines[0];
    partialLine = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice("data:".length));
  }
}
