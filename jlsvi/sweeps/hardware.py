"""What the machine offers, and how large a batch should be on it."""

import itertools
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.sharding import Mesh

from jlsvi.agents import State
from jlsvi.agents.protocol import abilities_of
from jlsvi.sweeps import allowance, hosts
from jlsvi.sweeps.design import Design, Family
from jlsvi.sweeps.kernel import Kernel, paused_shape
from jlsvi.sweeps.layout import size_of

# On a CPU, a batch's states should stay in cache, and nothing is gained past this many runs.
CACHE_BYTES = 2**22
CPU_WIDTH = 128

# A running batch holds its states and about as much again in temporaries, and saving copies them.
COPIES = 3

# With `out`, an accelerator's batch stays small enough to be written out twice a minute.
# So does that of an accelerator which does not say how much memory it has.
CHECKPOINT_BYTES = 2**31

# A family whose states take no more than this gains little from being spread over many devices.
SMALL_BYTES = 2**25


class Hardware(NamedTuple):
    """One host's share. Where hosts differ, all plan for the smallest."""

    mesh: Mesh
    devices: tuple[int, ...]  # how many each host has
    cores: int
    host_bytes: int
    device_bytes: int
    is_guess: bool = False  # whether `device_bytes` is a share of the host's, for want of a figure

    @classmethod
    def detect(cls) -> Self:
        """The devices of this process, or only the default one if the caller has chosen it."""
        chosen = jax.default_device.value
        devices = [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)
        host_bytes = allowance.memory_bytes()
        stated = min((device.memory_stats() or {}).get("bytes_limit", 0) for device in devices)
        offer = [len(devices), allowance.cores(), host_bytes, stated or host_bytes // len(devices)]
        offers = hosts.gather(np.array([*offer, stated]))
        _, cores, host_bytes, device_bytes, stated = offers.min(axis=0).tolist()
        mesh, counts = Mesh(devices, ("runs",)), tuple(offers[:, 0].tolist())
        return cls(mesh, counts, cores, host_bytes, device_bytes, not stated)

    @property
    def platform(self) -> str:
        """The kind of its devices, such as `cpu` or `gpu`."""
        return self.mesh.devices.flat[0].platform

    @property
    def is_cpu(self) -> bool:
        """Whether the devices are the host's own cores."""
        return self.platform == "cpu"

    @property
    def threads(self) -> int:
        """How many batches can run side by side."""
        return max(self.cores // max(self.devices), 1) if self.is_cpu else 1

    def parts(self, size: int) -> list["Hardware"]:
        """Its devices in groups of `size`, each with its share of the cores."""
        devices = self.mesh.devices
        counts, cores = (size,) * len(self.devices), self.threads * size
        groups = devices[: len(devices) // size * size].reshape(-1, size)
        return [self._replace(mesh=Mesh(x, ("runs",)), devices=counts, cores=cores) for x in groups]

    def threads_for(self, batch_bytes: int) -> int:
        """The same, for batches that take this much of each device, and again to be saved."""
        return min(max(self.device_bytes // (2 * batch_bytes), 1), self.threads)

    def require_room(self, needed: int, width: int) -> None:
        """Refuses a batch of `width` runs that cannot fit."""
        if needed > self.device_bytes:
            what = "one run" if width == 1 else f"a batch of {width:,} runs"
            cure = "use fewer states, features or episodes" if width == 1 else "lower batch_size"
            raise ValueError(
                f"{what} needs {_gigabytes(needed)}, but the device has "
                f"{_gigabytes(self.device_bytes)}; {cure}"
            )

    def require_room_for_results(self, design: Design, variables: int = 2) -> None:
        """Refuses results that could not be held and written."""
        needed = design.runs * design.windows * variables * 8
        if COPIES * needed > self.host_bytes:
            raise ValueError(
                f"the results need {_gigabytes(needed)}, more than a third of this machine's "
                f"{_gigabytes(self.host_bytes)}; raise log_every"
            )


def shares_of(design: Design, hardware: Hardware) -> list[Hardware]:
    """The devices that play each family. Small families get different ones, and play at once."""
    shares = [
        hardware.parts(1)[0] if family.blueprint.calls_host else hardware
        for family in design.families
    ]
    if min(hardware.devices) > 1:
        sizes = {i: state_bytes(design, design.families[i]) for i in range(len(shares))}
        small = [i for i in sizes if sizes[i] <= SMALL_BYTES and shares[i] is hardware]
        if len(small) > 1:
            parts = hardware.parts(max(min(hardware.devices) // len(small), 1))
            for i, part in zip(sorted(small, key=lambda i: -sizes[i]), itertools.cycle(parts)):
                shares[i] = part
    return shares


def state_bytes(design: Design, family: Family) -> int:
    """What the states of all its runs take."""
    return size_of(paused_shape(family.blueprint)) * family.cells.size * len(design.seeds)


def kernel_for(
    design: Design,
    family: Family,
    hardware: Hardware,
    batch_size: int | None,
    saves: bool,
    asked: np.ndarray | None = None,
) -> Kernel:
    """The batch that suits a family's runs, or those that are true in `asked`.

    It must not depend on how far a stopped sweep had come, as other widths round differently.
    """
    blueprint, devices = family.blueprint, min(hardware.devices)
    paused, env_bytes = paused_shape(blueprint), size_of(blueprint.env.leaves)
    runs = design.runs_of(family)
    envs, runs_in_each = runs.shape
    if asked is not None and (counts := asked[runs].sum(axis=1)).any():
        envs, runs_in_each = int(np.count_nonzero(counts)), int(counts.max())

    def widest(run_bytes: int) -> int:
        if blueprint.calls_host:  # runs in step would all act on the host's one environment
            return 1
        if batch_size is not None:
            return -(-batch_size // devices)
        fitting = (hardware.device_bytes - env_bytes) // (COPIES * run_bytes)
        if not hardware.is_cpu:
            is_capped = saves or hardware.is_guess
            return max(min(fitting, CHECKPOINT_BYTES // run_bytes) if is_capped else fitting, 1)
        agent = blueprint.agent.structure.unflatten(blueprint.agent.leaves)
        if not _gains_from_batches(agent, paused.carry.state):
            return 1
        return min(max(CACHE_BYTES // run_bytes, 1), CPU_WIDTH)

    # Runs that share an environment share its matrix products. That is worth a half-empty batch.
    run_bytes, lanes = size_of(paused), sum(hardware.devices) // devices * hardware.threads
    mixes = envs > 1 and 2 * runs_in_each < widest(run_bytes) * devices
    run_bytes += env_bytes * mixes
    if mixes:
        envs, runs_in_each = 1, envs * runs_in_each
    width = min(widest(run_bytes), -(-runs_in_each // devices))
    if batch_size is None:
        width = _balanced(width, -(-runs_in_each // devices), envs, lanes)
    hardware.require_room(env_bytes + run_bytes * width, width)

    # Scalars are always a run's own, so that a grid of one β and a grid of many share a program.
    own = [i for i, leaf in enumerate(family.agent_leaves) if leaf.ndim == 1 or len(leaf) > 1]
    first = len(family.agent_leaves)
    own += range(first, first + len(blueprint.env.leaves)) if mixes else ()
    return Kernel(blueprint, tuple(own), width, hardware.mesh)


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:,.2f} GB"


def _balanced(widest: int, runs: int, envs: int, lanes: int) -> int:
    """A width at which `envs` sets of `runs` runs leave few lanes idle and few places empty."""
    # Few widths are on offer, so that sweeps of about the same size share a program.
    widths = {m << shift for m in range(1, 8) for shift in range(widest.bit_length())}
    widths = {width for width in widths | {widest} if widest // lanes // 2 <= width <= widest}

    def cost(width: int) -> float:
        rounds = -(-envs * -(-runs // width) // lanes)
        return rounds * (width + 0.1 * widest)  # a batch also has a cost that no width changes

    least = min(map(cost, widths))
    return max(width for width in widths if cost(width) <= 1.05 * least)


def _gains_from_batches(agent: Any, state: Any) -> bool:
    """Products over stored states are large already, and a batch plans if any run is due."""
    parts = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, State))
    stores = any(isinstance(x, State) and not x.data.memory.lists_every_state for x in parts)
    return not (stores or abilities_of(agent).keeps_plans)
