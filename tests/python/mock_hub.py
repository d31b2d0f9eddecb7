"""A hub on loopback that speaks as the real one does, and fails when told to."""

import hashlib
import http.server
import json
import threading
import time
import urllib.parse
from pathlib import Path
from typing import Any, NamedTuple

MODEL = "me/tiny"


class Request(NamedTuple):
    method: str
    file: str
    start: int
    host: str
    token: str | None


class Hub(http.server.ThreadingHTTPServer):
    """`faults` holds, by method and file, what to do with the next requests: a status, or a fault's name."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.commits: dict[str, dict[str, bytes]] = {}
        self.refs: dict[str, str] = {}
        self.faults: dict[tuple[str, str], list[int | str]] = {}
        self.requests: list[Request] = []
        # A mirror's 404 names neither the commit nor the reason.
        self.is_mirror = False
        # Where the large files are; by default, on this server under another host name.
        self.storage = f"http://localhost:{self.server_port}"
        # A stalled request sets the first, and goes on when the test sets the second.
        self.has_stalled, self.may_go_on = threading.Event(), threading.Event()
        # Until this moment, every request is over the rate limit.
        self.limited_until = 0.0
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stall(self) -> None:
        self.has_stalled.set()
        self.may_go_on.wait(60)

    def handle_error(self, *_: Any) -> None:
        """A client that was stopped has hung up."""

    def publish(self, folder: Path, ref: str = "main") -> str:
        """Makes a commit of a folder's files, and returns its name."""
        commit = self.refs[ref] = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        files = filter(Path.is_file, folder.rglob("*"))
        self.commits[commit] = {str(path.relative_to(folder)): path.read_bytes() for path in files}
        return commit

    def starts(self, file: str) -> list[int]:
        """The first byte of each download of a file."""
        return [request.start for request in self.requests if request[:2] == ("GET", file)]


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Hub

    def log_message(self, *_: Any, **__: Any) -> None:
        pass

    def answer(self, status: int, headers: dict[str, Any], body: bytes = b"") -> None:
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def record(self, file: str) -> int:
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")[0])
        host = self.headers["Host"].split(":")[0]
        self.server.requests.append(Request(self.command, file, start, host, self.headers["Authorization"]))
        return start

    def do_CONNECT(self) -> None:
        """As a proxy, it is itself the other end of every plain tunnel, and hangs up on TLS."""
        self.record(self.path)
        self.answer(200, {})
        self.close_connection = self.connection.recv(1, 2) == b"\x16"

    def list_folder(self) -> None:
        """Each page has one entry, so that a client has to follow the links."""
        address = urllib.parse.urlsplit(self.path)
        revision, _, folder = map(urllib.parse.unquote, address.path.partition("/tree/")[2].partition("/"))
        self.record(f"{folder}/")
        if faults := self.server.faults.get(("GET", f"{folder}/")):
            return self.answer(int(faults.pop(0)), {"Retry-After": 0})
        files = self.server.commits[self.server.refs.get(revision, revision)]
        paths = sorted(path for path in files if path.startswith(f"{folder}/"))
        if not paths:
            return self.answer(404, {"X-Error-Code": "EntryNotFound"})
        page = int(urllib.parse.parse_qs(address.query).get("cursor", ["0"])[0])
        link = {"Link": f'<{self.server.endpoint}{address.path}?cursor={page + 1}>; rel="next"'}
        entry = {"type": "file", "path": paths[page], "size": len(files[paths[page]]), "oid": "0" * 40}
        return self.answer(200, link if paths[page + 1 :] else {}, json.dumps([entry]).encode())

    def do_GET(self) -> None:
        if self.path.startswith(f"/api/models/{MODEL}/tree/"):
            return self.list_folder()
        model, _, rest = self.path[1:].partition("/resolve/")
        revision, _, file = map(urllib.parse.unquote, rest.partition("/"))
        commit = self.server.refs.get(revision, revision)
        if model == "old-name":
            return self.answer(307, {"Location": f"/{MODEL}/resolve/{rest}"})
        is_large = file.endswith(".safetensors")
        is_redirect = is_large and model == MODEL
        start = self.record("redirect" if is_redirect and self.command == "GET" else file)
        faults = [] if is_redirect and self.command == "GET" else self.server.faults.get((self.command, file))
        fault = faults.pop(0) if faults else None
        if isinstance(fault, int):
            return self.answer(fault, {"Retry-After": 0})
        if fault == "silent":
            self.server.stall()
        if isinstance(fault, str) and fault.startswith("limited for "):
            self.server.limited_until = time.monotonic() + float(fault.split()[2])
        if (seconds := self.server.limited_until - time.monotonic()) > 0:
            return self.answer(429, {"RateLimit": f'"resolvers";r=0;t={int(seconds)}'})
        if model not in (MODEL, "storage"):
            return self.answer(401, {"X-Error-Code": "RepoNotFound"})
        if commit not in self.server.commits:
            return self.answer(404, {} if self.server.is_mirror else {"X-Error-Code": "RevisionNotFound"})
        headers: dict[str, Any] = {"X-Repo-Commit": commit}
        if (body := self.server.commits[commit].get(file)) is None:
            headers["X-Error-Code"] = "EntryNotFound"
            return self.answer(404, {} if self.server.is_mirror else headers)
        if is_redirect:
            headers |= {"X-Linked-Etag": f'"{hashlib.sha256(body).hexdigest()}"', "X-Linked-Size": len(body)}
            storage = f"{self.server.storage}/storage/resolve/{commit}/{file}"
            return self.answer(302, headers | {"Location": storage})
        headers["ETag"] = '"' + hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest() + '"'
        if fault == "no ranges":
            start = 0
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
        headers["Content-Length"], body = len(body) - start, body[start:]
        if fault == "cut":
            body, self.close_connection = body[:1000], True
        if fault == "stall":
            self.answer(206 if start else 200, headers, body[:1000])
            self.server.stall()
            self.wfile.write(body[1000:])
            return None
        if fault == "corrupt":
            body = body[:-1] + bytes([body[-1] ^ 1])
        return self.answer(206 if start else 200, headers, body)

    def do_HEAD(self) -> None:
        self.do_GET()
