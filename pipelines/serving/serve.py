"""Answer GET /predict?x=1.5,-0.5 with the model that train.py left in the workspace."""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

MODEL = json.loads(Path("model.json").read_text())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        try:
            point = map(float, parse_qs(urlsplit(self.path).query)["x"][0].split(","))
            score = MODEL["bias"] + sum(w * x for w, x in zip(MODEL["weights"], point, strict=True))
        except (KeyError, ValueError):
            self.send_error(400, f"x must be {len(MODEL['weights'])} numbers, separated by commas")
            return
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"class": int(score > 0)}).encode())


ThreadingHTTPServer(("", int(os.environ["PORT"])), Handler).serve_forever()
