"""Seconds an event on real notes, loading excluded. Our figures include storing the answers."""

import json
import os
import time
from itertools import count

import polars as pl
import torch
import transformers

import acledbias as ab
from acledbias.models import open_backend
from acledbias.models.checkpoint import Checkpoint
from acledbias.models.prompts import build_prompt
from acledbias.pipeline.inference import Asker
from benchmarks.common import SMOL, SOMALIA, command, compare, duration, real_notes, report
from benchmarks.ollama_server import find_ollama, ollama_server

ENCODER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTIMENT = ab.Taxonomy("sentiment", (ab.Label("N", "negative"), ab.Label("P", "positive")))
_JSON_REPLY = json.dumps({"label": "V", "confidence": 0.95, "logits": dict.fromkeys(ab.ACLED.codes, 0.01)})
_stores = count()


def each(work, notes):
    work(["A short note, to warm up."])
    start = time.perf_counter()
    work(notes)
    return (time.perf_counter() - start) / len(notes)


def ours(scratch, spec, notes, taxonomy=None, **asking):
    """Seconds a note, the labels, and the prompt."""
    store = ab.Store(scratch / f"store-{next(_stores)}")
    store.ingest(pl.DataFrame({"notes": ["x"]}) if taxonomy else SOMALIA, taxonomy=taxonomy)
    asker, found = Asker.open(store, spec, **asking), []
    seconds = each(lambda texts: found.append(asker.ask_texts(pl.Series(texts), "label")["predicted"]), notes)
    return seconds, found[-1], asker.prompt


def _papers_messages(prompt, note):
    """The paper's way: the note before the instructions, and the label, confidence and six chances as JSON."""
    *examples, _ = prompt.messages(note)
    task = (
        build_prompt(ab.ACLED)
        .before.removesuffix("Report: ")
        .replace("Answer in one word.", f"Answer in JSON, as in {_JSON_REPLY}")
    )
    return [*examples, {"role": "user", "content": f"Report: {note}\n\n{task}"}]


def _generating_json(prompt, notes):
    tokenizer, model = (
        transformers.AutoTokenizer.from_pretrained(SMOL),
        transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32),
    )
    length = len(tokenizer.encode(_JSON_REPLY))

    def work(texts):
        for note in texts:
            inputs = tokenizer.apply_chat_template(
                _papers_messages(prompt, note), add_generation_prompt=True, return_tensors="pt"
            )
            model.generate(**inputs, min_new_tokens=length, max_new_tokens=length, do_sample=False)

    return each(work, notes)


def _harness(chat, prompt, notes):
    """At its better batch size, in bf16. It scores the six one-token answers from one pass."""
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    def work(texts):
        requests = [
            Instance("loglikelihood", {}, (chat.render(note), f" {word}"), 0) for note in texts for word in prompt.words
        ]
        model.loglikelihood(requests, disable_tqdm=True)

    times = []
    for batch in (1, 4):
        model = HFLM(SMOL, device="cpu", dtype="bfloat16", batch_size=batch)
        times.append(each(work, notes))
    return min(times)


def _ollama_loop(server, notes, **request):
    import ollama

    options = {"temperature": 0, "num_ctx": 4096, "num_predict": request.pop("tokens")}
    messages = request.pop("messages")
    with ollama.Client(server.url) as client:
        return each(
            lambda texts: [client.chat("smol", messages(note), options=options, **request) for note in texts], notes
        )


def causal(scratch):
    transformers.logging.set_verbosity_error()
    if not find_ollama():
        raise SystemExit("This benchmark needs ollama. conda-forge has it.")
    notes, backend = real_notes(768), open_backend(f"hf:{SMOL}")
    with ollama_server() as server:
        server.create("smol", Checkpoint.find(SMOL).folder)
        for strategy, json_target in (("zero-shot", 20), ("3-shot", 50)):
            seconds, _, prompt = ours(
                scratch, backend, notes[: 768 if strategy == "zero-shot" else 256], strategy=strategy
            )
            peers = {
                "lm-evaluation-harness": _harness(
                    backend.answerer(prompt)._chat, prompt, notes[: 48 if strategy == "zero-shot" else 8]
                ),
                "Ollama, one token": _ollama_loop(server, notes[:100], messages=prompt.messages, tokens=1),
            }
            compare(f"causal model, {strategy}", seconds, peers, 2)
            compare(
                f"causal model, {strategy}",
                seconds,
                {"one at a time, fp32, JSON": _generating_json(prompt, notes[:4])},
                json_target,
            )

        seconds, _, prompt = ours(scratch, "ollama:smol", notes[:100], base_url=server.url)
        number = {"type": "number"}
        chances = {
            "type": "object",
            "properties": dict.fromkeys(ab.ACLED.codes, number),
            "required": list(ab.ACLED.codes),
        }
        fields = {"label": {"enum": list(ab.ACLED.codes)}, "confidence": number, "logits": chances}
        schema = {"type": "object", "properties": fields, "required": list(fields)}
        serial = _ollama_loop(
            server, notes[:15], messages=lambda note: _papers_messages(prompt, note), tokens=96, format=schema
        )
        compare("ollama:", seconds, {"a serial loop, note first, JSON": serial}, 3)


def encoder(scratch):
    notes = real_notes(1000)
    seconds = ours(scratch, f"hf:{ENCODER}", notes, SENTIMENT)[0]
    for dtype, target in ((torch.float32, 3), (torch.bfloat16, None)):
        pipeline = transformers.pipeline("text-classification", ENCODER, dtype=dtype, device="cpu")
        peer = min(
            each(lambda texts, size=size, run=pipeline: run(texts, batch_size=size), notes[:128]) for size in (1, 4, 16)
        )
        compare("encoder", seconds, {f"pipeline in {dtype}": peer}, target)


def agreement(scratch):
    notes = real_notes(300)
    for name, taxonomy in ((SMOL, None), (ENCODER, SENTIMENT)):
        _, labels, prompt = ours(scratch, f"hf:{name}", notes, taxonomy)
        alone = pl.concat(open_backend(f"hf:{name}", precision="fp32").answer(prompt, [[note] for note in notes]))
        share = (alone["predicted"] == labels).mean()
        report(
            f"agreement with unbatched fp32, {name}", f"{share:.1%} of {len(notes)} notes, target 99%", share >= 0.99
        )


def rerun(scratch):
    store, arguments = ab.Store(scratch / "store"), ("predict", "--model", f"hf:{SMOL}", "--sample", "s")
    store.ingest(SOMALIA)
    store.sample("s", size=50)
    seconds = [command(store.path, *arguments)[0] for _ in range(2)][-1]
    report("a finished run, run again", f"{duration(seconds)} as a process, limit 2 s", seconds < 2)


def demo(scratch):
    seconds = command(scratch / "store", "demo")[0]
    report(f"demo on {os.cpu_count()} cores", f"{duration(seconds)}, limit 180 s", seconds < 180)


PARTS, NEED_SHARED = (causal, encoder, agreement, rerun, demo), (causal, encoder, agreement, rerun)
