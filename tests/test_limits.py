"""Input past a stated limit is refused before it takes memory."""

import io
import tracemalloc
import zipfile

import numpy as np
import pytest
from scipy import sparse

from jlsvi import envs


@pytest.fixture
def refused(command):
    """The one line with which `jlsvi sweep` refuses its arguments, having allocated little."""

    def sweep(arguments):
        tracemalloc.start()
        status, _, remarks = command(f"sweep {arguments}")
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert status == 2
        assert peak < 5e7
        return remarks.splitlines()[-1]

    return sweep


@pytest.mark.parametrize(
    "arguments",
    [
        "river-swim --num-states 1e6",
        "river-swim --horizon 1e7",
        "deep-sea --size 1e5",
        "deep-sea --fresh-env --size 1e5",
        "combination-lock --horizon 1e7",
        "combination-lock --num-actions 1e9",
        "linear --num-states 1e9",
        "linear --num-actions 1e9",
        "linear --dim 1e9",
        "linear --horizon 1e9",
        "continuous --horizon 1e9",
        "continuous-linear --nodes 10000000000",
        "continuous-linear --knots 1e6",
        "continuous-linear --num-actions 1e9",
        "continuous-linear --nodes 1e6 --dim 1e5",
        "continuous-linear --horizon 1e9",
        "wide-tree --leaves 100000000",
        "wide-tree --leaves 10000",
        "hard-mixture --dim 1e9",
        "hard-mixture --horizon 1e9",
        "gymnasium:FrozenLake-v1 --horizon 1e9",
    ],
)
def test_a_size_past_the_limit_is_named(refused, arguments):
    remedy = refused(arguments).split(": ", 2)[-1]
    assert "lower" in remedy
    assert arguments.split()[-2].removeprefix("--").replace("-", "_") in remedy


@pytest.mark.parametrize(("kind", "shape"), [("|u1", (12_000, 2, 12_000)), ("|S2000000000", ())])
def test_an_npz_is_judged_by_its_headers(refused, tmp_path, kind, shape):
    with zipfile.ZipFile(tmp_path / "big.npz", "w") as zipped, zipped.open("rewards.npy", "w") as f:
        header = {"descr": kind, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(f, header)
    assert "over the limit of 100,000,000" in refused("big.npz")


def test_damage_anywhere_in_an_npz_is_refused_or_harmless(tmp_path):
    saved, path = io.BytesIO(), tmp_path / "mdp.npz"
    np.savez_compressed(saved, transitions=np.ones((1, 2, 1)), rewards=[[0.5, 2]], horizon=3)
    whole, refusals = saved.getvalue(), 0
    for i in range(0, len(whole), 3):
        for damaged in whole[:i], whole[:i] + bytes([whole[i] ^ 0x55]) + whole[i + 1 :]:
            path.write_bytes(damaged)
            try:
                env = envs.from_npz(path)
            except ValueError as error:
                refusals += str(path) in str(error)
            else:
                assert (env.spec.horizon, env.mean_rewards.tolist()) == (3, [[[0.5], [2]]])
    assert refusals > len(whole) / 2


@pytest.mark.parametrize("line", ["{} = 1", "[{}]", "x = {{ {} = 1 }}"])
@pytest.mark.parametrize("part", ["a", " a\t", '","', r'"\""', "'='"])
def test_a_key_of_many_parts_is_not_parsed(refused, tmp_path, line, part):
    key = ".".join([part] * (80_000 // len(f"{part}.")))
    (tmp_path / "deep.toml").write_text(f"seeds = 1\n{line.format(key)}\n")
    assert "line 2 has over 32 parts" in refused("deep.toml")


def test_small_tables_cannot_multiply_into_a_huge_one():
    states, horizon = 1000, 1000
    everywhere, rewards = np.full((states, 1, states), 1 / states), np.zeros((horizon, states, 1))
    with pytest.raises(ValueError, match="1,000,000,000 entries"):
        envs.finite(everywhere, rewards, horizon, transition_rewards=np.zeros(states))
    one_full_row = sparse.vstack([np.full((1, 20_000), 5e-5), sparse.eye_array(19_999, 20_000)])
    with pytest.raises(ValueError, match="lower the most next states"):
        envs.finite([one_full_row], np.zeros((20_000, 1)), 2)
