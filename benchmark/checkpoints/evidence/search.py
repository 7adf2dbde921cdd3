"""Finding the settings that explain the statistics best, and saying how sure each one is."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from lcabench.benchmark.checkpoints.evidence.images import View
from lcabench.benchmark.checkpoints.evidence.probe import Guess, Lead, Probe
from lcabench.benchmark.checkpoints.evidence.rivals import ORDER, Rival, rivals
from lcabench.benchmark.checkpoints.settings import applicable, apply, value_of
from lcabench.benchmark.models.description import Description

ROUNDS = 4
MOVES = 10  # of one setting in one round
# Ratios of misfit. A slight lead confirms the usual value; only a strong one replaces it with a rare value.
SLIGHT, NOTABLE, STRONG = 1.05, 1.12, 1.25


@dataclass
class Verdict:
    proven: bool  # every rival was beaten
    doubts: list[str] = field(default_factory=list)  # rivals that may well be right


class Search:
    """Coordinate descent, from the probe's guess."""

    def __init__(self, probe: Probe, usual: Description, feeds: Sequence[tuple[View, bool]]) -> None:
        """`feeds` are the ways in which training may have fed the network, as a guess's `view` and `shifts_code`."""
        self.probe, self.usual, self.feeds = probe, usual, feeds
        self.keys = [key for key in ORDER if key in applicable(usual)]
        self._leads: dict[Guess, Lead] = {}

    def run(self) -> dict[str, Verdict]:
        for _ in range(ROUNDS):
            start = self.probe.guess
            feeds = [Guess(start.description, *feed) for feed in self.feeds]
            if feeds and self._lead(best := min(feeds, key=lambda guess: self._lead(guess).ratio)).ratio < 1 / SLIGHT:
                self._adopt(best)
            for key in self.keys:
                for _ in range(MOVES):
                    if not self._improve(key):
                        break
            if self.probe.guess == start:
                break
        for key in self.keys:
            self._retreat(key)
        return {key: self._verdict(key) for key in self.keys}

    def _improve(self, key: str) -> bool:
        def wins(rival: Rival) -> bool:
            faint = rival.twin or key == "norm.eps"  # stale statistics often lean their way
            return (-self._contest(key, rival)).at_least(STRONG if faint else SLIGHT)

        winners = list(filter(wins, rivals(self.probe.guess.description, key)))
        if winners:
            self._adopt(self._guess(min(winners, key=lambda rival: self._contest(key, rival).ratio)))
        return bool(winners)

    def _retreat(self, key: str) -> None:
        """Go back to the usual value if the case for another is thin. Stale statistics can favour anything slightly."""
        for rival in rivals(self.probe.guess.description, key):
            if rival.value == value_of(self.usual, key) and not (lead := self._contest(key, rival)).at_least(STRONG):
                if not lead.at_least(NOTABLE) or (-self._by_labels(rival)).at_least(NOTABLE):
                    self._adopt(self._guess(rival))
                return

    def _verdict(self, key: str) -> Verdict:
        others = list(rivals(self.probe.guess.description, key))
        verdict, usual = Verdict(proven=bool(others)), self._is_usual(key)
        for rival in others:
            lead = self._contest(key, rival)
            if lead.at_least(SLIGHT if usual else NOTABLE) or rival.twin:
                continue
            threatens = rival.common or not usual or (-lead).at_least(NOTABLE)
            if threatens and self._by_labels(rival).at_least(NOTABLE):
                continue
            verdict.proven = False
            verdict.doubts += [rival.value] if threatens else []
        return verdict

    def _by_labels(self, rival: Rival) -> Lead:
        return self.probe.lead_by_labels(self._guess(rival))

    def _contest(self, key: str, rival: Rival) -> Lead:
        return self._lead(self._guess(rival), by_labels=key == "head.pool")  # no batch-norm follows the head's pool

    def _lead(self, rival: Guess, by_labels: bool = False) -> Lead:
        if rival not in self._leads:
            self._leads[rival] = self.probe.lead_by_labels(rival) if by_labels else self.probe.lead(rival)
        return self._leads[rival]

    def _adopt(self, guess: Guess) -> None:
        self.probe.adopt(guess)
        self._leads.clear()

    def _guess(self, rival: Rival) -> Guess:
        return replace(self.probe.guess, description=apply(self.probe.guess.description, rival.settings))

    def _is_usual(self, key: str) -> bool:
        return value_of(self.probe.guess.description, key) == value_of(self.usual, key)
