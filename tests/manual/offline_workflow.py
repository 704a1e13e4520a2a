"""Runs each command in the working directory, and prints the port that `serve` bound."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from reportlab.pdfgen.canvas import Canvas

LOCALTHOUGHT = sys.executable, "-m", "localthought"
QUESTION = "What is the gate code?"


def run_json(*arguments, stdin=None):
    command = *LOCALTHOUGHT, *arguments, "--json"
    return json.loads(subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout)


def write_documents(directory):
    directory.mkdir()
    pdf = Canvas(str(directory / "guide.pdf"))
    pdf.drawString(72, 720, "The gate code is 4711.")
    pdf.save()
    # A reader that fetched the image would appear in the trace as a connection to this port.
    (directory / "page.html").write_text(
        '<p>Visitors sign in at the desk.<img src="http://127.0.0.1:9/a.png">'
    )


def query_server(origin, token):
    body = json.dumps({"model": "rag", "messages": [{"role": "user", "content": QUESTION}]}).encode()
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    client = build_opener(ProxyHandler({}))
    assert b"<html" in client.open(Request(origin, headers=headers)).read()
    reply = json.load(client.open(Request(f"{origin}/v1/chat/completions", body, headers)))
    return reply["choices"][0]["message"]["content"]


for name, value in {"MODEL": "smollm2-135m", "BRANCHES": "2", "ROUNDS": "1", "SHORT": "1"}.items():
    os.environ[f"LOCALTHOUGHT_{name}"] = value
write_documents(Path("documents"))
Path("questions.csv").write_text(f"question,answer\n{QUESTION},4711\n")

assert run_json("index", "documents")["added"] == 2
assert "4711" in run_json("ask", QUESTION, "--method", "ratt")["answer"]
assert "4711" in run_json("chat", "--method", "rag", stdin=QUESTION.encode())["answer"]
assert run_json("eval", "qa", "--data", "questions.csv", "--methods", "rag")["results"][0]["score"] > 0
assert run_json("doctor")

with subprocess.Popen([*LOCALTHOUGHT, "serve", "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
    try:
        links = (re.search(r"(http://127\.0\.0\.1:(\d+))/\?token=(\S+)", line) for line in server.stdout)
        origin, port, token = next(filter(None, links)).groups()
        assert "4711" in query_server(origin, token)
        assert "4711" in run_json("search", QUESTION)["hits"][0]["text"]
    finally:
        server.terminate()
print(port)
