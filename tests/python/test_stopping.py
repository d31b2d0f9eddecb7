"""A command that is stopped while it builds a folder leaves nothing behind."""

import os
import signal
import socket
import subprocess

from project import PROGRAM
from tiny_models import Case

SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


class Stopping(Case):
    def start_import(self, ignored: signal.Signals | None = None) -> subprocess.Popen[bytes]:
        """An import that has made its hidden folder, and waits for a hub of ours that never answers."""

        def set_signals() -> None:
            for number in SIGNALS:
                signal.signal(number, signal.SIG_IGN if number == ignored else signal.SIG_DFL)

        hub = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        hub.settimeout(60)
        variables = {
            name: value
            for name, value in os.environ.items()
            if "HF_" not in name and "proxy" not in name.lower()
        } | {"HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}", "HF_HOME": str(self.folder / "cache")}
        self.work = self.folder / "work"
        self.work.mkdir(exist_ok=True)
        line = [PROGRAM, "import", "hf:some/model", "--out", "new/imported"]
        program = subprocess.Popen(line, cwd=self.work, env=variables, preexec_fn=set_signals)
        self.addCleanup(program.wait)
        self.addCleanup(program.kill)
        self.enterContext(hub.accept()[0])
        self.assertTrue(any(self.work.rglob(".unfinished-*")))
        return program

    def test_a_signal_leaves_no_hidden_folder(self) -> None:
        for number in SIGNALS:
            with self.subTest(number.name):
                program = self.start_import()
                program.send_signal(number)
                self.assertEqual(program.wait(30), -number)
                self.assertEqual(list(self.work.iterdir()), [])

    def test_a_signal_that_was_ignored_stays_ignored(self) -> None:
        program = self.start_import(ignored=signal.SIGHUP)
        program.send_signal(signal.SIGHUP)
        program.send_signal(signal.SIGTERM)
        self.assertEqual(program.wait(30), -signal.SIGTERM)
