"""The base class of agents and environments."""

import equinox as eqx


class Module(eqx.Module):
    """A pytree whose bound methods can be handed to `jax.jit`, as in `jax.jit(agent.plan)`.

    `jit` hashes the function that it is given, and Equinox would hash the arrays within.
    """

    def __hash__(self) -> int:
        return id(self)
