import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import tomli_w

HERE = Path(__file__).parent
QUICK = {"gpus": "none", "blocks": 2, "seconds": 0.3, "settle": 0}


class Bench:
    """Runs `rungkit bench` on a plan in a folder of its own, and reads the kit."""

    def __init__(self, folder):
        self.folder, self.plan, self.kit = folder, folder / "plan.toml", folder / "kit"

    def write(self, lane, arms=(), **top):
        document = {**QUICK, **top, "lanes": [{"name": "main", **lane}], "arms": list(arms) or None}
        given = {key: value for key, value in document.items() if value is not None}
        self.plan.write_text(tomli_w.dumps(given), encoding="utf-8")
        return self.plan

    def start(self, *flags, beside=(), status=0, env=None):
        """Returns what it printed, with runs of white space as one."""
        command = [*beside, sys.executable, "-m", "rungkit", "bench", self.plan, "-o", self.kit, *flags]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=240, env=env)
        said = " ".join((done.stdout + done.stderr).split())
        assert done.returncode == status and "Traceback" not in said, said
        return said

    def __call__(self, lane, arms=(), status=0, **top):
        self.write(lane, arms, **top)
        return self.start(status=status)

    def rows(self, rungs="*"):
        files = sorted(self.kit.glob(f"rungs/{rungs}/raw.jsonl"))
        return [json.loads(line) for file in files for line in file.read_text(encoding="utf-8").splitlines()]

    def summaries(self, rungs="*"):
        return [json.loads(file.read_bytes()) for file in sorted(self.kit.glob(f"rungs/{rungs}/summary.json"))]

    def info(self):
        return json.loads((self.kit / "kit.json").read_bytes())

    def all_text(self):
        return "".join(file.read_text(encoding="utf-8") for file in self.kit.rglob("*") if file.is_file())


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.fixture
def stand_in():
    """Starts a stand-in server of this folder, and returns its URL."""
    started = []

    def start(name, *args):
        started.append(subprocess.Popen([sys.executable, HERE / f"stand_in_{name}.py", *args], stdout=subprocess.PIPE))
        return started[-1].stdout.readline().decode().strip()

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def rig(corpus):
    """The start of a command line that runs beside modelled cards, and the URL of the rig's own server."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    return [sys.executable, corpus / "rig" / "rig.py", "--port", port], f"http://127.0.0.1:{port}"
