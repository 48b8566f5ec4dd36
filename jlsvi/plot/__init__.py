"""Figures of a sweep. Each function draws on the caller's axes, or on new ones.

Lines are means over the healthy runs, and bands are t intervals of those means. Labels
count the failed runs.

Example:
    >>> import jlsvi
    >>> from matplotlib.figure import Figure
    >>> agent, env = jlsvi.lsvi_ucb(), jlsvi.envs.river_swim()
    >>> ds = jlsvi.sweep(agent, env, episodes=50, seeds=4, grid={"beta": [0.1, 1.0]})
    >>> ax = jlsvi.plot.regret(ds, Figure().subplots())
    >>> [line.get_label() for line in ax.lines]
    ['beta=0.1', 'beta=1']
"""

from jlsvi.plot.across import aggregate, improvement, profiles
from jlsvi.plot.figures import FORMATS, panels, save_figures, scaling_laws
from jlsvi.plot.growth import scaling
from jlsvi.plot.learning import loglog, regret, returns
from jlsvi.plot.looks import style
from jlsvi.plot.scores import compare, heatmap

__all__ = [
    "FORMATS",
    "aggregate",
    "compare",
    "heatmap",
    "improvement",
    "loglog",
    "panels",
    "profiles",
    "regret",
    "returns",
    "save_figures",
    "scaling",
    "scaling_laws",
    "style",
]
