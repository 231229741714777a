"""Recall and speed of tool search, on the leaderboard's single-turn questions.

    python benchmarks/search.py [--embeddings]

The pool has one tool for each function name. Recall@5 is the share of a question's right functions among the
first five results. The ranking was tuned on the even-numbered questions; the targets hold for the others.
`--embeddings` needs onnxruntime, tokenizers and huggingface_hub, and downloads all-MiniLM-L6-v2 (23 MB).
"""

import argparse
import itertools
import os
import statistics
import sys
import time
from functools import cache

import bfcl
from timing import Targets

from toolrail import Registry

LARGE = 10_000


def load():
    functions, questions = {}, []
    for entry in itertools.chain.from_iterable(map(bfcl.questions, bfcl.SINGLE_TURN_SETS)):
        for function in entry["function"]:
            functions.setdefault(function["name"], function)
        text = " ".join(message["content"] for message in entry["question"][0] if message["role"] == "user")
        questions.append((text, {name for call in entry["ground_truth"] for name in call}))
    return list(functions.values()), questions


def registry_of(functions, size):
    """A registry of `size` tools, repeating the functions as needed, and the function name of each tool."""
    registry, names = Registry(), {}
    for number, function in zip(range(size), itertools.cycle(functions)):
        copy = number // len(functions)
        name = f"v{copy}.{function['name']}" if copy else function["name"]
        schema = bfcl.json_schema(function["parameters"])
        spec = registry.wrap_schema(name, function["description"], schema, lambda **arguments: None)
        names[spec.name] = function["name"]
    return registry, names


def minilm():
    os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    import numpy as np
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    repository = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    weights = hf_hub_download(repository, "onnx/model_quantized.onnx")
    model = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])

    @cache  # so that the timings leave out the model's own time
    def vector(text):
        ids = np.array([[token for token in tokenizer.encode(text).ids if token][:128]], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return model.run(None, inputs)[0][0].mean(axis=0)

    return lambda texts: [vector(text) for text in texts]


def recall(registry, names, questions, embed):
    return statistics.fmean(
        len(right & {names[spec.name] for spec in registry.search(text, 5, embed)}) / len(right)
        for text, right in questions
    )


def milliseconds(work, *args):
    """CPU time, which other load on the machine changes little."""
    start = time.process_time()
    work(*args)
    return (time.process_time() - start) * 1e3


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--embeddings", action="store_true")
    modes = {"keywords": (None, 0.85)}
    if parser.parse_args().embeddings:
        modes["with embeddings"] = (minilm(), 0.89)
    functions, questions = load()
    pool, names = registry_of(functions, len(functions))
    large, _ = registry_of(functions, LARGE)
    print(f"{len(functions):,} functions, {len(questions):,} questions")

    targets = Targets()
    for mode, (embed, least) in modes.items():
        print(f"{mode}: recall@5 on the tuning half {recall(pool, names, questions[::2], embed):.3f}")
        targets.at_least(f"{mode}: recall@5, held out", recall(pool, names, questions[1::2], embed), least)
        indexing = milliseconds(large.search, "first query", 5, embed)
        times = sorted(milliseconds(large.search, text, 5, embed) for text, _ in questions)
        print(f"{mode}, {LARGE:,} tools: indexing {indexing:,.0f} ms, median {times[len(times) // 2]:.2f} ms")
        targets.at_most(f"{mode}: 95th percentile query, ms", times[len(times) * 95 // 100], 5)
        # The worst view allows nothing, so the search has to go through every match.
        times = sorted(milliseconds(large.search, text, 5, embed, lambda _: False) for text, _ in questions)
        print(f"{mode}, with a view that hides every tool: median {times[len(times) // 2]:.2f} ms")
    return targets.verdict()


if __name__ == "__main__":
    sys.exit(main())
