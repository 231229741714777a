"""Trains three vague tool descriptions against a real model, and scores it on requests it never saw.

    python benchmarks/training.py http://127.0.0.1:8080/v1 MODEL

The server must speak OpenAI's Chat Completions. The same model chooses tools and reflects. There is no
target: the figures say more about the model than about toolrail. The examples are model-labelled.
"""

import argparse
import os

from openai import OpenAI

from toolrail import Registry
from toolrail.training import optimize_descriptions, score_choices

TRAIN = [
    ("I want my money back for order 12.", "order_rv"),
    ("Where is the parcel of order 31?", "order_st"),
    ("Send me the invoice for order 47.", "order_dc"),
]
VALIDATION = [
    ("Refund order 58, please.", "order_rv"),
    ("Has order 64 been delivered yet?", "order_st"),
    ("I need a copy of the invoice of order 73.", "order_dc"),
]
HELD_OUT = [
    ("Order 85 arrived broken, so give me a refund.", "order_rv"),
    ("Track the parcel for order 96.", "order_st"),
    ("My accountant wants the invoice for order 20.", "order_dc"),
]

registry = Registry()


@registry.tool
def order_st(order_id: int):
    """Handles an order."""


@registry.tool
def order_rv(order_id: int):
    """Legacy entry point."""


@registry.tool
def order_dc(order_id: int):
    """Back-office routine."""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("model")
    parser.add_argument("--max-model-calls", type=int, default=24)
    options = parser.parse_args()
    client = OpenAI(base_url=options.url, api_key=os.environ.get("MODEL_API_KEY", "none"), max_retries=0)

    def chat(text, **more):
        messages = [{"role": "user", "content": text}]
        return client.chat.completions.create(
            model=options.model, messages=messages, temperature=0, max_tokens=80, **more
        )

    def choose(prompt, request, tools):
        return chat(request, tools=tools)

    def reflect(prompt):
        answer = chat(prompt).choices[0].message.content
        print(f"Proposed: {answer!r}", flush=True)
        return answer

    before = score_choices(registry, choose, HELD_OUT)
    budget = options.max_model_calls
    print(
        optimize_descriptions(
            registry, choose, TRAIN, validation=VALIDATION, reflect=reflect, max_model_calls=budget
        )
    )
    print(f"Held-out score {before:.3f} -> {score_choices(registry, choose, HELD_OUT):.3f}")


if __name__ == "__main__":
    main()
