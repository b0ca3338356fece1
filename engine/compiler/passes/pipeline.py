"""Runs the passes in order, from an outline to scheduled loops."""

from __future__ import annotations

from engine.compiler.passes.differentiate import Flow, differentiate
from engine.compiler.passes.divide import Team, divide
from engine.compiler.passes.outline import Item
from engine.compiler.passes.program import (
    Given,
    Product,
    Slots,
    Statement,
    Take,
)
from engine.compiler.passes.reroll import reroll
from engine.compiler.passes.scatter import Scatters, find_scatters
from engine.compiler.passes.schedule import reads, schedule
from engine.compiler.passes.simplify import Simplified
from engine.forking import cached_property


class Passes:
    """A traced function as scheduled loops, forward and backward, for one call or for rows.

    `seeded` lists the outputs that are Values. If `masked`, some may get no gradient at all.
    """

    def __init__(
        self,
        traced: Simplified,
        work: list[Item],
        seeded: Slots,
        batched: bool,
        masked: bool,
        team: Team,
    ) -> None:
        rolled = reroll(traced, batched, divide(traced.graph, work, team))
        self.threads = team.threads
        program = self.program = rolled.program
        self.arguments, self.parameters = rolled.arguments, rolled.parameters
        self.outputs = rolled.outputs
        forward = program.needed([self.outputs])
        self.seeds: list[Given] = []
        self.gradients: dict[Given, Slots] = {}
        if seeded.size:
            self.seeds = [program.given("seed", seeded.size, batched) for _ in range(1 + masked)]
            pairs = zip(self.arguments, traced.arguments, strict=True)
            wanted = self.parameters + [given for given, x in pairs if given and x.is_value]
            seeds = Flow(self.outputs[seeded], *(given.slots for given in self.seeds))
            found = differentiate(program, seeds, wanted)
            self.gradients = {
                given: program.spread(gradient, given.size)
                for given, gradient in zip(wanted, found, strict=True)
            }
        self.forward = schedule(program, forward)
        self.backward = schedule(program, program.needed([*self.gradients.values()], set(forward)))

        self.copies = [s for s in forward if isinstance(s, Given) and s.role == "columns"]
        self.stored = self._stored(Scatters())
        self.row_size = sum(s.size for s in self.stored if s.varies)
        self.weights = sum(s.right.size for s, *_ in self.forward if isinstance(s, Product))
        self.has_takes = any(isinstance(group[0], Take) for group in self.forward)

    def _stored(self, scatters: Scatters) -> list[Statement]:
        """List the statements that need memory."""
        program = self.program
        kept = set(program.owners([self.outputs, *self.gradients.values()])).union(scatters.sums)
        for group in self.forward + self.backward:
            if group[0] not in scatters.sums:
                kept |= reads(program, group)
        spare = self._copied_whole()
        return [s for s in program.statements if s in kept or (type(s) is Given and s not in spare)]

    @cached_property
    def scattering(self) -> tuple[Scatters, list[Statement]]:
        """With rows in the lanes: the sums that loops fill, and what needs memory then."""
        scatters = find_scatters(self.program, [self.forward, self.backward])
        return scatters, self._stored(scatters) if scatters.sums else self.stored

    def _copied_whole(self) -> set[Statement]:
        slots = {slot for s in self.copies for slot in range(s.contents, s.contents + s.size)}
        return {
            s for s in self.arguments if s and slots.issuperset(range(s.start, s.start + s.size))
        }
