"""Time and error of jlsvi.randnla beside the exact routines of NumPy, SciPy and JAX, in float64.

jlsvi is called on NumPy arrays, so its times include the input checks and the copy into JAX. JAX's
own routines get arrays that are on the device already. No time includes compilation.
"""

import argparse
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
import scipy.linalg
from sklearn.utils.extmath import randomized_svd

from benchmarks.timing import best_seconds, machine, report
from jlsvi import randnla

RANK = 50
# Past these many entries the slowest routines are left out, so that the whole takes minutes.
LARGE_TALL, LARGE_SQUARE = 2e7, 1e7


def measure(call, compiles=False):
    """Seconds and the result. A routine that takes over a second is timed only once."""
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    first = time.perf_counter() - start
    if first > 1 and not compiles:
        return first, result
    return best_seconds(call, budget=3.0 if first > 1 else 0.3), result


def on_device(function, *arrays):
    """Measures one of JAX's own routines."""
    with jax.enable_x64(True):
        arrays = jax.block_until_ready(jax.device_put(arrays))
        return measure(partial(jax.jit(function).lower(*arrays).compile(), *arrays))


def ours(function, *arguments, **options):
    return measure(partial(function, *arguments, key=jax.random.key(0), **options), compiles=True)


def rows_of(size, results, error):
    """One row for each routine, with its speed relative to the first."""
    base = next(iter(results.values()))[0]
    return [
        (size, name, f"{seconds:.4f}", f"{base / seconds:.2f}×", f"{error(result):.1e}")
        for name, (seconds, result) in results.items()
    ]


def least_squares(rows, columns, condition):
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.normal(size=(columns, columns)))[0]
    a = rng.normal(size=(rows, columns)) @ (np.geomspace(1, 1 / condition, columns)[:, None] * turn)
    b = a @ rng.normal(size=columns) + rng.normal(size=rows)
    solve = partial(ours, randnla.lstsq, a, b)
    results = {
        "numpy.linalg.lstsq": measure(lambda: np.linalg.lstsq(a, b)),
        "scipy.linalg.lstsq": measure(lambda: scipy.linalg.lstsq(a, b)),
        "jax.numpy.linalg.lstsq": on_device(jnp.linalg.lstsq, a, b),
        "precondition": solve(),
        "sketch": solve(method="sketch"),
        "normal": solve(method="normal"),
    }
    if condition < 10:
        results["gradient"] = solve(method="gradient")
    elif a.size < LARGE_TALL:
        results["precondition, hadamard"] = solve(sketch="hadamard")
        results["precondition, gaussian"] = solve(sketch="gaussian")

    def residual(result):
        return np.linalg.norm(a @ np.asarray(result[0]) - b)

    best = residual(results["numpy.linalg.lstsq"][1])
    size = f"{rows} × {columns}, κ={condition:g}"
    return rows_of(size, results, lambda result: residual(result) / best - 1)


def low_rank(size):
    rng, values = np.random.default_rng(0), 1 / np.arange(1, size + 1)
    a = np.diag(values)
    for _ in range(4):  # Signed cosine transforms are orthogonal, and much cheaper than a QR.
        a = scipy.fft.dct(a * rng.choice([-1, 1], size), norm="ortho").T
    a = np.ascontiguousarray(a)
    results = {"numpy.linalg.svd": measure(lambda: np.linalg.svd(a, full_matrices=False))}
    if a.size < LARGE_SQUARE:
        results["scipy.linalg.svd"] = measure(lambda: scipy.linalg.svd(a, full_matrices=False))
        results["jax.numpy.linalg.svd"] = on_device(partial(jnp.linalg.svd, full_matrices=False), a)
    theirs = partial(randomized_svd, a, RANK, random_state=0)
    results["scikit-learn, its defaults"] = measure(theirs)
    results["scikit-learn, n_iter=2"] = measure(partial(theirs, n_iter=2))
    results["randnla.svd"] = ours(randnla.svd, a, RANK)

    def excess(factors):
        u, s, vt = map(np.asarray, factors)
        error = np.linalg.norm(a - u[:, :RANK] * s[:RANK] @ vt[:RANK])
        return error / np.linalg.norm(values[RANK:]) - 1

    return rows_of(f"{size} × {size}", results, excess)


def product(outer, inner):
    """AᵀB for two noisy copies of a matrix whose rows vary widely in length."""
    rng = np.random.default_rng(0)
    signal = rng.lognormal(size=(inner, 1)) * (1 + rng.normal(size=(inner, outer)))
    a, b = np.ascontiguousarray(signal.T), signal + rng.normal(size=signal.shape)
    results = {
        "numpy.matmul": measure(lambda: a @ b),
        "scipy.linalg.blas.dgemm": measure(lambda: scipy.linalg.blas.dgemm(1.0, b.T, a.T).T),
        "jax.numpy.matmul": on_device(jnp.matmul, a, b),
        "randnla.matmul, m=500": ours(randnla.matmul, a, b, 500),
    }
    exact = results["numpy.matmul"][1]

    def error(result):
        return np.linalg.norm(np.asarray(result) - exact) / np.linalg.norm(exact)

    return rows_of(f"{outer} × {inner} × {outer}", results, error)


def main(quick=False):
    tall = [(2000, 20, 1e8), (10_000, 100, 1e8), (50_000, 200, 1e8), (200_000, 500, 1e8)]
    tables = [
        (
            "Least squares",
            "residual / NumPy's − 1",
            least_squares,
            [(2000, 20, 3), *tall, (50_000, 200, 3)],
        ),
        (f"Rank-{RANK} SVD", "error / best − 1", low_rank, [(100,), (300,), (1500,), (5000,)]),
        ("Product", "relative error", product, [(30, 20_000), (300, 20_000), (1500, 20_000)]),
    ]
    print(machine())
    for title, error, compare, sizes in tables:
        rows = [row for size in sizes[: 1 if quick else None] for row in compare(*size)]
        report(title, ["size", "routine", "seconds", "speed-up", error], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, as a smoke test")
    main(parser.parse_args().quick)
