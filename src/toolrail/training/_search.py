"""The adapter through which gepa runs a component and rewrites its texts."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from toolrail._data.extras import needs_extra
from toolrail.training._allowance import Allowance
from toolrail.training._descriptions import Description
from toolrail.training._parameter import Gradient, Loss, Parameter, quote
from toolrail.training._reflection import Reflect, propose

with needs_extra("train"):
    from gepa import api
    from gepa.core.adapter import EvaluationBatch

Texts = dict[str, str]
Example = tuple[Any, Any]

BATCH_SIZE = 3
MOST_REWRITTEN_AT_ONCE = 3
WEIGHT_OF_A_MENTION = 4

logger = logging.getLogger("toolrail")


class Stop(BaseException):
    """Leaves gepa at once. It would catch an `Exception`, log it and carry on."""


class Trial(NamedTuple):
    """One example's run."""

    request: Any
    score: float
    gradients: dict[Parameter, Gradient]


@dataclass(frozen=True)
class Case:
    example: Example
    validates: bool


class Search:
    """Tries texts on examples, and remembers the ones with the best validation score."""

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        run: Callable[[Example], Loss],
        reflect: Reflect,
        allowance: Allowance,
        on_best: Callable[[float], object],
    ) -> None:
        self._parameters = parameters
        self._run = run
        self._reflect = reflect
        self._allowance = allowance
        self._on_best = on_best
        self._rewrites: Counter[str] = Counter()
        self._rounds = 0
        self._failure: Exception | None = None
        self._solved: set[int] = set()
        """The training cases that have come out right since the last one that did not."""
        self.first: Texts = {name: parameter.data for name, parameter in parameters.items()}
        self.best = self.first
        self.scores: list[float] = []
        """The validation score of the first texts, and of each that beat all before it."""

    def run(self, train: Sequence[Example], validation: Sequence[Example], seed: int) -> None:
        """Search until the budget is spent or nothing is left to mend, and leave the best texts in place."""
        batch_size = min(BATCH_SIZE, len(train))
        cheapest_gain = 2 * batch_size + 1 + len(validation)

        def is_over(gepa_state: Any) -> bool:
            left = self._allowance.limit - self._allowance.spent
            return self.scores[-1] >= 1 or len(self._solved) == len(train) or left < cheapest_gain

        adapter: Any = _Adapter(self)
        try:
            with suppress(Stop):
                api.optimize(
                    seed_candidate=dict(self.first),
                    trainset=[Case(example, False) for example in train],
                    valset=[Case(example, True) for example in validation],
                    adapter=adapter,
                    module_selector=self.choose,
                    reflection_minibatch_size=batch_size,
                    stop_callbacks=is_over,
                    logger=_DebugLog(),
                    seed=seed,
                )
        finally:
            self._apply(self.best)
        if self._failure is not None:
            raise self._failure

    def try_out(self, cases: Sequence[Case], texts: Texts) -> list[Trial]:
        self._apply(texts)
        trials = [self._trial(case) for case in cases]
        score = fmean(trial.score for trial in trials)
        if cases[0].validates and (not self.scores or score > self.scores[-1] + 1e-9):
            self.best = dict(texts)
            self.scores.append(score)
            self._on_best(score)
        return trials

    def choose(
        self,
        state: Any,
        trajectories: list[Any],
        subsample_scores: list[float],
        candidate_idx: int,
        candidate: Texts,
    ) -> list[str]:
        """The texts to rewrite: those most to blame for the failures, and least often tried."""
        blame = {name: self._blame(name, trajectories) / (1 + self._rewrites[name]) for name in candidate}
        ranked = sorted(filter(blame.__getitem__, blame), key=blame.__getitem__, reverse=True)
        # Two swapped descriptions only improve together, while a good rewrite can be sunk by a bad one.
        self._rounds += 1
        chosen = ranked[: MOST_REWRITTEN_AT_ONCE if self._rounds % 2 else 1]
        chosen = [name for name in chosen if blame[name] > blame[ranked[0]] / 2]
        self._rewrites.update(chosen)
        return chosen

    def feedback(self, name: str, trials: Sequence[Trial]) -> list[dict[str, Any]]:
        return [
            {
                "Example": quote(trial.request),
                "What happened": gradient.context,
                "Score": f"{gradient.score:g}",
                "Feedback": gradient.feedback,
            }
            for trial in trials
            if (gradient := trial.gradients.get(self._parameters[name]))
        ]

    def rewrite(self, name: str, text: str, cases: Sequence[Mapping[str, Any]]) -> str:
        try:
            self._allowance.spend()
            return propose(self._reflect, self._parameters[name], text, cases)
        except Exception as error:
            self._failure = None if self._allowance.ran_out else error
            raise Stop from None

    def _trial(self, case: Case) -> Trial:
        allowance = self._allowance
        if (spent := allowance.spent) >= allowance.limit:
            raise Stop
        try:
            with allowance.counting():
                loss = self._run(case.example)
        except Exception:
            if not (allowance.ran_out or allowance.failure):
                raise
        if allowance.failure is not None:
            raise allowance.failure
        if allowance.ran_out:  # the run was cut short, so its score means nothing
            raise Stop
        if allowance.spent == spent:  # it reaches its model in a way of its own
            allowance.spend()
        if case.validates:
            return Trial(case.example[0], loss.score, {})
        self._solved = self._solved | {id(case)} if loss.score >= 1 else set()
        return Trial(case.example[0], loss.score, loss._gradients(loss.feedback, loss.score))

    def _blame(self, name: str, trials: Sequence[Trial]) -> float:
        parameter = self._parameters[name]
        gradients = [trial.gradients[parameter] for trial in trials if parameter in trial.gradients]
        return sum((1 - each.score) * _weight(parameter, each.feedback) for each in gradients)

    def _apply(self, texts: Texts) -> None:
        for name, text in texts.items():
            self._parameters[name].data = text


def _weight(parameter: Parameter, feedback: str) -> float:
    """Of a hundred tools on offer, those that the feedback names are the ones to look at."""
    if not isinstance(parameter, Description):
        return WEIGHT_OF_A_MENTION
    words = set(re.findall(r"\w+", feedback))
    weight = WEIGHT_OF_A_MENTION if parameter.tool in words else 1
    if parameter.parameter is None:
        return weight
    return weight * (1.5 if parameter.parameter in words else 1 / WEIGHT_OF_A_MENTION)


class _Adapter:
    """gepa's `GEPAAdapter` protocol."""

    def __init__(self, search: Search) -> None:
        self._search = search

    def evaluate(self, batch: list[Case], candidate: Texts, capture_traces: bool = False) -> Any:
        trials = self._search.try_out(batch, candidate)
        scores = [trial.score for trial in trials]
        return EvaluationBatch(scores, scores, trials if capture_traces else None)

    def make_reflective_dataset(
        self, candidate: Texts, eval_batch: Any, components_to_update: list[str]
    ) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        return {name: self._search.feedback(name, eval_batch.trajectories) for name in components_to_update}

    def propose_new_texts(
        self,
        candidate: Texts,
        reflective_dataset: Mapping[str, Sequence[Mapping[str, Any]]],
        components_to_update: list[str],
    ) -> Texts:
        rewrite = self._search.rewrite
        new = {
            name: rewrite(name, candidate[name], reflective_dataset[name]) for name in components_to_update
        }
        return {name: text for name, text in new.items() if text != candidate[name]}


class _DebugLog:
    def log(self, message: str) -> None:
        logger.debug("gepa: %s", message)
