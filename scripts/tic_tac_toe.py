"""Pgx's tic-tac-toe against a random opponent: masks, 128 parallel games, and a bounded memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pgx

import jlsvi

GAMES, ROUNDS, MOVES = 128, 30, 5
SQUARES = np.arange(9).reshape(3, 3)
LINES = np.vstack([SQUARES, SQUARES.T, SQUARES.diagonal(), np.fliplr(SQUARES).diagonal()])
game = pgx.make("tic_tac_toe")


def empty_squares(board):
    return ~board.any(axis=-1).ravel()


def lines_after(board, square):
    """How many lines would hold each number of our marks and of theirs."""
    ours, theirs = board.reshape(9, 2).at[square, 0].set(True)[LINES].sum(axis=1).T
    return jax.nn.one_hot(4 * ours + theirs, 16).sum(axis=0)


def any_of(allowed, key):
    return jax.random.categorical(key, jnp.where(allowed, 0, -jnp.inf))


def play(choose, key):
    """One game in which we move first, as the arguments of `observe_steps`."""

    def one_move(before, inputs):
        h, (our_key, their_key) = inputs
        us, square = before.current_player, choose(h, before.observation, our_key)
        middle = game.step(before, square)
        after = game.step(middle, any_of(middle.legal_action_mask, their_key))
        reward = middle.rewards[us] + after.rewards[us]
        step = h, before.observation, square, reward, after.observation, after.terminated
        return after, (*step, ~before.terminated)

    inputs = jnp.arange(MOVES), jax.random.split(key, (MOVES, 2))
    return jax.lax.scan(one_move, game.init(key), inputs)[1]


def play_many(choose, key):
    steps = jax.vmap(lambda key: play(choose, key))(jax.random.split(key, GAMES))
    return steps, steps[3].sum() / GAMES


board = np.zeros((3, 3, 2), bool)
spec = jlsvi.Spec(MOVES, 9, lines_after, (-1, 1), obs=board, allowed=empty_squares)
agent = jlsvi.lsvi_ucb(memory=128)


@jax.jit
def train(key):
    def one_round(state, key):
        state = agent.plan(state, key)
        steps, score = play_many(lambda h, obs, key: agent.act(state, h, obs, key), key)
        return agent.observe_steps(state, *steps), score

    return jax.lax.scan(one_round, agent.init(spec), jax.random.split(key, ROUNDS))


@jax.jit
def random_play(key):
    keys = jax.random.split(key, ROUNDS)
    return jax.vmap(lambda key: play_many(lambda h, x, k: any_of(empty_squares(x), k), key)[1])(
        keys
    )


if __name__ == "__main__":
    state, scores = train(jax.random.key(0))
    baseline, learned = random_play(jax.random.key(1)).mean(), scores[-10:].mean()
    print(f"wins less losses a game: random play {baseline:.2f}, learned {learned:.2f}")
    print(f"status: {jlsvi.Status(int(state.status)).explain()}")
