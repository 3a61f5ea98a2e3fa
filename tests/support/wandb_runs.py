"""A reader for offline W&B runs, and a mock W&B server on loopback."""

import gzip
import json
import subprocess
import sys
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

API_KEY = "0123456789" * 4


def run_wandb_cli(*arguments):
    command = [sys.executable, "-m", "wandb", *map(str, arguments)]
    return subprocess.check_output(command, stdin=subprocess.DEVNULL, timeout=120)


def find_offline_run(run_directory):
    (path,) = run_directory.glob("wandb/offline-run-*")
    return path


def read_records(run_directory):
    """The records of the directory's one offline run, by type."""
    (path,) = find_offline_run(run_directory).glob("*.wandb")
    records = defaultdict(list)
    for record in map(json.loads, run_wandb_cli("leet", "inspect", "--json", path).splitlines()):
        records[record["type"]].append(record.get(record["type"]))
    return records


def list_logged_figures(run_directory):
    """A logged image is stored as NAME_STEP_DIGEST.png."""
    paths = find_offline_run(run_directory).glob("files/media/images/*")
    return {path.name.rsplit("_", 2)[0] for path in paths}


class MockServer(ThreadingHTTPServer):
    """Stores one run. As on the real server, a history line replaces the one at the same offset."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.request_count = 0
        self.run = None
        self.history = {}
        self.rejected_query = None

    def handle_query(self, query, variables):
        if "upsertBucket" in query:
            project = {"name": "tempolab", "entity": {"name": "lab"}}
            self.run = self.run or {"id": "1", "name": variables["name"], "project": project}
            return {"upsertBucket": {"bucket": self.run}}
        if "RunResumeStatus" in query:
            return {"model": {"bucket": self.run and self.run | self.get_resume_status()}}
        if "createRunFiles" in query:
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}
        return {"viewer": {"id": "1", "entity": "lab", "username": "user"}}

    def get_resume_status(self):
        return {
            "historyLineCount": len(self.history),
            "eventsLineCount": 0,
            "logLineCount": 0,
            "historyTail": json.dumps(list(self.history.values())[-1:]),
            "eventsTail": "[]",
            "summaryMetrics": "{}",
            "config": "{}",
            "wandbConfig": '{"t": 1}',
        }


class RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.request_count += 1
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        status = 200
        response = {}
        if self.path.endswith("file_stream"):
            if chunk := request.get("files", {}).get("wandb-history.jsonl"):
                self.server.history.update(enumerate(chunk["content"], chunk["offset"]))
        elif self.server.rejected_query and self.server.rejected_query in request["query"]:
            status = 403
            response = {"errors": [{"message": "permission denied"}]}
        else:
            response = {"data": self.server.handle_query(request["query"], request.get("variables"))}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())

    def log_message(self, *arguments):
        pass
