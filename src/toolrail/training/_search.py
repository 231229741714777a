"""The adapter through which gepa runs a component and rewrites its texts."""

import logging
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from toolrail._data.errors import ToolDefinitionError
from toolrail._data.extras import needs_extra
from toolrail.training._allowance import Allowance
from toolrail.training._descriptions import Description
from toolrail.training._parameter import Gradient, Loss, Parameter, put_texts, quote
from toolrail.training._reflection import Reflect, propose

with needs_extra("train"):
    from gepa import api
    from gepa.core.adapter import EvaluationBatch
    from gepa.strategies.candidate_selector import ParetoCandidateSelector

Texts = dict[str, str]
Example = tuple[Any, Any]
Feedback = Sequence[Mapping[str, Any]]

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
    """Tries texts on examples, and remembers the ones with the best validation score.

    gepa calls the public methods other than `run`, through its adapter and selector protocols.
    """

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
        self._logged: set[type] = set()
        self._failure: Exception | None = None
        self._solved: defaultdict[tuple[str, ...], set[int]] = defaultdict(set)
        """The training cases that each candidate gets right."""
        self.first: Texts = {name: parameter.data for name, parameter in parameters.items()}
        self.best = self.first
        self.scores: list[float] = []
        """The validation score of the first texts, and of each that beat all before it."""

    def run(self, train: Sequence[Example], validation: Sequence[Example], seed: int) -> None:
        """Search until the budget is spent or nothing is left to mend, and leave the best texts in place."""
        self._case_count = len(train)
        self._pareto = ParetoCandidateSelector(random.Random(seed))
        batch_size = min(BATCH_SIZE, len(train))
        cheapest_gain = 2 * batch_size + 1 + len(validation)

        def is_over(gepa_state: Any) -> bool:
            left = self._allowance.limit - self._allowance.spent
            return self.scores[-1] >= 1 or self._is_solved(self.best) or left < cheapest_gain

        adapter: Any = self
        try:
            with suppress(Stop):
                api.optimize(
                    seed_candidate=dict(self.first),
                    trainset=[Case(example, False) for example in train],
                    valset=[Case(example, True) for example in validation],
                    adapter=adapter,
                    candidate_selection_strategy=self,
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

    def evaluate(self, batch: Sequence[Case], candidate: Texts, capture_traces: bool = False) -> Any:
        self._apply(candidate)
        trials = [self._trial(case, is_rewritten=candidate != self.first) for case in batch]
        scores = [trial.score for trial in trials]
        if batch[0].validates:
            self._keep_if_best(candidate, fmean(scores))
        else:
            right = [id(case) for case, score in zip(batch, scores, strict=True) if score >= 1]
            self._solved[_key(candidate)].update(right)
        return EvaluationBatch(scores, scores, trials if capture_traces else None)

    def make_reflective_dataset(
        self, candidate: Texts, eval_batch: Any, components_to_update: list[str]
    ) -> Mapping[str, Feedback]:
        return {name: self._feedback(name, eval_batch.trajectories) for name in components_to_update}

    def propose_new_texts(
        self, candidate: Texts, reflective_dataset: Mapping[str, Feedback], components_to_update: list[str]
    ) -> Texts:
        new = {
            name: self._rewrite(name, candidate[name], reflective_dataset[name])
            for name in components_to_update
        }
        return {name: text for name, text in new.items() if text != candidate[name]}

    def select_candidate_idx(self, state: Any) -> int:
        """gepa's own pick, unless that has no failure left to learn from: it would be picked for ever."""
        index: int = self._pareto.select_candidate_idx(state)
        candidates: list[Texts] = state.program_candidates
        return candidates.index(self.best) if self._is_solved(candidates[index]) else index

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

    def _is_solved(self, texts: Texts) -> bool:
        return len(self._solved[_key(texts)]) == self._case_count

    def _keep_if_best(self, texts: Texts, score: float) -> None:
        if not self.scores or score > self.scores[-1] + 1e-9:
            self.best = dict(texts)
            self.scores.append(score)
            self._on_best(score)

    def _feedback(self, name: str, trials: Sequence[Trial]) -> Feedback:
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

    def _rewrite(self, name: str, text: str, cases: Feedback) -> str:
        try:
            self._allowance.spend()
            return propose(self._reflect, self._parameters[name], text, cases)
        except Exception as error:
            self._failure = None if self._allowance.ran_out else error
            raise Stop from None

    def _trial(self, case: Case, is_rewritten: bool) -> Trial:
        allowance = self._allowance
        if (spent := allowance.spent) >= allowance.limit:
            raise Stop
        try:
            with allowance.counting():
                loss = self._run(case.example)
        except Exception as error:
            # A rewrite that breaks the program, as by changing the format of an answer, is just a bad one.
            is_a_verdict = is_rewritten and not isinstance(error, ToolDefinitionError)
            if not (is_a_verdict or allowance.ran_out or allowance.failures):
                raise
            if not (allowance.ran_out or allowance.failures or type(error) in self._logged):
                self._logged.add(type(error))
                logger.warning("An example failed under a rewrite, and scores 0.", exc_info=True)
            everything = Parameter(None, trainable=False, predecessors=self._parameters.values())
            loss = Loss(everything, 0, f"The program failed with {type(error).__name__}.")
        for failure in allowance.failures.values():
            raise failure
        if allowance.ran_out:  # the run was cut short, so its score means nothing
            raise Stop
        if allowance.spent == spent:  # it reaches its model in a way of its own
            allowance.spend()
        gradients = {} if case.validates else loss._gradients(loss.feedback, loss.score)
        return Trial(case.example[0], loss.score, gradients)

    def _blame(self, name: str, trials: Sequence[Trial]) -> float:
        parameter = self._parameters[name]
        gradients = [trial.gradients[parameter] for trial in trials if parameter in trial.gradients]
        return sum((1 - each.score) * _weight(parameter, each.feedback) for each in gradients)

    def _apply(self, texts: Texts) -> None:
        put_texts({self._parameters[name]: text for name, text in texts.items()})


def _key(texts: Texts) -> tuple[str, ...]:
    return tuple(texts[name] for name in sorted(texts))


def _weight(parameter: Parameter, feedback: str) -> float:
    """Of a hundred tools on offer, those that the feedback names are the ones to look at."""
    if not isinstance(parameter, Description):
        return WEIGHT_OF_A_MENTION
    words = set(re.findall(r"\w+", feedback))
    weight = WEIGHT_OF_A_MENTION if parameter.tool in words else 1
    if parameter.parameter is None:
        return weight
    return weight * (1.5 if parameter.parameter in words else 1 / WEIGHT_OF_A_MENTION)


class _DebugLog:
    def log(self, message: str) -> None:
        logger.debug("gepa: %s", message)
