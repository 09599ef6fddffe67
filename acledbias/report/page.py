"""The report as one HTML file, and its tables and figures as files of their own."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import polars as pl

from acledbias.report import figures
from acledbias.report.blocks import Block, Material, Plot
from acledbias.report.sections import SECTIONS
from acledbias.report.tables import to_csv, to_latex
from acledbias.report.verdict import QUESTIONS, Verdict


@dataclass(frozen=True)
class Provenance:
    created: str
    attribution: str
    runs: pl.DataFrame
    versions: str
    left_out: int
    """How many samples and countries have a verdict but no details."""
    with_notes: bool
    grouping: str


def render_page(
    verdicts: Sequence[Verdict], materials: Sequence[Material], provenance: Provenance, export: Path | None
) -> str:
    names: set[str] = set()

    def shown(block: Block, place: str) -> dict[str, Any]:
        stem = re.sub(r"[^a-z0-9]+", "-", f"{place} {block.title}".lower()).strip("-")[:120]
        stem = next(
            name for number in range(1, len(names) + 2) if (name := f"{stem}-{number}".removesuffix("-1")) not in names
        )
        names.add(stem)
        if isinstance(block, Plot):
            outputs = figures.render(block.draw, ("svg", "png") if export else ("svg",))
            # As an image, an SVG runs nothing and shares no ids with the others.
            content: dict[str, Any] = {"image": base64.b64encode(outputs["svg"]).decode()}
        else:
            outputs = {"csv": to_csv(block.numbers).encode(), "tex": to_latex(block.shown).encode()} if export else {}
            content = {"table": block.shown}
        for kind, data in outputs.items() if export else ():
            Path(export or "", f"{stem}.{kind}").write_bytes(data)
        return content | {"title": block.title}

    sections = []
    for section in SECTIONS:
        parts = []
        for material in materials:
            sample, country = material.results.select("sample", "country").row(0)
            place = f"{section.title} {country} {sample if len(materials) > 1 else ''}"
            if blocks := [shown(block, place) for block in section.blocks(material)]:
                parts.append({"title": f"{country}, sample {sample}", "blocks": blocks})
        sections.append({"about": section, "parts": parts})
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    return template.render(
        verdicts=verdicts, questions=QUESTIONS, sections=sections, provenance=provenance, several=len(materials) > 1
    )
