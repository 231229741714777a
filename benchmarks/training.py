"""Trains vague tool descriptions and prompts with real models, and scores them on requests they never saw.

    python benchmarks/training.py http://127.0.0.1:11434/v1 MODEL REFLECTION_MODEL [TASK ...]

The server must speak OpenAI's Chat Completions. A task takes a minute or two with small models on two cores.
"""

import argparse
import os
import sys
import time
from statistics import fmean

from openai import OpenAI
from training_tasks import PROMPTS, TOOL_SETS

from toolrail import Registry
from toolrail.training import ModelCall, optimize, optimize_descriptions, score_choices

BUDGET = 90
TARGET = 0.75
TRAIN, VALIDATION, UNSEEN = (0, 1), (2, 3), (4, 5, 6, 7)


def examples(requests, rows):
    return [
        (texts[row].format(11 + 7 * row + n), answer)
        for row in rows
        for n, (answer, texts) in enumerate(requests.items())
    ]


def train_descriptions(tools, chat, **options):
    def tool(number: int): ...

    def choose(prompt, request, tools):
        return chat(request, tools=tools, max_tokens=40)

    registry, requests = Registry(), {name: texts for (name, _), texts in tools.items()}
    for name, description in tools:
        registry.wrap(tool, name=name, description=description)
    before = score_choices(registry, choose, examples(requests, UNSEEN))
    report = optimize_descriptions(
        registry, choose, examples(requests, TRAIN), validation=examples(requests, VALIDATION), **options
    )
    return before, score_choices(registry, choose, examples(requests, UNSEEN)), report


def train_prompt(prompt, requests, chat, **options):
    def answer(prompt, request):
        return chat(request, system=prompt, max_tokens=12).choices[0].message.content

    def loss(output, expected):
        return output.strip(" \n.\"'").lower() == expected, f"The answer should be exactly: {expected}"

    def score():
        return fmean(loss(llm(request), expected)[0] for request, expected in examples(requests, UNSEEN))

    llm = ModelCall(answer, prompt)
    before = score()
    report = optimize(
        llm, examples(requests, TRAIN), loss=loss, validation=examples(requests, VALIDATION), **options
    )
    return before, score(), report


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("model")
    parser.add_argument("reflection_model")
    parser.add_argument("tasks", nargs="*", default=[*TOOL_SETS, *PROMPTS])
    args = parser.parse_args()
    client = OpenAI(base_url=args.url, api_key=os.environ.get("MODEL_API_KEY", "none"), max_retries=0)

    def chat(text, system="", model=args.model, **more):
        messages = [{"role": "system", "content": system}] * bool(system) + [
            {"role": "user", "content": text}
        ]
        return client.chat.completions.create(model=model, messages=messages, temperature=0, **more)

    def reflect(prompt):
        return chat(prompt, model=args.reflection_model, max_tokens=120).choices[0].message.content

    options = {"reflect": reflect, "max_model_calls": BUDGET, "progress": False}
    missed = []
    for task in args.tasks:
        start = time.monotonic()
        if task in TOOL_SETS:
            before, after, report = train_descriptions(TOOL_SETS[task], chat, **options)
        else:
            before, after, report = train_prompt(*PROMPTS[task], chat, **options)
        seconds = time.monotonic() - start
        print(f"{task}: unseen {before:.2f} -> {after:.2f}, target {TARGET}, in {seconds:.0f} s\n{report}\n")
        missed += [task] * (after < TARGET)
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
