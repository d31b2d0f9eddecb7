"""Kill, starve and crowd `train` and `study`, and check that nothing is lost: `scripts/faults.py [KILLS]`."""

from __future__ import annotations

import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from project import PROGRAM

CONFIG = """\
task = { story = "compositional", train_chains = 200, test_chains = 16 }
model = { layers = 2, heads = 2, width = 16, dropout = 0.1 }
train = { epochs = 8, epoch_steps = 20, batch = 16, replay = 0.1 }
strategy = { name = "der", memory = 50 }
record = { inputs = 4, every = 3 }
"""
STUDY = 'seeds = [1, 2]\ntables = ["metrics", "curves", "cosine"]\nbase = "../config.toml"\n'
TEXT_CONFIG = """\
model = { layers = 1, heads = 2, width = 16, positions = 8, dropout = 0.1 }
experience = [{ train = "sums.csv" }, { task = "modular", operation = "subtract", modulus = 7 }]
train = { epochs = 20, batch = 8, replay = 0.1 }
record = { inputs = 4, every = 15, capture = false, evaluate_every = 20 }
"""
SUMS = "prompt,answer\n" + "".join(f"{a} + {b} =, {(a + b) % 7}\n" for a in range(7) for b in range(7))
COMMANDS = {
    "train": ["train", "--config", "config.toml", "--out", "runs/run"],
    "study": ["study", "grid"],
    "text": ["train", "--config", "text.toml", "--out", "runs/run"],
}
PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]


def files(folder: Path) -> dict[Path, bytes]:
    """Every file below a folder, but for locks."""
    found = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in found}


def can_mount() -> bool:
    """Whether a process may have its own mounts, which is how a disk is filled or made read-only."""
    probe = [*PRIVATE_MOUNTS, "mount", "-t", "tmpfs", "none", tempfile.gettempdir()]
    return bool(shutil.which("unshare")) and subprocess.run(probe, capture_output=True).returncode == 0


class Trial:
    """One command, and what it leaves when nothing disturbs it."""

    def __init__(self, command: str, scratch: Path) -> None:
        self.command = [str(PROGRAM), *COMMANDS[command]]
        self.folder = scratch / command
        # A run on text is refused before it fills a disk.
        self.lacking_space = "of disk space" if command == "text" else "No space left"
        self.reset()
        began = time.monotonic()
        self.run(self.command, 0)
        self.seconds = time.monotonic() - began
        self.expected = files(self.folder)

    def reset(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        (self.folder / "grid").mkdir(parents=True)
        (self.folder / "config.toml").write_text(CONFIG)
        (self.folder / "text.toml").write_text(TEXT_CONFIG)
        (self.folder / "sums.csv").write_text(SUMS)
        (self.folder / "grid" / "study.toml").write_text(STUDY)

    def start(self, *more: str) -> subprocess.Popen[str]:
        pipe = subprocess.PIPE
        return subprocess.Popen([*self.command, *more], cwd=self.folder, stdout=pipe, stderr=pipe, text=True)

    def run(self, command: list[str], code: int, words: str = "") -> None:
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=300)
        assert done.returncode == code and words in done.stderr, f"{command}: {done.returncode} {done.stderr}"

    def recover(self) -> None:
        """Whatever was saved opens, and going on gives the bytes of an undisturbed command."""
        for run in self.folder.glob("runs/*/run.toml"):
            listed = subprocess.run(
                [PROGRAM, "list", "--json", "--ckpt", run], capture_output=True, text=True
            )
            assert listed.returncode == 0, listed.stderr
            if '"step"' in listed.stdout:
                self.run([str(PROGRAM), "eval", "--inputs", "8", "--ckpt", str(run)], 0)
        self.run([*self.command, "--resume"], 0)
        found = files(self.folder)
        differing = [name for name in {*found, *self.expected} if found.get(name) != self.expected.get(name)]
        assert not differing, differing
        self.reset()

    def interrupt(self, sent: signal.Signals, moments: random.Random) -> bool:
        """Signals the command at a random moment after it has loaded; says whether it was still at work."""
        process = self.start("--resume")
        while process.poll() is None and not (self.folder / "runs").exists():
            time.sleep(0.001)
        time.sleep(moments.random() ** 2 * self.seconds)
        process.send_signal(sent)
        process.communicate()
        return process.returncode != 0

    def kill(self, kills: int, seed: int = 1) -> None:
        """Half of the kills come after a stop, so that they fall on a run that has saved."""
        moments = random.Random(seed)
        self.reset()
        while kills:
            if moments.random() < 0.5:
                self.interrupt(signal.SIGTERM, moments)
            kills -= self.interrupt(signal.SIGKILL, moments)
            self.recover()

    def starve(self, kilobytes: int) -> None:
        """Runs on a real disk of that size, then moves what is there to one with room."""
        script = (
            'mkdir ../small && mount -t tmpfs -o size="$0"k none ../small && cp -r . ../small && '
            'here=$PWD && cd ../small && "$@"; code=$?; cp -r . "$here"; exit $code'
        )
        self.reset()
        self.run([*PRIVATE_MOUNTS, "sh", "-c", script, str(kilobytes), *self.command], 1, self.lacking_space)
        (self.folder.parent / "small").rmdir()
        self.recover()

    def limit_file_size(self, kilobytes: int) -> None:
        """Like a quota: a write fails in the middle of a file."""

        def limit() -> None:
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (kilobytes * 1024, kilobytes * 1024))

        self.reset()
        done = subprocess.run(self.command, cwd=self.folder, preexec_fn=limit, capture_output=True, text=True)
        assert done.returncode == 1 and "File too large" in done.stderr, done.stderr
        self.recover()

    def make_read_only(self, started: bool) -> None:
        """Runs on a read-only file system, which binds even root."""
        self.reset()
        moments = random.Random(1)
        while started and not self.interrupt(signal.SIGTERM, moments):
            self.reset()
        before = files(self.folder)
        script = 'mount --bind . . && mount -o remount,bind,ro "$PWD" && cd "$PWD" && exec "$@"'
        self.run([*PRIVATE_MOUNTS, "sh", "-c", script, "sh", *self.command, "--resume"], 1, "read-only")
        assert files(self.folder) == before
        self.recover()

    def crowd(self) -> None:
        """Two at once: each either does the work or is turned away."""
        self.reset()
        for process in [self.start("--resume"), self.start("--resume")]:
            _, errors = process.communicate()
            assert process.returncode == 0 or "another process" in errors, errors
        self.recover()


def main(kills: int) -> None:
    """Everything, for each command."""
    with tempfile.TemporaryDirectory() as scratch:
        for command in COMMANDS:
            trial = Trial(command, Path(scratch))
            trial.kill(kills)
            print(f"{command}: survived {kills} kills")
            sizes = [len(content) // 1024 for content in trial.expected.values()]
            for share in (0.1, 0.3, 0.6, 0.9):
                trial.limit_file_size(int(share * max(sizes)))
            for _ in range(5):
                trial.crowd()
            print(f"{command}: survived 4 limits on file size, and a second writer 5 times")
            if not can_mount():
                sys.exit("error: a full or read-only disk needs `unshare` and user namespaces")
            for tenths in range(10):
                # The configs, the examples and the study take 16 kB of it.
                trial.starve(20 + sum(sizes) * tenths // 10)
            trial.make_read_only(started=False)
            trial.make_read_only(started=True)
            print(f"{command}: survived 10 full disks and 2 read-only ones")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
