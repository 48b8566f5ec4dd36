"""What can be checked of GPUs and TPUs without one, and what needs a GPU."""

import re

import jax
import numpy as np
import pytest
import reference
from helpers import assert_close, env_of, over_seeds, table, taught

import jlsvi
from benchmarks import accelerator
from jlsvi.agents import NAMED
from jlsvi.kernels import devices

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
@pytest.mark.compiles
def test_every_agent_lowers_for_cuda_and_tpu(name):
    env = jlsvi.envs.random_linear(KEY, 5, 3, 4, 3)
    assert "f64" in lowered(NAMED[name](), env, ("cuda", "tpu"))


@pytest.mark.parametrize("name", LSVI_NAMES)
@pytest.mark.compiles
def test_float32_programs_hold_no_float64(name):
    env = jlsvi.astype(jlsvi.envs.random_linear(KEY, 5, 3, 4, 3), "float32")
    assert_single_precision(lowered(NAMED[name](dtype="float32"), env, ("tpu",)))


@pytest.mark.parametrize("make", [jlsvi.envs.river_swim, jlsvi.envs.point_mass])
@pytest.mark.compiles
def test_float32_holds_for_the_other_forms(make):
    env = jlsvi.astype(make(), "float32")
    assert_single_precision(lowered(jlsvi.lsvi_ucb(dtype="float32"), env, ("tpu",)))


@pytest.mark.compiles
def test_the_gpu_arrangement_holds_no_float64_either():
    env = jlsvi.astype(jlsvi.envs.random_linear(KEY, 5, 3, 4, 3), "float32")
    with devices.arranged_for("gpu"):
        assert_single_precision(lowered(jlsvi.lsvi_ucb(dtype="float32"), env, ("cuda",)))


def test_the_arrangement_follows_the_default_device():
    assert devices.is_gpu() == (jax.default_backend() == "gpu")
    with jax.default_device(jax.devices("cpu")[0]):
        assert not devices.is_gpu()
        traced = jax.jit(devices.unroll)
        assert traced() == 1
        with devices.arranged_for("gpu"):
            assert traced() == devices.GPU_UNROLL


@pytest.mark.compiles
@pytest.mark.parametrize(
    ("states", "dim", "varies"),
    [(13, 4, False), (13, 4, True), (13, 17, False), (13, None, False), (70, 4, False)],
    ids=["fused", "fused-by-step", "product", "one-hot", "replay"],
)
def test_the_gpu_arrangement_plays_as_the_reference(states, dim, varies, monkeypatch):
    monkeypatch.setattr(devices, "GPU_UNROLL", 2)  # two turns of each loop, and a step left over
    problem = reference.random_problem(2, states, 3, dim, 5, successors=2, ends=True, varies=varies)
    agent, env = jlsvi.lsvi_ucb(0.2, 0.5), env_of(problem, max_successors=2)
    with devices.arranged_for("gpu"):
        out = over_seeds(agent, env, 30, 2, record=True, regret=states < 60)
    assert not out.status.any()
    for seed in range(2):
        episodes = list(zip(*(part[seed] for part in out.episodes), strict=True))
        for k, episode in enumerate(episodes):
            _, scores = reference.lsvi(problem, episodes[:k], 0.2, 0.5)
            for h, state, action in reference.transitions_of([episode])[:, :3].astype(int):
                assert_close(scores[h, state, action], scores[h, state].max())
            if out.regret is not None:
                played = reference.first_values(problem, reference.greedy_policy(scores))
                assert_close(out.regret[seed, k], (reference.first_values(problem) - played)[0])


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


@pytest.mark.compiles
@pytest.mark.parametrize("options", [{}, {"shared": True}, {"memory": 16}], ids=str)
def test_stored_states_go_on_under_the_other_arrangement(options):
    agent, env, returns = jlsvi.lsvi_ucb(0.3, 0.1, **options), jlsvi.envs.point_mass(3), []
    logged = jlsvi.run(agent, env, KEY, 20, record=True).episodes
    for order in ("cpu", "cpu", "cpu"), ("cpu", "gpu", "cpu"):
        state = jlsvi.fit(agent, env.spec, logged, capacity=50)
        for device in order:
            with devices.arranged_for(device):
                out = jlsvi.run(agent, env, KEY, 10, state=state)
            state = out.state
        assert int(state.status) == 0
        returns.append(table(agent, agent.plan(state, KEY), "scores", np.zeros((1, 2), np.float32)))
    assert_close(*returns, 1e-6)


@pytest.mark.compiles
def test_the_report_on_an_accelerator(tmp_path, monkeypatch):
    monkeypatch.setattr(accelerator, "WORKLOADS", {"linear": (jlsvi.envs.wide_tree, 5)})
    monkeypatch.setattr(accelerator, "ROWS", [("linear", "run", 2, False)])
    accelerator.main(["--out", str(tmp_path / "report.md"), "--scale", "0.001"])
    text = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert re.search(r"linear .*\| yes", text)
    assert re.search(r"linear .*\| run .*%", text)
