"""The passes in which scale(), poly() and the splines learn their constants from the rows in use."""

from functools import partial
from typing import Any

import numpy as np

from linmod.errors import LinmodError
from linmod.formula.evaluate import Learned, Scope
from linmod.formula.functions import call_of
from linmod.formula.learning import Question, learner
from linmod.formula.recipe import Recipe
from linmod.formula.syntax import Node
from linmod.passes.sample import Selector, require_finite
from linmod.sources.base import Batch, Request, Source


def learn(recipe: Recipe, source: Source, selector: Selector) -> Learned | None:
    """The constants of each of the recipe's learners; None if there are no rows to learn from."""
    learned: dict[Node, tuple[float, ...]] = {}
    while len(learned) < len(recipe.learners):
        waiting = [node for node in recipe.learners if node not in learned]
        ready = {node: learner(node) for node in waiting if not set(waiting) & set(node.args[0].walk())}
        questions = {node: next(steps) for node, steps in ready.items()}
        while questions:
            answers = source.reduce(
                Request(recipe.kinds, recipe.work),
                partial(_ask, selector, dict(learned), questions),
                partial(_merge, questions),
            )
            if answers is None:
                if not learned and len(questions) == len(ready):
                    return None
                raise LinmodError("The data changed while it was being read.")
            questions = {}
            for node, answer in answers.items():
                try:
                    questions[node] = ready[node].send(answer)
                except StopIteration as done:
                    learned[node] = done.value
    return learned


def _ask(
    selector: Selector, learned: Learned, questions: dict[Node, Question], batch: Batch
) -> dict[Node, Any] | None:
    sample = selector(batch)
    if not sample.size:
        return None
    scope, answers = Scope(sample.columns, sample.size, learned), {}
    with np.errstate(all="ignore"):
        for node, question in questions.items():
            inner = call_of(node).data[0]
            require_finite(inner, scope, sample)
            answers[node] = question.ask(scope.column(inner), sample.counts)
    return answers


def _merge(questions: dict[Node, Question], a: dict[Node, Any], b: dict[Node, Any]) -> dict[Node, Any]:
    return {node: question.merge(a[node], b[node]) for node, question in questions.items()}
