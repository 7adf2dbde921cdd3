"""Finding the settings that explain the statistics best, and saying how sure each one is."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from lcabench.benchmark.checkpoints.inference.alternatives import ORDER, Alternative, alternatives, look_alikes
from lcabench.benchmark.checkpoints.inference.dynamics import tune
from lcabench.benchmark.checkpoints.inference.frontends import unsearched
from lcabench.benchmark.checkpoints.inference.images import Augmented
from lcabench.benchmark.checkpoints.inference.probe import CERTAIN, Guess, Lead, Probe
from lcabench.benchmark.checkpoints.settings import CONSTANTS, applicable, value_of

ROUNDS = 4
SETTLED = 0.04  # the typical residual of statistics that have caught up with their weights
MOVES = 8  # of one setting in one round
TUNINGS = 3
# Ratios of misfit. A slight lead confirms the value that the search started from; leaving it takes more.
SLIGHT, NOTABLE, STRONG, OVERWHELMING = 1.05, 1.12, 1.25, 2


@dataclass
class Support:
    """How well the evidence supports the value that a setting has in the best guess."""

    proven: bool  # every alternative was beaten
    doubts: list[str] = field(default_factory=list)  # alternatives that may well be right


class Descent:
    """Coordinate descent, from the probe's guess."""

    def __init__(self, probe: Probe, feeds: Sequence[tuple[Augmented, bool]]) -> None:
        """`feeds` are the ways in which training may have fed the network, as a guess's `view` and `shifts_code`."""
        self.probe, self.feeds, self.start = probe, feeds, probe.guess.description
        self.keys = [key for key in ORDER if key in applicable(self.start) and key not in unsearched(self.start)]
        self._leads: dict[Guess, Lead] = {}

    def run(self) -> dict[str, Support]:
        for _ in range(ROUNDS):
            before = self.probe.guess
            self._choose_feed()
            for key in self.keys:
                for _ in range(MOVES):
                    if not self._improve(key):
                        break
            if self.probe.guess == before:
                break
        support = self._tune()
        # Statistics that lag behind the weights lean towards rare values, and most of all towards more stride.
        bar = OVERWHELMING if median(self.probe.misfits()) > SETTLED else NOTABLE
        keys = [key for key in self.keys if key not in support]
        for key in filter(self._has_moved, keys):
            self._retreat(key, OVERWHELMING if key.endswith(("stem.stride", "stem_stride", "strides")) else bar)
        support |= {key: self._support_for(key, bar) for key in keys}
        support |= {"head.pool": self._head_pool(), "norm.eps": Support(proven=False)}
        for key, value in look_alikes(self.probe.guess.description):
            if self.probe.leans_to(self._guess({key: value})):
                support[key].doubts.append(value)
        return support

    def _choose_feed(self) -> None:
        guesses = self._fed()
        best = min(guesses, key=lambda guess: self._lead(guess).ratio, default=self.probe.guess)
        if guesses and self._lead(best).ratio < 1 / SLIGHT:
            self._adopt(best)

    def _improve(self, key: str) -> bool:
        def wins(alternative: Alternative) -> bool:
            return (-self._lead(self._guess(alternative.settings))).at_least(SLIGHT)

        others = list(alternatives(self.probe.guess.description, key))
        winners = [x for x in others if x.common and wins(x)] or [x for x in others if wins(x)]
        if winners:
            self._adopt(min((self._guess(x.settings) for x in winners), key=lambda guess: self._lead(guess).ratio))
        return bool(winners)

    def _retreat(self, key: str, bar: float) -> None:
        """Go back to where the search started, if the case for a rare value is thin."""
        back = self._guess({name: value_of(self.start, name) for name in (CONSTANTS if key == "mean" else [key])})
        lead, value = self._lead(back), value_of(self.probe.guess.description, key)
        is_common = any(x.common and x.value == value for x in alternatives(back.description, key))
        if is_common or lead.at_least(OVERWHELMING):
            return
        errors, _ = self.probe.answers(back)
        answers_worse, is_supported = (-errors).at_least(NOTABLE), lead.at_least(bar) or errors.at_least(NOTABLE)
        if answers_worse or not is_supported:
            self._adopt(back)

    def _support_for(self, key: str, bar: float) -> Support:
        others, moved = list(alternatives(self.probe.guess.description, key)), self._has_moved(key)
        evidence = Support(proven=bool(others))
        for alternative in others:
            guess = self._guess(alternative.settings)
            lead = self._lead(guess)
            if lead.at_least(bar if moved else SLIGHT):
                continue
            fits_better = (-lead).at_least(bar)
            # A rare value need not be ruled out, unless it fits better or the search has left the usual one.
            must_be_ruled_out = alternative.common or fits_better or moved
            if not (must_be_ruled_out and self.probe.answers(guess)[0].at_least(NOTABLE)):
                evidence.proven = False
                evidence.doubts += [alternative.value] if must_be_ruled_out else []
        return evidence

    def _tune(self) -> dict[str, Support]:
        """Settle lambda and the iterations by least squares, once the descent has brought them near."""
        if not (self.start.lca and "lca.lambda" in self.keys):
            return {}
        for _ in range(TUNINGS):
            before = self.probe.guess
            tuned, sure = tune(self.probe, self._fed(), self.start.lca)
            if tuned != before:
                self._adopt(tuned)
            if value_of(tuned.description, "lca.lambda") == value_of(before.description, "lca.lambda"):
                break
        return {key: Support(is_sure, [] if is_sure else ["a value near it"]) for key, is_sure in sure.items()}

    def _head_pool(self) -> Support:
        """No batch-norm follows the head's pool, so only the labels can raise a doubt about it."""
        other = next(alternatives(self.probe.guess.description, "head.pool"))
        errors, loss = self.probe.answers(self._guess(other.settings))
        is_better = not errors.at_least(NOTABLE) and -loss.z >= CERTAIN and loss.ratio < 1 / STRONG
        return Support(False, [other.value] if is_better else [])

    def _lead(self, alternative: Guess) -> Lead:
        if alternative not in self._leads:
            self._leads[alternative] = self.probe.lead(alternative)
        return self._leads[alternative]

    def _adopt(self, guess: Guess) -> None:
        self.probe.adopt(guess)
        self._leads.clear()

    def _guess(self, settings: dict[str, str]) -> Guess:
        return self.probe.guess.changed(settings)

    def _fed(self) -> list[Guess]:
        return [Guess(self.probe.guess.description, *feed) for feed in self.feeds]

    def _has_moved(self, key: str) -> bool:
        return value_of(self.probe.guess.description, key) != value_of(self.start, key)
