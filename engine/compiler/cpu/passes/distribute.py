"""Splits each loop around the products in it, so that it becomes one more axis of each.

for r: h = full(0); h[j] += x[r, k] * w[k, j]         h[r, j] = x[r, k] * w[k, j]
       for j: y[r, j] = tanh(h[j])              ->    for r: for j: y[r, j] = tanh(h[r, j])

A loop whose passes depend on each other stays, and the loops around it move inside. Products that
are no part of its recurrence move out.
"""

from __future__ import annotations

from dataclasses import replace

from engine.compiler import tuning
from engine.compiler.cpu.passes.packing import staged
from engine.compiler.cpu.passes.tiles import private_bytes, tile_size, tiled, with_tile_axes
from engine.compiler.ir.form import Atom, Block, Buffer, Loop, Program, Statement, Var, walk
from engine.compiler.ir.products import Nest, Product
from engine.compiler.ir.rewriting import clone, defined, with_blocks
from engine.compiler.passes.cutting import Body
from engine.compiler.passes.dependence import MANY, Footprint, sharing
from engine.compiler.passes.fills import restore_fills, settle_fills
from engine.compiler.passes.hoist import hoist
from engine.compiler.passes.names import reached


def distribute(program: Program) -> Program:
    if not _has_product(program.body):
        return program
    return replace(program, body=_block(program.body, outermost=True))


def _has_product(block: Block) -> bool:
    return any(isinstance(it, Product) for it in walk(block))


def _block(block: Block, outermost: bool) -> Block:
    """`outermost` says that no loop around this block will be divided among threads."""
    inside: Block = []
    for it in block:
        if it.blocks() and _has_product([it]):
            still = outermost and not (isinstance(it, Loop) and sharing(it).independent)
            it = with_blocks(it, lambda inner: _block(inner, still))  # noqa: B023
        inside.append(it)
    steps: Block = []
    sizes: dict[Statement, int] = {}  # for the loops whose passes are independent
    for it in settle_fills(inside):
        steps += (
            _prepare(it, outermost, sizes)
            if isinstance(it, Loop) and _has_product(it.body)
            else [it]
        )
    # Loops of one count most likely go over the same rows, so they all take the same tiles.
    shared: dict[Atom, int] = {}
    for it, size in sizes.items():
        if isinstance(it, Loop) and size < it.count.high:
            shared[it.count] = min(size, shared.get(it.count, size))
    done: Block = []
    tiles: dict[Var, int] = {}
    for it in steps:
        if not isinstance(it, Loop) or shared.get(it.count) == 1:
            done.append(it)
        elif it.count in shared and (it in sizes or (_has_loop(it) and sharing(it).independent)):
            *ahead, loop = tiled(it, shared[it.count], _split)
            assert isinstance(loop, Loop)
            tiles[loop.index] = shared[it.count]
            done += [*ahead, loop]
        else:
            done += _split(it) if it in sizes else [it]
    return settle_fills(with_tile_axes(done, tiles) if len(tiles) > 1 else done)


def _has_loop(loop: Loop) -> bool:
    return any(isinstance(it, Loop) for it in loop.body)


def _prepare(loop: Loop, outermost: bool, sizes: dict[Statement, int]) -> Block:
    """Move out of a loop what need not be in it, and note the size of its tiles."""
    ahead, loop = hoist(loop)
    found = Footprint(loop.body)
    shared = sharing(loop, found)
    if loop.running or not found.nests:
        return [*ahead, loop]
    if shared.carried:
        return ahead + _peel(loop, found, shared.carried)
    body = Body(_with_staged_factors(loop), found.written.keys())
    if any(_moves(it, body) for it in body.steps):  # or else tiles would only make fewer pieces
        sizes[loop] = tile_size(loop, found, shared, outermost)
    return [*ahead, loop]


