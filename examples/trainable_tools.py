"""A help desk whose retriever and writer are tools, trained together with the pipeline around them.

The three models are small stand-ins that act on the text they are shown, so this runs with no key.
Put calls to your own model in their place. Needs `pip install ".[train]"`.
"""

import re

from toolrail import FunctionTool, GradComponent, Parameter
from toolrail.training import ModelCall, optimize

HANDBOOK = [
    "Tents go back to the depot within 3 days.",
    "Kayaks need a deposit of 80 euros.",
    "Bicycles come with 2 locks.",
    "Skis are waxed every 5 rentals.",
    "Helmets are replaced after 4 years.",
    "Stoves burn for 90 minutes on a canister.",
]
EXAMPLES = [
    ("When are tents due back?", "3"),
    ("What deposit do kayaks need?", "80"),
    ("How many locks do bicycles have?", "2"),
    ("How often are skis waxed?", "5"),
    ("When are helmets replaced?", "4"),
    ("How long do stoves burn?", "90"),
]


def words(text):
    return set(re.findall(r"\w+", text.lower()))


def writing_model(prompt, request):
    """Repeats the passage, unless it is asked for only the number."""
    passage = request.splitlines()[0]
    return re.search(r"\d+", passage)[0] if "number" in words(prompt) else passage


def reflection_model(prompt):
    """Adds the feedback's advice to the prompt of a model, and leaves other texts as they are."""
    current = re.search(r"<current>\n(.*?)\n</current>", prompt, re.DOTALL)[1]
    advice = re.search(r"Advice: (.*)", prompt)
    return f"<new>{current} {advice[1] if advice and 'prompt of a model' in prompt else ''}</new>"


class Retriever(GradComponent):
    def __init__(self, passages):
        self.passages = passages
        self.extra_terms = Parameter("", role="list of words that are added to every search")

    def call(self, question: str) -> str:
        terms = words(f"{question} {self.extra_terms}")
        return max(self.passages, key=lambda passage: len(terms & words(passage)))


class HelpDesk(GradComponent):
    def __init__(self):
        self.retriever = Retriever(HANDBOOK)
        self.writer = ModelCall(writing_model, "Answer the question from the passage.")

        def look_up(question: str) -> str:
            """Find the passage of the handbook that answers a question."""
            return self.retriever(question)

        self.tools = {
            "look_up": FunctionTool(look_up, component=self.retriever),
            "write": FunctionTool(self.writer.__call__, component=self.writer, name="write"),
        }

    def call(self, question: str) -> str:
        passage = self.tools["look_up"](question).output
        return self.tools["write"](f"{passage}\n{question}").output


def judge(answer, expected):
    if answer == expected:
        return 1, "Right."
    return 0, f"Expected {expected!r}. Advice: Give only the number."


if __name__ == "__main__":
    desk = HelpDesk()
    print("Before:", desk("What deposit do kayaks need?"))
    print(optimize(desk, EXAMPLES, loss=judge, reflect=reflection_model, max_model_calls=40))
    print("After:", desk("What deposit do kayaks need?"))
    print(desk.train()("How long do stoves burn?").to_mermaid())
