"""States that a released jlsvi saved open whole, and carry on."""

import jax
import numpy as np
import pytest
from helpers import assert_close
from stored_states import CAPACITY, CASES, FOLDER, NUMERIC, SAVED_AFTER, after, scores

import jlsvi
from jlsvi.running import saving

FORMATS = sorted(path for path in FOLDER.iterdir() if path.is_dir())
each_format = pytest.mark.parametrize("folder", FORMATS, ids=lambda path: path.name)


def stored_scores(folder, name):
    with np.load(folder / "scores.npz") as stored:
        return stored[name]


def test_every_format_has_its_states():
    assert len(FORMATS) == saving.FORMAT


@each_format
@pytest.mark.parametrize("name", CASES)
@pytest.mark.compiles
def test_a_stored_state_answers_as_it_did_and_carries_on(folder, name):
    agent, spec = (make() for make in CASES[name])
    # A Langevin chain keeps its float32 draws, whose last digit depends on how they were compiled.
    tolerance = {"dense-float32": 1e-4, "langevin": 1e-6}.get(name, 1e-9)
    fresh = agent.init(spec, CAPACITY)
    loaded = jlsvi.load_state(folder / f"{name}.npz", fresh)
    assert_close(scores(agent, loaded), stored_scores(folder, name), tolerance)
    carried_on = after(agent, loaded, range(SAVED_AFTER, CAPACITY))
    assert int(carried_on.status) == 0
    expected = after(agent, fresh, range(CAPACITY))
    if name in NUMERIC:
        assert_close(scores(agent, carried_on), scores(agent, expected), tolerance)
    else:
        assert_close(carried_on.data.rewards, expected.data.rewards)
        assert np.isfinite(scores(agent, carried_on)).all()


@each_format
def test_a_stored_batch_within_another_tree_opens(folder):
    name = "default-diagonal-flows"
    agent, spec = (make() for make in CASES[name])
    fresh = agent.init(spec, CAPACITY)
    batch = jlsvi.load_state(folder / "nested-batch.npz", {"runs": jlsvi.stack([fresh, fresh])})
    with jax.enable_x64(True):
        second = jax.tree.map(lambda x: x[1], batch["runs"])
    assert_close(scores(agent, second), stored_scores(folder, name))