def _split(loop: Loop) -> Block:
    """Split a loop whose passes are independent."""
    loop = _with_staged_factors(loop)
    body = Body(loop, Footprint(loop.body).written.keys())
    parts: list[Block] = []
    movable: list[bool] = []
    for it in body.steps:
        moves = _moves(it, body)
        if moves or not parts or movable[-1]:
            parts.append([])
            movable.append(moves)
        parts[-1].append(it)
    if not any(movable) or (cut := body.cut(parts, movable)) is None:
        return [loop]
    block, loops = cut
    for part, moves in zip(loops, movable, strict=True):
        *before, last = part.body
        if not moves:
            block.append(part)
        elif isinstance(last, Nest):
            block.append(replace(last, axes=((part.index, part.count), *last.axes)))
        else:
            assert isinstance(last, Loop)
            ahead, inner = hoist(replace(part, body=before + last.body))
            block.append(replace(last, body=settle_fills(ahead + _split(inner))))
    return block


def _moves(it: Statement, body: Body) -> bool:
    """Say whether the loop of `body` can become an axis of `it`, or change places with it."""
    if isinstance(it, Product):
        counts = [count for _, count in it.axes]
        return body.loop.index not in counts and not any(map(body.defines, it.uses()))
    if not isinstance(it, Loop) or it.running or it.count is body.loop.index:
        return False
    return not body.defines(it.count) and _has_product(it.body)


def _with_staged_factors(loop: Loop) -> Loop:
    """Copy each factor that a pass looks up, such as a row of a table, to a buffer of its own."""
    looked_up = {out for it in loop.body if (out := defined(it))}
    body: Block = []
    for it in loop.body:
        if isinstance(it, Product) and looked_up.isdisjoint(
            [*it.out.vars, *dict(it.axes).values()]
        ):
            for k, source in enumerate(it.sources):
                if not looked_up.isdisjoint(source.vars):
                    new, copy, access = staged(it, source)
                    body += [new, *clone(copy.loops())]
                    it = replace(it, sources=(*it.sources[:k], access, *it.sources[k + 1 :]))
        body.append(it)
    return replace(loop, body=body)


def _peel(loop: Loop, found: Footprint, carried: set[Buffer]) -> Block:
    """Run ahead of a recurrence the products that feed it, and after it those that it feeds."""
    if loop.count.high > MANY * 16 or private_bytes(found) * loop.count.high > tuning.LARGEST_TILE:
        return [loop]
    body = Body(replace(loop, body=restore_fills(loop.body)), found.written.keys())
    steps = body.steps
    prints = [Footprint([it]) for it in steps]
    earlier = _predecessors(body, prints)
    later: list[list[int]] = [[] for _ in steps]
    for at, sources in enumerate(earlier):
        for source in sources:
            later[source].append(at)
    core = [at for at, each in enumerate(prints) if not carried.isdisjoint(each.touches)]
    products = {at for at, it in enumerate(steps) if _moves(it, body)}
    ahead = reached(products - reached(core, later.__getitem__), earlier.__getitem__)
    after = reached(products - ahead - reached(core, earlier.__getitem__), later.__getitem__)
    if not ahead and not after:
        return [loop]
    stages = [ahead, set(range(len(steps))) - ahead - after, after]
    cut = body.cut([[steps[at] for at in sorted(stage)] for stage in stages], [False] * 3)
    if cut is None:
        return [loop]
    starts, (first, middle, last) = cut
    middle.body = settle_fills(middle.body)
    return [*starts, *(_split(first) if ahead else []), middle, *(_split(last) if after else [])]


def _predecessors(body: Body, prints: list[Footprint]) -> list[list[int]]:
    """Return, for each step, the earlier ones of its pass that it must follow."""
    position = {it: at for at, it in enumerate(body.steps)}
    phases: dict[Buffer, tuple[object, list[int], list[int]]] = {}  # its use now; by whom; before
    earlier = []
    for at, found in enumerate(prints):
        sources = [position[body.tied[var]] for var in found.needs() if var in body.tied]
        for buffer in found.touches:
            use = (found.combine(buffer) or at) if buffer in found.written else "read"
            now, users, before = phases.get(buffer, (None, [], []))
            phases[buffer] = _, users, before = (
                (use, users, before) if use == now else (use, [], users)
            )
            users.append(at)
            sources += before
        earlier.append(sources)
    return earlier
