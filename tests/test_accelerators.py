"""What can be checked of GPUs and TPUs without one, and what needs a GPU."""

import re

import jax
import numpy as np
import pytest
import reference
from helpers import assert_close, env_of, table, taught

import jlsvi
from jlsvi.agents import NAMED

KEY = jax.random.key(0)
LSVI_NAMES = [name for name, make in NAMED.items() if isinstance(make(), jlsvi.LSVI)]


def lowered(agent, env, platforms):
    leaves, structure = jax.tree.flatten((agent, env))

    def returns(leaves, key):
        return jlsvi.run(*jax.tree.unflatten(structure, leaves), key, 5)[:2]

    with jax.enable_x64(any(leaf.dtype == np.float64 for leaf in leaves)):
        batched = jax.jit(jax.vmap(returns, (None, 0)))
        exported = jax.export.export(batched, platforms=platforms)(leaves, jax.random.split(KEY, 2))
    assert exported.platforms == platforms
    return exported.mlir_module()


def assert_single_precision(program):
    assert "f64" not in re.sub(r'loc\(.*|"0x\w+"', "", program)
    products = [line for line in program.splitlines() if "stablehlo.dot_general" in line]
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)


@pytest.mark.parametrize("name", NAMED)
def test_every_agent_lowers_for_cuda_and_tpu(name):
    env = jlsvi.envs.random_linear(KEY, 5, 3, 4, 3)
    assert "f64" in lowered(NAMED[name](), env, ("cuda", "tpu"))


@pytest.mark.parametrize("name", LSVI_NAMES)
def test_float32_programs_hold_no_float64(name):
    env = jlsvi.astype(jlsvi.envs.random_linear(KEY, 5, 3, 4, 3), "float32")
    assert_single_precision(lowered(NAMED[name](dtype="float32"), env, ("tpu",)))


@pytest.mark.parametrize("make", [jlsvi.envs.river_swim, jlsvi.envs.point_mass])
def test_float32_holds_for_the_other_forms(make):
    env = jlsvi.astype(make(), "float32")
    assert_single_precision(lowered(jlsvi.lsvi_ucb(dtype="float32"), env, ("tpu",)))


@pytest.mark.gpu
@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
@pytest.mark.parametrize(("dim", "capacity"), [(5, None), (5, 20), (None, None)])
def test_gpu_agrees_with_cpu(dim, capacity):
    problem = reference.random_problem(0, 50, 3, dim, 4, successors=3, ends=True)
    episodes, results = reference.random_episodes(problem, 20, 0), []
    for platform in "gpu", "cpu":
        with jax.default_device(jax.devices(platform)[0]):
            agent, env = jlsvi.lsvi_ucb(ridge=1e-3), env_of(problem)
            q = table(agent, taught(agent, env.spec, episodes, capacity))
            results.append((q, jlsvi.run(agent, env, KEY, 100).regret))
    for on_gpu, on_cpu in zip(*results, strict=True):
        assert_close(on_gpu, on_cpu)
