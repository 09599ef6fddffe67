import io
from dataclasses import dataclass

import polars as pl
import pytest
from hypothesis import HealthCheck, settings

import acledbias as ab
from acledbias.cli import run
from tests.helpers import CAMEROON, SHARED

pytest_plugins = ["tests.tiny_models", "tests.servers"]
settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _apart_from_the_user(monkeypatch, tmp_path):
    for name in ("ACLEDBIAS_STORE", "OPENAI_API_KEY", "OLLAMA_API_KEY", "OLLAMA_HOST", "RAY_ADDRESS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("../shared, with the real excerpts and the paper's outputs, is absent")
    return SHARED


@pytest.fixture
def store(tmp_path):
    return ab.Store(tmp_path / "store")


@pytest.fixture(scope="session")
def export():
    return ab.synthetic_events(600, seed=1)


@pytest.fixture
def filled(store, export):
    store.ingest(export)
    return store


@pytest.fixture(scope="session")
def paper(shared, tmp_path_factory):
    """A store with all of the authors' recorded outputs."""
    store = ab.Store(tmp_path_factory.mktemp("paper"))
    for file, strategy in (("zero_shot", "zero-shot"), ("few_shot_3", "3-shot"), ("few_shot_5", "5-shot")):
        store.import_predictions(CAMEROON / f"{file}.csv", country="Cameroon", strategy=strategy)
    store.import_trials(CAMEROON / "trials.csv")
    store.import_rationales(CAMEROON / "rationales.csv")
    return store


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def table(self):
        return pl.read_csv(io.StringIO(self.out), infer_schema_length=None)


@pytest.fixture
def cli(capsys, store):
    def command(*arguments, status=0):
        capsys.readouterr()
        outcome = Outcome(run(["--store", str(store.path), *map(str, arguments)]), *capsys.readouterr())
        assert outcome.status == status, outcome.err
        assert "Traceback" not in outcome.err
        return outcome

    return command
