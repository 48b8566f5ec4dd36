"""Every transition, for states too many to list: old targets are valued again at every plan."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.core.data import Steps
from jlsvi.core.spec import Spec
from jlsvi.core.status import Status
from jlsvi.kernels.batching import at, read, repeat, write
from jlsvi.kernels.precision import indices
from jlsvi.regression.gram import Factored, Gram
from jlsvi.regression.memory.base import Memory, Sums, Valuer, arrivals_of


class Replay(Memory):
    """Transitions in chunks of C, so that a loop can stop at the last chunk in use.

    The N chunks of each of the D regressions share one leading axis. Widths are cached for the
    stored next states, as `[D·N, A, C]`.
    """

    rows: Array  # [D·N, C, p], zero where there is no next state to back up
    actions: Array  # [D·N, C]
    next_codes: Array  # [D·N, *code, C]
    sizes: Array  # [D]
    capacity: int = eqx.field(static=True)  # transitions in each regression

    @classmethod
    def empty(cls, designs: int, capacity: int, code: Array, residuals: bool) -> Self:
        """Room for `capacity` transitions in each regression, with codes like `code`."""
        # A long chunk wastes work on its empty end, and a short one on the loop around it.
        longest = int(np.clip(4 * np.sqrt(capacity), 32, 256))
        chunks = -(-capacity // longest)
        size = -(-capacity // chunks // 8) * 8
        return cls(
            arrivals=jnp.zeros((designs * chunks, 2, size), code.dtype) if residuals else None,
            rows=jnp.zeros((designs * chunks, size, len(code)), code.dtype),
            actions=jnp.zeros((designs * chunks, size), np.int32),
            next_codes=jnp.zeros((designs * chunks, *code.shape, size), code.dtype),
            sizes=jnp.zeros(designs, np.int32),
            capacity=capacity,
        )

    def grown(self, capacity: int, widths: Array | None) -> tuple[Self, Array | None]:
        """With room for `capacity` transitions in each regression, and its cache likewise."""
        designs, (chunks, size) = len(self.sizes), self.actions.shape
        extra = max(-(-capacity // size) - chunks // designs, 0)

        def padded(array: Array) -> Array:
            by_design = array.reshape(designs, -1, *array.shape[1:])
            blank = jnp.zeros((designs, extra, *array.shape[1:]), array.dtype)
            return jnp.concatenate([by_design, blank], axis=1).reshape(-1, *array.shape[1:])

        *stored, widths = jax.tree.map(
            padded, (self.arrivals, self.rows, self.actions, self.next_codes, widths)
        )
        return type(self)(*stored, self.sizes, capacity), widths  # type: ignore[call-arg,arg-type]

    def _locate(self, design: Array, position: Array | int) -> tuple[Array, Array]:
        """The chunk, and the place within it, of a regression's transition."""
        chunks, size = self.actions.shape
        chunk, place = jnp.divmod(jnp.asarray(position, np.int32), size)
        return design * (chunks // len(self.sizes)) + chunk, place

    def _chunks_in_use(self, design: Array) -> Array:
        size = self.actions.shape[1]
        return (read(self.sizes, design) + size - 1) // size

    def has_room(self, steps: Steps) -> tuple[Array, Array]:
        refused = steps.live & (read(self.sizes, steps.design) >= self.capacity)
        return steps.live & ~refused, Status.REPLAY_FULL.when(refused)

    def added(self, gram: Gram, steps: Steps) -> Self:
        return self.placed(gram, steps, read(self.sizes, steps.design))

    def placed(self, gram: Gram, steps: Steps, positions: Array) -> Self:
        """Stores each step at the given position of its regression."""
        chunk, place = self._locate(steps.design, positions)
        chunk = jnp.where(steps.continues, chunk, len(self.rows))
        arrivals = self.arrivals
        if arrivals is not None:
            arrivals = arrivals.at[chunk, :, place].set(arrivals_of(steps), mode="drop")
        return type(self)(
            arrivals=arrivals,
            rows=self.rows.at[chunk, place].set(gram.rows(steps), mode="drop"),
            actions=self.actions.at[chunk, place].set(steps.action, mode="drop"),
            next_codes=self.next_codes.at[chunk, ..., place].set(steps.next_code, mode="drop"),
            sizes=self.sizes.at[steps.design].add(steps.live.astype(np.int32)),
            capacity=self.capacity,
        )

    def blank_widths(self, spec: Spec) -> Array:
        chunks, size = self.actions.shape
        return jnp.zeros((chunks, spec.num_actions, size), spec.dtype)

    def refresh(self, widths: Array, spec: Spec, gram: Gram) -> Array:
        def one_design(design: Array, widths: Array) -> Array:
            next_gram = at(gram, jnp.minimum(design + 1, len(self.sizes) - 1))
            first, _ = self._locate(design, 0)

            def one_chunk(i: Array, widths: Array) -> Array:
                return write(widths, first + i, next_gram.widths(read(self.next_codes, first + i)))

            return repeat(self._chunks_in_use(design), one_chunk, widths)

        return repeat(len(self.sizes), one_design, widths)

    def admit(self, widths: Array, gram: Gram, drops: Array) -> Array:
        def before_drop(gram: Gram, drop: Array, code: Array) -> Array:
            return jnp.sqrt(gram.widths(code) ** 2 + gram.predict(drop, code) ** 2)

        # Step h's matrix values the next states of step h − 1; step 0's gives the unused last part.
        designs = jnp.roll(indices(len(self.sizes)), 1)
        chunk, place = self._locate(designs, jnp.maximum(read(self.sizes, designs) - 1, 0))
        codes = read(self.next_codes, (chunk, ..., place))
        return widths.at[chunk, :, place].set(jax.vmap(before_drop)(gram, drops, codes))

    def nothing_ahead(self, weights: Array) -> Sums:
        squares = None if self.arrivals is None else jnp.zeros((), weights.dtype)
        return Sums(jnp.zeros_like(weights), squares)

    def sums(self, rewards: Array, ahead: Sums, design: Array) -> Sums:
        return ahead._replace(moment=rewards + ahead.moment)

    def back_up(
        self, spec: Spec, gram: Gram, h: Array, value: Valuer, widths: Array | None, store: bool
    ) -> tuple[Sums, Array | None, None]:
        assert isinstance(gram, Factored)
        design = jnp.clip(h - 1, 0, len(self.sizes) - 1)
        first, _ = self._locate(design, 0)

        def one_chunk(i: Array, carry: tuple) -> tuple:
            total, widths = carry
            chunk = first + i
            found = value(read(self.next_codes, chunk), at(widths, chunk))
            if store and widths is not None and found.widths is not None:
                widths = write(widths, chunk, found.widths)
            rows, actions = read(self.rows, chunk), read(self.actions, chunk)
            moment = gram.project(rows, actions, found.values)
            part = Sums.of(moment, at(self.arrivals, chunk), found.values)
            return jax.tree.map(jnp.add, total, part), widths

        chunks = jnp.where(h > 0, self._chunks_in_use(design), 0)
        nothing = self.nothing_ahead(jnp.zeros(gram.root.shape[:-1], spec.dtype))
        return *repeat(chunks, one_chunk, (nothing, widths)), None
