"""What decides a run's results besides its seed: a traced program, and the arrays fed to it."""

import functools
from collections.abc import Sequence

import numpy as np

from jlsvi.sweeps import digests
from jlsvi.sweeps.design import Design

STAMP = np.dtype([("program", f"S{digests.DIGITS}"), ("inputs", f"S{digests.DIGITS}")])


def matching(stored: np.ndarray, now: np.ndarray) -> np.ndarray:
    """Whether each stored run is sure to be what playing it now would give."""
    return (stored == now) & (stored["program"] != digests.OPAQUE.encode())


class Stamps:
    """Stamps the runs of a design's cells, for any seeds. Neither batching nor the grid matters."""

    def __init__(self, design: Design, programs: Sequence[str]):
        """`programs` holds the digest of each family's."""
        self.programs, self._design = programs, design
        self._is_drawn = np.array([source.is_drawn for source in design.sources])
        self._diagnostics = digests.of_arrays(design.diagnostics_arrays)
        self._of_agent = functools.cache(self._agent)
        self._of_env = functools.cache(self._env)

    def of(self, cells: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """A `STAMP` for each run."""
        is_drawn = self._is_drawn[self._design.env_of[cells]]
        distinct, places = np.unique((cells << 31) + seeds * is_drawn, return_inverse=True)
        return np.array([self._stamp(*divmod(x, 2**31)) for x in distinct.tolist()], STAMP)[places]

    def _stamp(self, cell: int, seed: int) -> tuple[str, str]:
        design = self._design
        family = int(design.family_of[cell])
        agent = self._of_agent(family, design.setting_of[cell])
        env = self._of_env(design.env_of[cell], seed)
        return self.programs[family], digests.of_text(agent, env, self._diagnostics)

    def _agent(self, family: int, setting: int) -> str:
        leaves = self._design.families[family].agent_leaves
        return digests.of_arrays(leaf[setting % len(leaf)] for leaf in leaves)

    def _env(self, env: int, seed: int) -> str:
        return digests.of_arrays(self._design.sources[env].arrays(seed))
