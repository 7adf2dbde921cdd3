"""Finding the settings that explain the statistics best, and saying how sure each one is."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from lcabench.benchmark.checkpoints.evidence.frontends import unsearched
from lcabench.benchmark.checkpoints.evidence.images import View
from lcabench.benchmark.checkpoints.evidence.probe import Guess, Lead, Probe
from lcabench.benchmark.checkpoints.evidence.rivals import ORDER, Rival, rivals
from lcabench.benchmark.checkpoints.settings import CONSTANTS, applicable, apply, value_of

ROUNDS = 4
SETTLED = 0.04  # the typical residual of statistics that have caught up with their weights
MOVES = 8  # of one setting in one round
# Ratios of misfit. A slight lead confirms the value that the search started from; leaving it takes more.
SLIGHT, NOTABLE, STRONG, OVERWHELMING = 1.05, 1.12, 1.25, 2


@dataclass
class Verdict:
    proven: bool  # every rival was beaten
    doubts: list[str] = field(default_factory=list)  # rivals that may well be right


class Search:
    """Coordinate descent, from the probe's guess."""

    def __init__(self, probe: Probe, feeds: Sequence[tuple[View, bool]]) -> None:
        """`feeds` are the ways in which training may have fed the network, as a guess's `view` and `shifts_code`."""
        self.probe, self.feeds, self.start = probe, feeds, probe.guess.description
        self.keys = [key for key in ORDER if key in applicable(self.start) and key not in unsearched(self.start)]
        self._leads: dict[Guess, Lead] = {}

    def run(self) -> dict[str, Verdict]:
        for _ in range(ROUNDS):
            before = self.probe.guess
            self._choose_feed()
            for key in self.keys:
                for _ in range(MOVES):
                    if not self._improve(key):
                        break
            if self.probe.guess == before:
                break
        # Statistics that lag behind the weights lean towards rare values, and most of all towards more stride.
        bar = OVERWHELMING if median(self.probe.misfits()) > SETTLED else NOTABLE
        for key in filter(self._has_moved, self.keys):
            self._retreat(key, OVERWHELMING if key.endswith(("stem.stride", "stem_stride", "strides")) else bar)
        return {key: self._verdict(key, bar) for key in self.keys} | self._unprovable()

    def _choose_feed(self) -> None:
        guesses = [Guess(self.probe.guess.description, *feed) for feed in self.feeds]
        best = min(guesses, key=lambda guess: self._lead(guess).ratio, default=self.probe.guess)
        if guesses and self._lead(best).ratio < 1 / SLIGHT:
            self._adopt(best)

    def _improve(self, key: str) -> bool:
        def wins(rival: Rival) -> bool:
            return (-self._lead(self._guess(rival.settings))).at_least(STRONG if rival.twin else SLIGHT)

        others = list(rivals(self.probe.guess.description, key))
        winners = [x for x in others if x.common and wins(x)] or [x for x in others if wins(x)]
        if winners:
            self._adopt(min((self._guess(x.settings) for x in winners), key=lambda guess: self._lead(guess).ratio))
        return bool(winners)

    def _retreat(self, key: str, bar: float) -> None:
        """Go back to where the search started, if the case for a rare value is thin."""
        back = self._guess({name: value_of(self.start, name) for name in (CONSTANTS if key == "mean" else [key])})
        lead, value = self._lead(back), value_of(self.probe.guess.description, key)
        if lead.at_least(OVERWHELMING) or any(x.common and x.value == value for x in rivals(back.description, key)):
            return
        errors, _ = self.probe.answers(back)
        if (-errors).at_least(NOTABLE) or not (lead.at_least(bar) or errors.at_least(NOTABLE)):
            self._adopt(back)

    def _verdict(self, key: str, bar: float) -> Verdict:
        others, moved = list(rivals(self.probe.guess.description, key)), self._has_moved(key)
        verdict = Verdict(proven=bool(others))
        for rival in others:
            guess = self._guess(rival.settings)
            lead = self._lead(guess)
            if rival.twin or lead.at_least(bar if moved else SLIGHT):
                continue
            threatens = rival.common or moved or (-lead).at_least(bar)
            if not (threatens and self.probe.answers(guess)[0].at_least(NOTABLE)):
                verdict.proven = False
                verdict.doubts += [rival.value] if threatens else []
        return verdict

    def _unprovable(self) -> dict[str, Verdict]:
        """No batch-norm follows the head's pool, and epsilon barely moves one. Evidence can only raise a doubt."""
        pool, eps = (next(rivals(self.probe.guess.description, key)) for key in ("head.pool", "norm.eps"))
        errors, loss = self.probe.answers(self._guess(pool.settings))
        pool_is_better = errors.ratio <= 1 and -loss.z >= 3 and loss.ratio < 1 / STRONG
        eps_is_better = (-self._lead(self._guess(eps.settings))).at_least(OVERWHELMING)
        return {
            "head.pool": Verdict(False, [pool.value] if pool_is_better else []),
            "norm.eps": Verdict(False, [eps.value] if eps_is_better else []),
        }

    def _lead(self, rival: Guess) -> Lead:
        if rival not in self._leads:
            self._leads[rival] = self.probe.lead(rival)
        return self._leads[rival]

    def _adopt(self, guess: Guess) -> None:
        self.probe.adopt(guess)
        self._leads.clear()

    def _guess(self, settings: dict[str, str]) -> Guess:
        return replace(self.probe.guess, description=apply(self.probe.guess.description, settings))

    def _has_moved(self, key: str) -> bool:
        return value_of(self.probe.guess.description, key) != value_of(self.start, key)
