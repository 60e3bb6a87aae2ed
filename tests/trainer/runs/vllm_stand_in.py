"""Takes the place of `vllm serve`: slow to become healthy, and with a worker that it abandons."""

import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class Health(BaseHTTPRequestHandler):
    refusals = 2

    def do_GET(self):
        Health.refusals -= 1
        ready = self.path == "/health" and Health.refusals < 0 and "--never-ready" not in sys.argv
        self.send_response(200 if ready else 503)
        self.end_headers()


worker = subprocess.Popen(["sleep", "3600"], start_new_session=True)
seen = {name: os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "VLLM_SERVER_DEV_MODE")}
print(json.dumps({"pids": [os.getpid(), worker.pid], "model": sys.argv[2], **seen}), flush=True)
if "--fail" in sys.argv:
    sys.exit(3)
HTTPServer(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])), Health).serve_forever()
