"""The search: rewrite the texts that the errors point to, and keep a rewrite if it scores better.

Each round runs a batch of training examples, asks for new texts, and tries those on the same batch. Only
if they do better there are they run on the validation examples. No example runs twice on the same texts.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import cycle
from typing import Any, NamedTuple

from toolrail import ToolDefinitionError
from toolrail.extend import logger
from toolrail.training._budget import CallBudget
from toolrail.training._evidence import Evidence, Explain, Trial
from toolrail.training._parameter import Loss, Parameter, put_texts
from toolrail.training._reflection import Reflect, propose

Example = tuple[Any, Any]
Texts = tuple[str, ...]
"""A text for each parameter, in order."""

MAX_BATCH_SIZE = 12
MAX_REWRITES_PER_ROUND = 6
_TOLERANCE = 1e-9


class Scored(NamedTuple):
    score: float
    evidence: Mapping[Parameter, Evidence]


class _OutOfBudget(Exception):
    pass


class Search:
    def __init__(
        self,
        parameters: Iterable[Parameter],
        run: Callable[[Example], Loss],
        explain: Explain,
        reflect: Reflect,
        budget: CallBudget,
        on_best: Callable[[float], object],
    ) -> None:
        self._parameters = list(parameters)
        self._run = run
        self._explain = explain
        self._reflect = reflect
        self._budget = budget
        self._on_best = on_best
        self._examples: list[Example] = []
        self._outcomes: defaultdict[Texts, dict[int, Scored]] = defaultdict(dict)
        self._attempts: Counter[Parameter] = Counter()
        self._rejected: set[Parameter] = set()
        self._logged: set[type] = set()
        self._first = self._current = self._best = tuple(each.data for each in self._parameters)
        self.scores: list[float] = []
        """The validation score of the first texts, and then of each that was kept."""

    def run(self, train: Sequence[Example], validation: Sequence[Example], seed: int) -> None:
        """Search until the budget is spent or no error is left, and leave the best texts in place."""
        self._examples = [*train, *validation]
        self._validation = range(len(train), len(self._examples))
        self._random = random.Random(seed)
        order = self._random.sample(range(len(train)), len(train))
        size = max(1, min(MAX_BATCH_SIZE, (self._budget.limit - 2 * len(validation)) // 4))
        count = -(-len(order) // size)
        try:
            with suppress(_OutOfBudget):
                self._keep(self._first)
                self._search([order[start::count] for start in range(count)])
        finally:
            self._apply(self._best)

    def _search(self, batches: list[list[int]]) -> None:
        idle = 0
        for batch in cycle(batches):
            left = self._budget.limit - self._budget.spent
            if self.scores[-1] >= 1 or idle == len(batches) or left <= len(batch) + len(self._validation):
                return
            idle = 0 if self._round(batch) else idle + 1

    def _round(self, batch: list[int]) -> bool:
        """Run one round, and return whether there was anything to rewrite."""
        outcomes = [self._outcome(self._current, index) for index in batch]
        room = self._budget.limit - self._budget.spent - len(batch) - len(self._validation)
        chosen = self._most_to_blame(outcomes)[: max(0, min(room, MAX_REWRITES_PER_ROUND))]
        rewrites = {each: self._rewrite(each, outcomes) for each in chosen}
        texts = tuple(rewrites.get(each, text) for each, text in self._pairs(self._current))
        # A tie is enough only if the batch had no errors.
        margin = _TOLERANCE if any(outcome.score < 1 for outcome in outcomes) else -_TOLERANCE
        if (
            texts != self._current
            and self._beats(texts, batch, margin)
            and self._beats(texts, self._validation, -margin)
        ):
            self._keep(texts)
        else:
            self._rejected.update(chosen)
        return bool(chosen)

    def _most_to_blame(self, outcomes: list[Scored]) -> list[Parameter]:
        """Validation errors count too, but a text is rewritten only from training examples."""
        blame: defaultdict[Parameter, float] = defaultdict(float)
        explained = {parameter for outcome in outcomes for parameter in outcome.evidence}
        for outcome in [*outcomes, *(self._outcome(self._current, index) for index in self._validation)]:
            for parameter, evidence in outcome.evidence.items():
                blame[parameter] += evidence.blame
        suspects = [each for each in self._parameters if each in explained and blame[each]]
        suspects.sort(key=lambda each: -blame[each] / (1 + self._attempts[each]))
        # Swapped descriptions only improve together, but one bad rewrite can sink several good ones.
        return suspects[:1] if suspects and suspects[0] in self._rejected else suspects

    def _rewrite(self, parameter: Parameter, outcomes: list[Scored]) -> str:
        evidence = [each.evidence[parameter] for each in outcomes if parameter in each.evidence]
        self._random.shuffle(evidence)
        attempt = self._attempts[parameter]
        self._attempts[parameter] += 1
        self._budget.spend()
        text = self._current[self._parameters.index(parameter)]
        return propose(self._reflect, parameter, text, evidence, attempt)

    def _beats(self, texts: Texts, indexes: Iterable[int], margin: float) -> bool:
        """Whether the total score is over the current one by `margin`. Stops once it cannot be."""
        old = {index: self._outcome(self._current, index).score for index in indexes}
        may_lose = len(old) - sum(old.values()) - margin
        for index in sorted(old, key=old.__getitem__):
            may_lose -= 1 - self._outcome(texts, index).score
            if may_lose < 0:
                return False
        return True

    def _keep(self, texts: Texts) -> None:
        score = sum(self._outcome(texts, index).score for index in self._validation) / len(self._validation)
        self._current = texts
        self._rejected.clear()
        if not self.scores or score > self.scores[0] + _TOLERANCE:
            self._best = texts
            self.scores.append(score)
            self._on_best(score)

    def _outcome(self, texts: Texts, index: int) -> Scored:
        known = self._outcomes[texts]
        if index not in known:
            self._apply(texts)
            request, expected = example = self._examples[index]
            loss = self._loss(example, is_rewritten=texts != self._first)
            gradients = loss._gradients(loss.feedback, loss.score)
            trial = Trial(request, expected, loss.predecessors[0].data, gradients)
            known[index] = Scored(loss.score, self._explain(trial))
        return known[index]

    def _loss(self, example: Example, is_rewritten: bool) -> Loss:
        budget = self._budget
        if (spent := budget.spent) >= budget.limit:
            raise _OutOfBudget
        try:
            with budget.counting():
                loss = self._run(example)
        except Exception as error:
            # A rewrite that breaks the program, as by changing the format of an answer, scores 0.
            blames_rewrite = is_rewritten and not isinstance(error, ToolDefinitionError)
            if not (blames_rewrite or budget.ran_out or budget.failures):
                raise
            if not (budget.ran_out or budget.failures or type(error) in self._logged):
                self._logged.add(type(error))
                logger.warning("An example failed under a rewrite, and scores 0.", exc_info=True)
            everything = Parameter(None, trainable=False, predecessors=self._parameters)
            loss = Loss(everything, 0, f"The program failed with {type(error).__name__}.")
        for failure in budget.failures.values():
            raise failure
        if budget.ran_out:  # the run was cut short, so its score means nothing
            raise _OutOfBudget
        if budget.spent == spent:  # it called its model without a ModelCall
            budget.spend()
        return loss

    def _pairs(self, texts: Texts) -> Iterable[tuple[Parameter, str]]:
        return zip(self._parameters, texts, strict=True)

    def _apply(self, texts: Texts) -> None:
        put_texts(dict(self._pairs(texts)))
