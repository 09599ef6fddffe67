"""Asking a model for what the store lacks, and storing each batch as it comes."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Unpack

import polars as pl

from acledbias.data.files import PathLike
from acledbias.errors import InputError, check_choice
from acledbias.models import Backend, Model, ModelOptions, open_backend
from acledbias.models.prompts import NOTE, Prompt, build_prompt, shots_of, strategy_name
from acledbias.models.protocol import answer_schema, digest
from acledbias.models.specs import model_name
from acledbias.pipeline.alarms import ALARM
from acledbias.pipeline.examples import DEFAULT_POOL, example_pool
from acledbias.pipeline.runs import current_runs, new_run_id, record_run
from acledbias.progress import Estimate, log, progress_bar
from acledbias.results import ALL, with_constants
from acledbias.store import StoreFolder, Transaction, merge, writing
from acledbias.store.folder import partition_folder
from acledbias.text import stable_hash, without_tags

UNTAGGED = "+untagged"
_PROMPT_CHARACTERS = 80  # What a note costs beyond its own length.
_SLOW_WRITE = 0.05
_SETTLED = pl.col("retry").is_null()
_KEY = pl.coalesce("edit_key", "event_key").alias("key")


class Asking(ModelOptions, total=False):
    strategy: str | PathLike
    """"zero-shot", "1-shot" to "5-shot", "explainable", or a template file."""
    answer: str
    """"probabilities" (the default) or "json"."""
    strip_tags: bool
    """Show the model the notes without ACLED's tags, as new reports are."""
    examples: str
    """The name of the pool of few-shot examples."""
    name: str | None
    """The model's name in the store; by default its spec."""


def model_options(asking: Asking) -> ModelOptions:
    for option in asking:
        check_choice("option", option, Asking.__annotations__)
    return {name: value for name, value in asking.items() if name in ModelOptions.__annotations__}  # type: ignore[return-value]


@dataclass(frozen=True)
class RunSummary:
    """Of the texts asked for: those the model answered now, those already known, and those with no label."""

    computed: int
    reused: int
    invalid: int

    def __str__(self) -> str:
        return f"{self.computed:,} computed, {self.reused:,} already known, {self.invalid:,} without a valid answer."


