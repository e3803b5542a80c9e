"""Answers scripts/time-vllm as `vllm serve` would, and prints each request. MOCK_FAULT makes it misbehave."""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

FAULT = os.environ.get("MOCK_FAULT")
LOGPROB = float(os.environ.get("MOCK_LOGPROB", -1))


class Handler(BaseHTTPRequestHandler):
    batch = 0

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        self.answer(200, None)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/collective_rpc":
            times = [[Handler.batch * n for n in rank] for rank in ((10, 50, 20), (30, 10, 10))]
            return self.answer(200, {"results": [[], []] if FAULT == "eager" else times})
        if FAULT == "refuses":
            return self.answer(400, "the prompt is too long")
        Handler.batch = len(body["prompt"])
        print(f"batch {Handler.batch} for rank {self.headers['X-data-parallel-rank']}", flush=True)
        choice = {
            "prompt_logprobs": [None, *({token: {"logprob": LOGPROB}} for token in body["prompt"][0][1:])],
            "logprobs": {"token_logprobs": [-Handler.batch if FAULT == "varies" else -1]},
        }
        return self.answer(200, {"choices": [choice] * Handler.batch})


def option(name):
    return sys.argv[sys.argv.index(name) + 1]


print(f"pid {os.getpid()}", flush=True)
if FAULT == "no-flashinfer":
    print("WARNING Failed to initialize FlashInfer All Reduce workspace", flush=True)
if FAULT == "exits":
    sys.exit(3)
HTTPServer((option("--host"), 0 if FAULT == "deaf" else int(option("--port"))), Handler).serve_forever()
