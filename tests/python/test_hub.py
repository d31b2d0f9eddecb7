"""Fetching models from a mock hub into the cache that Python's client shares."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import huggingface_hub
from mock_hub import MODEL, Hub
from project import PROGRAM
from test_hugging_face import Case

WEIGHTS = "model.safetensors"
# Loads the model again and again, as in a notebook, and says how each attempt ended.
NOTEBOOK = f"""
import signal
import lego_interp

signal.signal(signal.SIGINT, signal.default_int_handler)
while True:
    try:
        lego_interp.load("hf:{MODEL}")
    except KeyboardInterrupt:
        print("stopped", flush=True)
    else:
        break
"""


class Fetching(Case):
    def setUp(self) -> None:
        super().setUp()
        self.hub = self.serve()
        self.make("model")
        self.commit = self.hub.publish(self.folder / "model")
        self.cache = self.folder / "home" / "hub"
        self.cached = self.cache / "models--me--tiny"
        self.variables = {"HF_ENDPOINT": self.hub.endpoint, "HF_HOME": str(self.folder / "home")}
        # A port of our own on which nothing listens.
        closed = self.enterContext(socket.socket())
        closed.bind(("127.0.0.1", 0))
        self.closed = f"127.0.0.1:{closed.getsockname()[1]}"

    def serve(self) -> Hub:
        hub = Hub()
        self.addCleanup(hub.server_close)
        self.addCleanup(hub.shutdown)
        self.addCleanup(hub.may_go_on.set)
        return hub

    def start(self, *line: str) -> "subprocess.Popen[str]":
        variables = self.variables | {"PYTHONPATH": os.pathsep.join(sys.path)}
        job = subprocess.Popen(
            line,
            cwd=self.folder,
            env=variables,
            stdout=subprocess.PIPE,
            text=True,
            # A test that runs in the background would pass on that it ignores Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.enterContext(job)
        self.addCleanup(job.kill)
        return job

    def partial_files(self) -> list[Path]:
        return list(self.cached.glob("blobs/*.incomplete"))

    def wait_for_the_stall(self, partial_bytes: int = 0) -> None:
        self.assertTrue(self.hub.has_stalled.wait(60))
        self.hub.has_stalled.clear()
        end = time.monotonic() + 20
        while partial_bytes and partial_bytes not in [path.stat().st_size for path in self.partial_files()]:
            self.assertLess(time.monotonic(), end)
            time.sleep(0.02)

    def imports(self, source: str = MODEL, **variables: str) -> Any:
        shutil.rmtree(self.folder / "run", ignore_errors=True)
        line = [str(PROGRAM), "import", source, "--out", "run", "--json"]
        environment = self.variables | variables
        done = subprocess.run(line, cwd=self.folder, env=environment, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        return json.loads(done.stdout)

    def fails(self, *words: str, source: str = MODEL, **variables: str) -> None:
        self.assert_fails(["import", source, "--out", "new"], *words, **self.variables | variables)

    def python_fetches(self, *files: str) -> None:
        for file in files:
            huggingface_hub.hf_hub_download(MODEL, file, cache_dir=self.cache, endpoint=self.hub.endpoint)

    def assert_has_the_weights(self) -> None:
        cached = (self.cached / "snapshots" / self.commit / WEIGHTS).read_bytes()
        self.assertEqual(cached, self.hub.commits[self.commit][WEIGHTS])
        self.assertEqual(self.partial_files(), [])

    def test_python_uses_our_copy_and_we_ask_nothing_twice(self) -> None:
        for self.hub.is_mirror in [False, True]:
            shutil.rmtree(self.cache, ignore_errors=True)
            self.assertEqual(self.imports()["commit"], self.commit)
            self.hub.requests.clear()
            self.imports()
            self.assertEqual(self.hub.requests, [])
        self.assertEqual(huggingface_hub.scan_cache_dir(self.cache).warnings, [])
        absent = huggingface_hub.try_to_load_from_cache(MODEL, "adapter_config.json", self.cache)
        self.assertIs(absent, huggingface_hub._CACHED_NO_EXIST)
        # Even without the links, Python finds the blobs.
        shutil.rmtree(self.cached / "snapshots")
        self.python_fetches(*self.hub.commits[self.commit])
        self.assertEqual({request.method for request in self.hub.requests}, {"HEAD"})
        self.assert_has_the_weights()

    def test_we_use_pythons_copy_and_complete_it(self) -> None:
        self.python_fetches("config.json", "tokenizer.json", "tokenizer_config.json")
        self.fails(f"{WEIGHTS} is not in Hugging Face's cache", "HF_HUB_OFFLINE", HF_HUB_OFFLINE="1")
        self.imports()
        self.assertEqual([self.hub.starts(file) for file in ["tokenizer.json", WEIGHTS]], [[0], [0]])

    def test_pythons_whole_copy_opens_without_the_hub(self) -> None:
        self.python_fetches(*self.hub.commits[self.commit])
        self.imports(HF_ENDPOINT=f"http://{self.closed}")
        self.assertFalse((self.cached / ".no_exist").exists())
        # Python does not fetch an adapter unless it has peft.
        self.hub.commits[self.commit]["adapter_config.json"] = b"{}"
        self.fails("holds an adapter")

    def test_a_saved_repair_has_every_chat_template(self) -> None:
        self.make("language", "BertForMaskedLM")
        commit, folder = self.hub.publish(self.folder / "language"), "additional_chat_templates"
        templates = {f"{folder}/{name}.jinja": name.encode() for name in ["rag", "tool use #2", "tools"]}
        (self.folder / "old.txt").write_text("a b c d\ne f g h\n")
        diff = ["diff", "language", f"hf:{MODEL}", "--text-file=old.txt", "--restore=L0MLP"]

        def saved_templates(name: str, **variables: str) -> dict[str, bytes]:
            line, environment = [str(PROGRAM), *diff, f"--save={name}"], self.variables | variables
            done = subprocess.run(line, cwd=self.folder, env=environment, capture_output=True, text=True)
            self.assertEqual(done.returncode, 0, done.stderr)
            paths = (self.folder / name).glob(f"{folder}/*")
            return {f"{folder}/{path.name}": path.read_bytes() for path in paths}

        self.assertEqual(saved_templates("none"), {})
        self.hub.commits[commit] |= templates
        listed = huggingface_hub.HfApi(self.hub.endpoint).list_repo_tree(MODEL, folder)
        self.assertEqual([entry.path for entry in listed], list(templates))
        self.python_fetches(f"{folder}/rag.jinja")
        self.hub.faults = {("GET", f"{folder}/"): [503]}
        self.assertEqual(saved_templates("all"), templates)
        self.hub.faults = {("GET", f"{folder}/"): [403]}
        self.assert_fails([*diff, "--save=new"], folder, "status 403", "HF_HUB_OFFLINE", **self.variables)
        self.assertEqual(saved_templates("offline", HF_HUB_OFFLINE="1"), templates)

    def test_branches_tags_commits_and_a_newer_main(self) -> None:
        self.imports()
        self.make("shallow", num_hidden_layers=2)
        newer = self.hub.publish(self.folder / "shallow")
        self.hub.refs |= {"v2": newer, "refs/pr/1": newer}
        layers = {MODEL: 4, f"{MODEL}@v2": 2, f"{MODEL}@refs/pr/1": 2, f"{MODEL}@{self.commit}": 4}
        self.assertEqual({name: self.imports(name)["model"]["layers"] for name in layers}, layers)
        (self.cached / "refs" / "main").unlink()
        self.assertEqual(self.imports()["commit"], newer)
        self.assertEqual(self.imports("old-name")["commit"], newer)
        self.fails("no revision `v3`", source=f"{MODEL}@v3")
        self.fails("is no revision", source=f"{MODEL}@../main")
        self.fails("no such model", source="me/typo")
        shutil.copytree(self.folder / "model", self.folder / MODEL)
        self.assertEqual([self.imports(name)["commit"] for name in [MODEL, f"hf:{MODEL}"]], [None, newer])

    def test_a_refusal_is_never_read_as_absent(self) -> None:
        files = ["adapter_config.json", "tokenizer_config.json", "special_tokens_map.json", WEIGHTS]
        for file in files:
            shutil.rmtree(self.cache, ignore_errors=True)
            for status in [401, 403, 500]:
                self.hub.faults = {("HEAD", file): [status] * 9}
                self.fails(file, f"status {status}")
                self.assertFalse((self.cached / ".no_exist" / self.commit / file).exists())
        self.hub.faults = {("GET", WEIGHTS): [403]}
        self.fails(f"refuses {WEIGHTS}", "HF_TOKEN")

    def test_a_commit_that_is_gone_has_no_absent_files(self) -> None:
        self.python_fetches("config.json")
        self.hub.publish(self.folder / "model")
        del self.hub.commits[self.commit]
        for self.hub.is_mirror in [False, True]:
            self.fails("no longer has", str(Path("refs") / "main"))
        self.assertFalse((self.cached / ".no_exist").exists())
        (self.cached / "refs" / "main").unlink()
        self.imports()

    def test_a_busy_hub_is_asked_again_and_a_cut_download_resumed(self) -> None:
        self.hub.faults = {("HEAD", "config.json"): [429], ("GET", WEIGHTS): [503, "cut", "cut", 403]}
        self.fails("refuses")
        self.imports()
        self.assertEqual(self.hub.starts(WEIGHTS), [0, 0, 1000, 2000, 2000])
        self.assert_has_the_weights()

    def test_a_server_without_ranges_starts_again(self) -> None:
        self.hub.faults = {("GET", WEIGHTS): ["cut", "no ranges"]}
        self.imports()
        self.assertEqual(self.hub.starts(WEIGHTS), [0, 1000])
        self.assert_has_the_weights()

    def test_wrong_bytes_never_reach_the_cache(self) -> None:
        for file in ["tokenizer.json", WEIGHTS]:
            self.hub.faults = {("GET", file): ["corrupt"] * 3}
            self.fails(file, "digest")
            self.assertFalse((self.cached / "snapshots" / self.commit / file).exists())
        self.imports()
        self.assert_has_the_weights()

    def test_jobs_that_start_together_download_once(self) -> None:
        lines = [[str(PROGRAM), "import", MODEL, "--out", f"run{number}"] for number in range(3)]
        self.hub.faults = {("GET", WEIGHTS): ["cut"]}
        quiet = subprocess.DEVNULL
        jobs = [subprocess.Popen(line, cwd=self.folder, env=self.variables, stdout=quiet) for line in lines]
        self.assertEqual([job.wait() for job in jobs], [0, 0, 0])
        self.assertEqual(self.hub.starts(WEIGHTS), [0, 1000])

    def test_paths_are_expanded_and_the_token_stays_with_the_hub(self) -> None:
        self.cache.mkdir(parents=True)
        (self.folder / "home" / "token").write_text("secret\n")
        self.imports(HF_HOME="~/home", HOME=str(self.folder))
        tokens = {(request.host, request.token) for request in self.hub.requests}
        self.assertEqual(tokens, {("127.0.0.1", "Bearer secret"), ("localhost", None)})
        self.imports(HF_HOME="elsewhere", HF_HUB_CACHE="${WORK}/hub", WORK="home", HF_HUB_OFFLINE="1")
        self.fails("set HF_HUB_CACHE", HF_HUB_CACHE="home/token")

    def test_the_token_is_not_sent_to_another_port_of_the_host(self) -> None:
        storage = self.serve()
        storage.commits, self.hub.storage = self.hub.commits, storage.endpoint
        self.imports("old-name", HF_TOKEN="secret")
        self.assertEqual({request.token for request in self.hub.requests}, {"Bearer secret"})
        self.assertEqual(
            [(request.host, request.token) for request in storage.requests], [("127.0.0.1", None)]
        )

    def test_a_rate_limit_is_waited_out(self) -> None:
        self.hub.faults = {
            ("HEAD", "config.json"): ["limited for 1.9"],
            ("GET", WEIGHTS): ["limited for 0.9"],
        }
        self.imports()
        self.assertEqual([request[:2] for request in self.hub.requests].count(("HEAD", "config.json")), 2)
        self.assertEqual([self.hub.starts(file) for file in ["redirect", WEIGHTS]], [[0, 0], [0, 0]])
        shutil.rmtree(self.cache)
        self.hub.faults = {("HEAD", "config.json"): ["limited for 86400"]}
        self.fails("too many requests", "try again in 86400 s")

    def test_jobs_whose_locks_hold_nobody_back_leave_the_right_bytes(self) -> None:
        self.hub.faults = {("GET", WEIGHTS): ["stall"]}
        first = self.start(str(PROGRAM), "import", MODEL, "--out", "first")
        self.wait_for_the_stall(1000)
        # The second job makes a new lock file, and so gets the lock too, as it would on Lustre.
        shutil.rmtree(self.cache / ".locks")
        self.imports()
        self.hub.may_go_on.set()
        status = first.wait(60)
        self.assert_has_the_weights()
        self.assertEqual(status, 0)

    def test_ctrl_c_stops_a_stalled_download_which_is_then_resumed(self) -> None:
        def stops(job: "subprocess.Popen[str]") -> None:
            assert job.stdout
            start = time.monotonic()
            job.send_signal(signal.SIGINT)
            job.stdout.readline()
            self.assertLess(time.monotonic() - start, 1)
            self.assertFalse((self.cached / "snapshots" / self.commit / WEIGHTS).exists())

        self.hub.faults = {("HEAD", "config.json"): ["silent"], ("GET", WEIGHTS): ["stall"] * 3}
        notebook = self.start(sys.executable, "-c", NOTEBOOK)
        for partial_bytes in [0, 1000]:
            self.wait_for_the_stall(partial_bytes)
            stops(notebook)
        self.wait_for_the_stall(2000)
        notebook.kill()
        program = self.start(str(PROGRAM), "import", MODEL, "--out", "first")
        self.wait_for_the_stall(3000)
        # A notebook that waits for the program's lock can be stopped too.
        self.hub.requests.clear()
        notebook = self.start(sys.executable, "-c", NOTEBOOK)
        while notebook.poll() is None and ("HEAD", WEIGHTS) not in [one[:2] for one in self.hub.requests]:
            time.sleep(0.02)
        time.sleep(0.2)
        stops(notebook)
        notebook.kill()
        stops(program)
        self.imports()
        self.assertEqual(self.hub.starts(WEIGHTS), [3000])
        self.assert_has_the_weights()

    def test_the_schemes_own_proxy_comes_before_all_proxy(self) -> None:
        socks, proxy = f"socks5://{self.closed}", self.hub.endpoint
        self.fails("cannot fetch", HF_ENDPOINT=f"https://{self.closed}", ALL_PROXY=socks, HTTPS_PROXY=proxy)
        self.assertEqual(self.hub.requests[0][:2], ("CONNECT", self.closed))
        self.hub.requests.clear()
        self.fails("ALL_PROXY names a SOCKS proxy", "HTTP_PROXY", ALL_PROXY=socks)
        self.assertEqual(self.hub.requests, [])
        self.imports(HF_ENDPOINT=f"http://{self.closed}", ALL_PROXY=socks, http_proxy=proxy)
        shutil.rmtree(self.cache)
        self.imports(HTTP_PROXY=f"http://{self.closed}", NO_PROXY="localhost, 127.0.0.1")
