"""Compiles the workloads for an H100 with no GPU present, and counts what would run there.

These are counts, not timings. It needs the CUDA toolkit (for `ptxas`) and

    pip install jax-cuda13-plugin jax-cuda13-pjrt
    JAX_PLATFORMS=cpu python -m benchmarks.h100
"""

import argparse
import collections
import math
import re
from pathlib import Path

import jax
from jax.experimental import topologies

import jlsvi
from benchmarks.timing import report
from benchmarks.workloads import BETA, WORKLOADS, seed_keys
from jlsvi.kernels import devices

CARD = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 13 }
dnn_version_info { major: 9 minor: 7 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132
  fpus_per_core: 128
  clock_rate_ghz: 1.98
  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
  registers_per_core_limit: 65536
  registers_per_block_limit: 65536
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  l2_cache_size: 52428800
  device_memory_size: 84929347584
  memory_bandwidth: 3352320000000
}
"""
INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%\S+ = (\(.*?\)|\S+) ([\w-]+)\((.*)$", re.MULTILINE)
FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "fusion-done"}
STEP = re.compile("backward_step|rollout_step")
LARGE = 4096  # bytes a seed


def size_in_bytes(result):
    bits, shape = re.match(r"\(?[a-z]+(\d*)\[([\d,]*)\]", result).groups()
    return math.prod(map(int, shape.split(",") if shape else [])) * int(bits or 8) // 8


def launches(computations, body, times=1, part="rest"):
    """(part of the episode, times it runs, is a copy, bytes) of each kernel, call or copy.

    The part is "waits" where the host must read a condition: at a branch, and before each turn of
    a loop of unknown length and at its end. Such a loop is counted for one turn, but the refresh
    of the widths for none: it turns a few times in a whole run.
    """
    for result, operation, details in INSTRUCTION.findall(computations[body]):
        if operation == "conditional" or (operation == "while" and "/refresh/" in details):
            yield "waits", times, False, 0
        elif operation == "while":
            inner = re.search(r"body=(%[\w.-]+)", details)[1]
            turns = re.search(r'"known_trip_count":\{"n":"(\d+)"', details)
            if not turns:
                yield "waits", 2 * times, False, 0
            inside = STEP.search(details + computations[inner])
            yield from launches(
                computations, inner, times * int(turns[1] if turns else 1), (inside or [part])[0]
            )
        elif operation not in FREE:
            is_copy = operation == "copy" or "wrapped_copy" in details
            yield (STEP.search(details) or [part])[0], times, is_copy, size_in_bytes(result)


def count(text, seeds):
    """Launches in each part of one episode, the large copies among them, and host calls."""
    computations = {part.split(" ")[0]: part for part in re.split(r"\n(?=%|ENTRY)", text)}
    episode = re.search(r' while\(.*?body=(%[\w.-]+).*?op_name="[^"]*episodes/while"', text)[1]
    kernels, copies = collections.Counter(), 0
    for part, times, is_copy, size in launches(computations, episode):
        kernels[part] += times
        copies += is_copy and size > LARGE * seeds
    return kernels, copies, len(re.findall(r"callback|infeed|outfeed|is_host_transfer", text))


def compile_for_h100(agent, env, episodes, seeds):
    card = topologies.get_topology_desc("h100", "cuda", target_config=CARD, topology="1x1x1")
    sharding = jax.sharding.SingleDeviceSharding(card.devices[0])

    def returns(agent, env, keys):
        return jax.vmap(lambda key: jlsvi.run(agent, env, key, episodes, regret=False).returns)(
            keys
        )

    with jax.enable_x64(True), devices.arranged_for("gpu"):
        shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
            (agent, env, seed_keys(seeds)),
        )
        return jax.jit(returns).lower(*shapes).compile()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=["linear", "river-swim", "continuous"])
    parser.add_argument("--seeds", type=int, default=4096)
    parser.add_argument("--dump", type=Path, help="a folder for the compiled programs' text")
    options = parser.parse_args()
    rows = []
    for name in options.workloads:
        make, episodes = WORKLOADS[name]
        env = make()
        compiled = compile_for_h100(jlsvi.lsvi_ucb(BETA), env, episodes, options.seeds)
        if options.dump:
            (options.dump / f"{name}.hlo").write_text(compiled.as_text())
        kernels, copies, host_calls = count(compiled.as_text(), options.seeds)
        memory = compiled.memory_analysis()
        size = memory.temp_size_in_bytes + memory.output_size_in_bytes
        size += memory.argument_size_in_bytes
        steps = [kernels[part] / env.spec.horizon for part in ("backward_step", "rollout_step")]
        waits = kernels.pop("waits", 0) + host_calls
        counts = [f"{steps[0]:.1f}", f"{steps[1]:.1f}", kernels["rest"], kernels.total()]
        rows.append([name, *counts, copies, waits, f"{size / options.seeds / 1000:,.0f}"])
    columns = ["workload", "backward step", "rollout step", "rest", "whole episode"]
    columns += ["large copies in loops", "waits for the host", "KB a seed"]
    report(f"Kernels for an H100, {options.seeds} seeds, jax {jax.__version__}", columns, rows)


if __name__ == "__main__":
    main()