@dataclass(frozen=True)
class Asker:
    """One model with one prompt, and the names that their answers are stored under."""

    store: StoreFolder
    backend: Backend
    prompt: Prompt
    model: str
    strategy: str
    fingerprint: str
    examples: pl.DataFrame
    texts_ahead: int = 0
    """How many more texts a later stage will ask for, for the estimate of the time."""

    @classmethod
    def open(cls, store: StoreFolder, model: Model, **asking: Unpack[Asking]) -> "Asker":
        strategy, answer = asking.get("strategy", "zero-shot"), asking.get("answer", "probabilities")
        strip_tags, pool, name = (
            asking.get("strip_tags", False),
            asking.get("examples", DEFAULT_POOL),
            asking.get("name"),
        )
        label, shots, name = strategy_name(strategy, answer), shots_of(strategy), name or model_name(model)
        if name == ALL:
            raise InputError(f"The model name {ALL!r} stands for all models pooled. Choose another.")
        partition_folder("model", name)
        backend = open_backend(model, **model_options(asking))
        if label != "zero-shot" and not backend.takes_prompts:
            raise InputError(f"{name} takes no prompt, so it has no strategy but zero-shot.")
        examples = example_pool(store, pool, shots)
        shown = examples.filter(pl.col("shot") <= shots)
        text = without_tags(pl.col("example_text")) if strip_tags else pl.col("example_text")
        prompt = build_prompt(store.taxonomy, strategy, answer, shown.select(text, "example_label").rows())
        label += f"@{pool}" * bool(shots and pool != DEFAULT_POOL) + UNTAGGED * strip_tags
        return cls(store, backend, prompt, name, label, "", examples).with_prompt(prompt, label)

    def with_prompt(self, prompt: Prompt, strategy: str) -> "Asker":
        asked = (
            (prompt.messages(NOTE), prompt.form, prompt.words, prompt.lead_in) if self.backend.takes_prompts else None
        )
        return replace(
            self,
            prompt=prompt,
            strategy=strategy,
            fingerprint=digest(self.backend.fingerprint(), asked, *[self.model] * self.backend.is_known_by_name),
        )

    @property
    def partition(self) -> dict[str, str]:
        return {"model": self.model, "strategy": self.strategy}

    def unseen(self, events: pl.DataFrame) -> pl.DataFrame:
        """Without the events that the model was trained on or is shown as examples, by id or by text."""
        seen = pl.concat([self.backend.trained_on(), self.examples.select("event_key", "text_hash")])
        if seen.is_empty():
            return events
        # A copy of a note with other tags is the same text.
        bare, texts = stable_hash(without_tags(pl.col("notes"))), seen["text_hash"].implode()
        kept = events.filter(~(pl.col("event_key").is_in(seen["event_key"].drop_nulls().implode()) | bare.is_in(texts)))
        if kept.height < events.height:
            log.info(
                f"{events.height - kept.height:,} events are left out, since {self.model} has seen them as "
                "examples or in training."
            )
        return kept

    def shown(self, text: pl.Expr) -> pl.Expr:
        return without_tags(text) if self.strategy.endswith(UNTAGGED) else text

    def ask(self, requests: pl.DataFrame, command: str, sample: str | None) -> tuple[pl.DataFrame, RunSummary]:
        """Answer each request's `text`, and return the requests with their answers.

        A request has `country`, `event_id`, `event_key`, `text_hash` and, for an edit, `edit_key`.
        """
        if "edit_key" not in requests.columns:
            requests = requests.with_columns(edit_key=pl.lit(None, pl.UInt64))
        requests = requests.with_columns(_KEY, _shown=self.shown(pl.col("text")))
        requests = requests.with_columns(input_hash=stable_hash(pl.col("_shown")))
        with self.store.reading():
            self._check_not_imported()
            done = self._answers(self.store.scan("predictions", **self.partition)).filter(_SETTLED)
            waiting = requests.join(done.select(_KEY, "text_hash").collect(), on=["key", "text_hash"], how="anti")
            cached = self._cached(waiting)
            subject = self.subject(sample, requests["country"] if sample == ALL else ())
            is_recorded = self.has_run(command, subject)
        run_id, unstored = new_run_id(), waiting.drop("text", "_shown")
        is_first_write = True

        def keep(answers: pl.DataFrame) -> None:
            nonlocal is_first_write
            with writing(self.store) as transaction:
                self._retire_others(transaction)
                transaction.add("predictions", self.stamped(unstored.join(answers, on="input_hash"), run_id))
                merge(transaction, "predictions", replace_whole=True)
                if is_first_write:
                    record_run(transaction, run_id, command, subject, texts=requests.height)
            is_first_write = False

        if cached.height or (waiting.is_empty() and not is_recorded):
            keep(cached)
        computed = self._compute(requests, waiting.join(cached, on="input_hash", how="anti"), keep, command)
        with self.store.reading():
            answers = (
                self._answers(self.store.scan("predictions", **self.partition)).select(_KEY, *self._columns).collect()
            )
        answered = requests.join(answers, on="key", how="left", maintain_order="left")
        if failed := answered["retry"].count():
            log.warning(f"{failed:,} requests failed and count as invalid. Run the command again to retry them.")
        summary = RunSummary(computed, requests.height - computed, answered["predicted"].null_count())
        return answered.drop("key", "input_hash", "_shown"), summary

    def stamped(self, rows: pl.DataFrame, run_id: str) -> pl.DataFrame:
        return with_constants(rows, **self.partition, fingerprint=self.fingerprint, run_id=run_id)

    def subject(self, sample: str | None, countries: Iterable[str] = ()) -> pl.DataFrame:
        """What `runs` records of a run. One on all events may have covered only some countries."""
        places = pl.Series("country", countries, pl.String).unique()
        about = places.to_frame() if len(places) else pl.DataFrame({"country": [None]}, {"country": pl.String})
        about = about.with_columns(sample=pl.lit(sample, pl.String))
        return with_constants(about, **self.partition, fingerprint=self.fingerprint)

    def has_run(self, command: str, subject: pl.DataFrame) -> bool:
        runs = current_runs(self.store.scan("runs")).filter(command=command).collect()
        return subject.join(runs, on=subject.columns, how="anti", nulls_equal=True).is_empty()

    @property
    def _columns(self) -> list[str]:
        return answer_schema(self.store.taxonomy).names()[1:]

    def _answers(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.filter(fingerprint=self.fingerprint)

    def _cached(self, waiting: pl.DataFrame) -> pl.DataFrame:
        """This model's answers to the same texts, under any event, name or strategy, or retired."""
        stored = pl.concat([self.store.scan("predictions"), self.store.scan("retired", fingerprint=self.fingerprint)])
        known = self._answers(stored if waiting.height else stored.clear()).filter(_SETTLED)
        wanted = known.join(waiting.lazy().select("input_hash"), on="input_hash", how="semi")
        return wanted.select("input_hash", *self._columns).unique("input_hash").collect()

    def ask_texts(self, texts: pl.Series, command: str) -> pl.DataFrame:
        """Answers to texts that belong to no stored event, in their order."""
        requests = texts.to_frame("text").with_columns(
            text_hash=stable_hash(pl.col("text")), event_key=stable_hash("\x1f" + pl.col("text"))
        )
        answers = self.ask(requests.drop_nulls().unique("event_key"), command, None)[0]
        return requests.select("event_key").join(answers, on="event_key", how="left", maintain_order="left")

    def _compute(
        self, requests: pl.DataFrame, waiting: pl.DataFrame, keep: Callable[[pl.DataFrame], None], title: str
    ) -> int:
        if waiting.is_empty():
            return 0
        # Windows are in hash order, so that a run cut short leaves a random part, and not just the short
        # notes. They are cut from all the texts, so that a resumed run forms the same batches.
        texts = requests.select("input_hash", "_shown").unique("input_hash").sort("input_hash")
        texts = texts.with_columns(window=pl.int_range(pl.len()) // self.backend.window)
        texts = texts.join(waiting, on="input_hash", how="semi", maintain_order="left")
        edges = pairwise([0, *texts["window"].unique_counts().cum_sum()])
        windows = (texts["_shown"][start:end].to_list() for start, end in edges)
        sizes = texts["_shown"].str.len_chars() + _PROMPT_CHARACTERS
        work = float(sizes.sum())
        estimate = Estimate(f"{title} {self.model}", work, work / texts.height * self.texts_ahead)
        with progress_bar(f"{title} {self.model}", texts.height, " notes") as progress, _paced(keep) as store_soon:
            for batch in self.backend.answer(self.prompt, windows):
                store_soon(batch.with_columns(texts["input_hash"].gather(batch["index"])).drop("index"))
                progress.update(batch.height)
                estimate.advance(float(sizes.gather(batch["index"]).sum()))
        return texts.height

    def _check_not_imported(self) -> None:
        if self.store.scan("predictions", **self.partition).select(pl.col("fingerprint").null_count()).collect().item():
            raise InputError(
                f"The store has imported predictions for {self.model}, {self.strategy}. Give this run another --name."
            )

    def _retire_others(self, transaction: Transaction) -> None:
        """Answers from other weights or another prompt move to `retired`, and return if those do."""
        stored = transaction.scan("predictions", **self.partition)
        if not stored.select(pl.col("fingerprint").ne_missing(self.fingerprint).any()).collect().item():
            return
        self._check_not_imported()
        old = stored.collect()
        transaction.add("retired", old)
        merge(transaction, "retired", replace_whole=True)
        for table in ("predictions", "rationales", "attributions"):
            transaction.drop(table, **self.partition)
        own = (pl.col("model") == self.model) & (pl.col("strategy") == self.strategy)
        transaction.remove("runs", own & ~pl.col("command").is_in(["classify", ALARM]))
        log.warning(
            f"The weights or the prompt of {self.model} have changed, so its {old.height:,} answers are retired."
        )


@contextmanager
def _paced(keep: Callable[[pl.DataFrame], None]) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Store each batch at once. Where the store is so large that a write is slow, spend a tenth of the time on it."""
    held: list[pl.DataFrame] = []
    due = 0.0

    def flush() -> None:
        nonlocal due
        batches, held[:], start = list(held), [], time.monotonic()
        keep(pl.concat(batches))
        took = time.monotonic() - start
        due = start + 10 * took if took > _SLOW_WRITE else 0.0

    def add(batch: pl.DataFrame) -> None:
        held.append(batch)
        if time.monotonic() >= due:
            flush()

    try:
        yield add
    finally:
        if held:
            flush()
