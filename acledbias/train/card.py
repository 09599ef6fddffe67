"""The model card."""

import json
from dataclasses import asdict

from acledbias.taxonomy import Taxonomy
from acledbias.train.recipes import Recipe
from acledbias.train.splits import Splits


def model_card(
    base: str, splits: Splits, held_out: list[str], taxonomy: Taxonomy, recipe: Recipe, scores: dict[str, float]
) -> str:
    def block(value: object) -> str:
        # Indented JSON, so that a name cannot be taken for markup.
        return "\n".join(f"    {line}" for line in json.dumps(value, indent=2, ensure_ascii=False).splitlines())

    def by(column: str) -> dict[str, int]:
        return dict(splits.train.unique("event_key")[column].value_counts().sort(column).iter_rows())

    data = {
        "labels": {label.code: label.name for label in taxonomy.labels},
        "training events by label": by("gold"),
        "training events by country": by("country"),
        "rows after balancing": splits.train.height,
        "dev events": splits.dev.height,
        "countries held out": held_out,
    }
    return f"""---
tags: [acledbias, conflict-events]
---
# An event classifier trained with acledbias

Run it with `--model hf:FOLDER`, and audit it before use. If it was trained on ACLED's rows, their terms
apply to it. `seen_events.parquet` holds hashes of the events that it saw, so that audits leave them out.

## Dev scores

These chose the epoch, so they flatter the model a little.

{block({name: round(value, 4) for name, value in scores.items()})}

## Data

{block(data)}

## Settings

{block({"base": base} | {name: value for name, value in asdict(recipe).items() if value or name in ("fair", "seed")})}
"""
