"""The `hf:` backend on Ray Data. Each worker gets whole windows, so the batches are those of a local run."""

import logging
import os
import site
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import polars as pl

from acledbias.errors import ModelError, first_line, needs_extra
from acledbias.models.hf import HuggingFaceBackend
from acledbias.models.prompts import Prompt
from acledbias.models.protocol import ModelOptions
from acledbias.progress import log


class _Worker:
    def __init__(self, name: str, options: ModelOptions, prompt: Prompt, fingerprint: str) -> None:
        self._backend, self._prompt = HuggingFaceBackend(name, options), prompt
        if self._backend.fingerprint() != fingerprint:
            raise ModelError(f"A Ray worker has other files for {name} than this machine has.")

    def __call__(self, window: Any) -> Iterator[Any]:
        for start, texts in zip(window["start"].to_pylist(), window["texts"].to_pylist(), strict=True):
            for batch in self._backend.answer(self._prompt, [texts]):
                yield batch.with_columns(pl.col("index") + start).to_arrow()


class RayBackend(HuggingFaceBackend):
    def __init__(self, name: str, options: ModelOptions) -> None:
        super().__init__(name, options)
        self._name = self.checkpoint.portable_name(name)

    def answer(self, prompt: Prompt, windows: Iterable[list[str]]) -> Iterator[pl.DataFrame]:
        windows = list(windows)
        starts = accumulate(map(len, windows), initial=0)
        items = [{"start": start, "texts": texts} for start, texts in zip(starts, windows, strict=False)]
        with _cluster() as ray:
            cpus, gpus = (int(ray.cluster_resources().get(kind, 0)) for kind in ("CPU", "GPU"))
            workers = min(self.options.get("workers") or gpus or len(ray.nodes()), len(items), gpus or cpus)
            smallest = min(int(node["Resources"]["CPU"]) for node in ray.nodes() if node["Resources"].get("CPU"))
            answers = ray.data.from_items(items, override_num_blocks=len(items)).map_batches(
                _Worker,
                fn_constructor_args=(self._name, self.options, prompt, self.fingerprint()),
                batch_size=1,
                batch_format="pyarrow",
                compute=ray.data.ActorPoolStrategy(size=workers, max_tasks_in_flight_per_actor=1),
                num_cpus=min(cpus // workers, smallest),
                num_gpus=min(gpus, 1),
            )
            try:
                for batch in answers.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
                    yield pl.DataFrame(batch)
            except ray.exceptions.RayError as error:
                raise ModelError(
                    f"A Ray worker failed: {str(error).strip().splitlines()[-1] or first_line(error)}"
                ) from error


@contextmanager
def _cluster() -> Iterator[Any]:
    """The cluster that is connected or that $RAY_ADDRESS names, else one on this machine's loopback."""
    with needs_extra("ray"):
        # Ray reads this as it is imported; without it, a new cluster listens on every interface.
        with patch.dict(os.environ, {} if os.environ.get("RAY_ADDRESS") else _LOOPBACK):
            import ray
        import ray.data
    if ray.is_initialized():
        yield ray
        return
    with TemporaryDirectory() as home:
        if os.environ.get("RAY_ADDRESS"):
            ray.init(logging_level=logging.ERROR)
        else:
            log.info("Starting Ray on this machine. Set RAY_ADDRESS to use a cluster.")
            with patch.dict(os.environ, _private_environment(Path(home))):
                ray.init("local", include_dashboard=False, logging_level=logging.ERROR, _node_ip_address="127.0.0.1")
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        try:
            yield ray
        finally:
            ray.shutdown()


_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def _private_environment(home: Path) -> dict[str, str]:
    """Even with usage reports off, Ray calls cloud metadata services unless its home has this file."""
    from huggingface_hub.constants import HF_HOME

    (home / "ray_bootstrap_config.yaml").write_text("{}")
    homes = {"HOME": str(home), "USERPROFILE": str(home), "HF_HOME": HF_HOME, "PYTHONUSERBASE": site.getuserbase()}
    return _LOOPBACK | homes | {"RAY_USAGE_STATS_ENABLED": "0"}
