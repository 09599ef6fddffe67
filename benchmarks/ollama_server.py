"""An Ollama server of our own, on loopback, for the tests and the benchmarks."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory


def find_ollama():
    return shutil.which("ollama", path=Path(__file__).parents[1] / ".tools/bin") or shutil.which("ollama")


@dataclass
class Ollama:
    url: str
    environment: dict

    def create(self, name, folder):
        """Import a Hugging Face folder, with its own Modelfile or else the ChatML template."""
        with TemporaryDirectory() as scratch:
            copy = Path(shutil.copytree(folder, Path(scratch, "model")))
            if not (copy / "Modelfile").exists():
                turns = (
                    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end "
                    "}}<|im_start|>assistant\n"
                )
                (copy / "Modelfile").write_text(f'FROM .\nTEMPLATE """{turns}"""\n')
            subprocess.run(
                [find_ollama(), "create", name, "-f", copy / "Modelfile"],
                env=self.environment,
                check=True,
                capture_output=True,
            )


@contextmanager
def ollama_server(**settings):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with TemporaryDirectory() as home:
        environment = {
            **os.environ,
            **settings,
            "HOME": home,
            "OLLAMA_MODELS": home,
            "OLLAMA_HOST": f"127.0.0.1:{port}",
            "OLLAMA_NO_CLOUD": "1",
        }
        with subprocess.Popen(
            [find_ollama(), "serve"],
            env=environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as process:
            try:
                for _ in range(300):
                    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                        break
                    time.sleep(0.1)
                yield Ollama(f"http://127.0.0.1:{port}", environment)
            finally:
                os.killpg(process.pid, signal.SIGKILL)
