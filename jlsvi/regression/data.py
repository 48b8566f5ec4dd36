"""All that an agent has learned: the data of D regressions, one for each step or one for all."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.core.feature_maps import Sites
from jlsvi.core.samples import Samples, pooled
from jlsvi.core.spec import Spec
from jlsvi.core.status import Status
from jlsvi.kernels.batching import at, repeat, select
from jlsvi.kernels.precision import add_at, floats, rounding_carrier
from jlsvi.regression import gram as grams
from jlsvi.regression import memory as memories
from jlsvi.regression.gram import Factored, Gram
from jlsvi.regression.memory import Memory, Needs
from jlsvi.regression.ridge import RELATIVE_RIDGE, first_units, units_in
from jlsvi.regression.solving import Regression
from jlsvi.regression.widths import Lowering, Widths

MAX_COUNT = np.iinfo(np.int32).max

# From some states, their fits [M, A, N] and their widths [A, N]: each target's values [N] there,
# and anything else that the caller wants back.
Valuer = Callable[[Sites, Array, Array | None], tuple[tuple[Array, ...], Any]]


def weights_shape(spec: Spec, code: Array) -> tuple[int, ...]:
    """The shape of w, given the code of any state."""
    form = spec.features.form
    size = spec.num_states if spec.num_states and form == "one_hot" else len(code)
    return (size,) if form == "dense" else (spec.num_actions, size)


class Data(NamedTuple):
    """Every array leads with D, or with the pages of the memory."""

    gram: Gram
    rewards: Array  # [D, *weights], Σφr
    rounding: Array | None  # of `rewards`; see `add_at`
    squares: Array | None  # [D], Σr²
    counts: Array  # [D], of the transitions
    matrix: Array | None  # Λ, laid out like `gram.root`
    memory: Memory
    widths: Widths

    @classmethod
    def empty(cls, spec: Spec, example: Sites, ridge: Array | None, needs: Needs) -> "Data":
        """Before any transition. `ridge=None` gives each column its own."""
        shape, designs, dtype = weights_shape(spec, example.code), needs.designs, spec.dtype
        units = first_units(spec, example.code) if ridge is None else None
        ridge = floats(RELATIVE_RIDGE[dtype.name] if ridge is None else ridge, dtype)
        gram = grams.empty(spec.features.form, designs, shape, ridge, units, needs.counts(dtype))
        memory, rewards = (
            memories.empty(spec, needs, shape, example),
            jnp.zeros((designs, *shape), dtype),
        )
        return cls(
            gram=gram,
            rewards=rewards,
            rounding=rounding_carrier(rewards),
            squares=jnp.zeros(designs, dtype) if needs.residuals else None,
            counts=jnp.zeros(designs, np.int32),
            matrix=gram.ridge_matrix() if needs.matrix else None,
            memory=memory,
            widths=Widths.empty(spec, needs, gram, memory),
        )

    def design(self, h: Array) -> Array:
        """Which regression step `h` has."""
        return jnp.zeros_like(h) if len(self.counts) == 1 else h

    def nothing_ahead(self, targets: int) -> tuple:
        """What `back_up` would give if every value were 0."""
        return (self.memory.nothing_ahead(self.rewards[0]),) * targets

    def regress(self, h: Array, ahead: tuple, rewarded: tuple[bool, ...], notes: Any) -> Regression:
        """Step h's regressions on the next step's values, plus the reward where `rewarded`."""
        design = self.design(h)
        gram, rewards, squares, count, matrix = at(
            (self.gram, self.rewards, self.squares, self.counts, self.matrix), design
        )
        sums = [
            self.memory.sums(rewards if has_reward else jnp.zeros_like(rewards), values, design)
            for values, has_reward in zip(ahead, rewarded, strict=True)
        ]
        squares = None if squares is None else squares + sums[0].squares
        return Regression(gram, tuple(s.moment for s in sums), squares, count, matrix, notes)

    def back_up(
        self,
        spec: Spec,
        h: Array,
        weights: Array,
        value: Valuer,
        cache: Lowering,
        blank: tuple,
        needed: Array | bool,
    ) -> tuple[tuple, Lowering, Any]:
        """Values the states that the step before `h` has led to.

        Returns:
            What `regress` needs at that step, starting from `blank`; the cache; and, if the memory
            lists every state, what else `value` gave. If not, no state is valued unless `needed`.
        """
        gram, memory = at(self.gram, self.design(h)), self.memory

        def one_page(page: Array, sites: Sites, carry: tuple) -> tuple:
            fits, widths, cache = carry[1].evaluate(gram, h, weights, page, sites.code)
            values, rest = value(sites, fits, widths)
            pairs = zip(carry[0], values, strict=True)
            ahead = tuple(memory.gathered(so_far, gram, page, v) for so_far, v in pairs)
            return ahead, cache, rest if memory.lists_every_state else None

        return memory.each_page(spec, h, needed, one_page, (blank, cache, None))

    def added(self, spec: Spec, samples: Samples, in_blocks: bool) -> tuple["Data", Samples, Array]:
        """With the samples learned; those that the memory had room for; and any status bits."""
        # One episode at a time, a regression of each step could not reach the limit.
        has_count = samples.in_order or self.counts.max() <= MAX_COUNT - len(samples.live)
        refused = Status.COUNT_FULL.when(samples.live & jnp.logical_not(has_count))
        samples = samples.only(samples.live & has_count)
        memory, fits, status = self.memory.added(self.gram, samples)
        samples = samples.only(fits)
        pools = in_blocks and isinstance(self.gram, Factored)
        few = pooled(spec, samples, len(self.counts)) if pools else samples
        gram, drops = self.gram.added(few, in_blocks)
        rows = jax.vmap(jnp.multiply)(gram.rows(few), few.weighted(few.reward))
        paid, designs = samples.weighted(samples.reward), samples.designs
        where, squares, matrix = gram.address(few), self.squares, self.matrix
        widths = self.widths.after(gram, few, drops)
        data = Data(
            gram,
            *add_at(self.rewards, self.rounding, where, rows, few.are_distinct),
            squares=None if squares is None else squares.at[designs].add(paid * samples.reward),
            counts=self.counts.at[designs].add(samples.live.astype(np.int32)),
            matrix=None if matrix is None else gram.with_outer_products(matrix, few),
            memory=memory,
            widths=widths.outdated(memory.rearranged_since(self.memory)),
        )
        return data, samples, status | refused

    def with_ridge_for(self, spec: Spec, samples: Samples) -> "Data":
        """Raises the default ridge of the columns that are larger here than they had been."""
        gram: Any = self.gram
        if gram.units is None or spec.features.units(spec.dtype) is not None:
            return self
        old, measured = gram.units[0], units_in(samples, gram.ridge[0])
        grows = measured > 2 * old

        def raised(_: Array, before: tuple) -> tuple:
            gram, matrix = before
            new = gram.with_units(jnp.where(grows, measured, old))
            if matrix is not None:
                matrix += new.ridge_matrix() - gram.ridge_matrix()
            return select(grows.any(), (new, matrix), before)

        gram, matrix = repeat(grows.any(), raised, (gram, self.matrix))
        return self._replace(gram=gram, matrix=matrix, widths=self.widths.outdated(grows.any()))

    def with_room_for(self, more: int, capacity: int) -> "Data":
        """With the memory grown to `capacity` transitions in all, if it lacks room for `more`."""
        designs = len(self.counts)
        memory = self.memory.with_room_for(more // designs, capacity // designs)
        return self._replace(memory=memory, widths=self.widths.grown_like(memory, designs))

    def meets(self, needs: Needs) -> bool:
        """Whether it has the parts that an agent with these needs would have given it."""
        memory = self.memory
        bound = memory.pages()[1] if isinstance(memory, memories.Bounded) else None
        return (
            len(self.counts) == needs.designs
            and needs.widths == (self.widths.table is not None)
            and needs.residuals == (self.squares is not None)
            and needs.matrix == (self.matrix is not None)
            and (needs.lowers_widths or self.widths.drift is None)
            and (memory.lists_every_state or (needs.bound == bound and not needs.every_state))
        )
