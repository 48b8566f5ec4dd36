"""Times rlberry's `LSVIUCBAgent` on the tables in a `.npz`, and prints JSON.

It runs in an environment of its own, since rlberry pins old libraries:

    python -m venv .venv-rlberry
    .venv-rlberry/bin/pip install rlberry==0.6.0 numba gymnasium==0.29.1
"""

import json
import resource
import sys
import time

import numpy as np
from rlberry.agents.features import FeatureMap
from rlberry.agents.linear import LSVIUCBAgent
from rlberry.envs import FiniteMDP

tables, episodes = dict(np.load(sys.argv[1])), int(sys.argv[2])


class Features(FeatureMap):
    def __init__(self):
        self.shape = tables["features"].shape[-1:]

    def map(self, observation, action):
        return tables["features"][observation, action]


def seconds(count):
    env = FiniteMDP(tables["rewards"], tables["transitions"])
    agent = LSVIUCBAgent(env, int(tables["horizon"]), lambda env: Features(), gamma=1.0)
    start = time.perf_counter()
    agent.fit(count)
    return time.perf_counter() - start


compiling = seconds(2)
rate = episodes / seconds(episodes)
print(json.dumps([rate, compiling, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024]))
