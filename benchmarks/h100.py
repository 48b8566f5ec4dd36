"""Compiles the workloads for an H100 with no GPU present, and counts what would run there.

These are counts, not timings. It needs Python 3.12 or newer, the CUDA toolkit (for `ptxas`) and

    pip install jax-cuda13-plugin jax-cuda13-pjrt
    JAX_PLATFORMS=cpu python -m benchmarks.h100
"""

import argparse
import math
import re
from pathlib import Path

import jax
from jax.experimental import topologies

import jlsvi
from benchmarks.timing import report
from benchmarks.workloads import WORKLOADS, seed_keys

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
FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "while"}
LARGE = 4096  # bytes a seed


def launches(body):
    """(result type, operation, the rest of the line) of each kernel, library call or copy."""
    return [found for found in INSTRUCTION.findall(body) if found[1] not in FREE]


def size_in_bytes(result):
    bits, shape = re.match(r"\(?[a-z]+(\d*)\[([\d,]*)\]", result).groups()
    return math.prod(map(int, shape.split(",") if shape else [])) * int(bits or 8) // 8


def count(text, seeds):
    """Kernels in each loop of a compiled program, large copies inside loops, and host calls."""
    computations = {part.split(" ")[0]: part for part in re.split(r"\n(?=%|ENTRY)", text)}
    loops = re.findall(r' while\(.*?body=(%[\w.-]+).*?op_name="([^"]*)"', text)
    kernels, copies = {}, 0
    for body, path in loops:
        found = launches(computations[body])
        scopes = re.findall(r"episodes|backward|rollout|refresh", path)
        name = scopes[-1] if scopes else "other"
        kernels[name] = kernels.get(name, 0) + len(found)
        if name == "refresh":  # It runs a few times in a whole run, and must keep a copy of Λ.
            continue
        copies += sum(
            (operation == "copy" or "wrapped_copy" in rest)
            and size_in_bytes(result) > LARGE * seeds
            for result, operation, rest in found
        )
    return kernels, copies, len(re.findall(r"callback|infeed|outfeed|is_host_transfer", text))


def compile_for_h100(agent, env, episodes, seeds):
    card = topologies.get_topology_desc("h100", "cuda", target_config=CARD, topology="1x1x1")
    sharding = jax.sharding.SingleDeviceSharding(card.devices[0])

    def returns(agent, env, keys):
        return jax.vmap(lambda key: jlsvi.run(agent, env, key, episodes, regret=False).returns)(
            keys
        )

    with jax.enable_x64(True):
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
        compiled = compile_for_h100(jlsvi.lsvi_ucb(0.3), make(), episodes, options.seeds)
        if options.dump:
            (options.dump / f"{name}.hlo").write_text(compiled.as_text())
        kernels, copies, host_calls = count(compiled.as_text(), options.seeds)
        memory = compiled.memory_analysis()
        size = memory.temp_size_in_bytes + memory.output_size_in_bytes
        size += memory.argument_size_in_bytes
        per_loop = [kernels.get(loop, 0) for loop in ("backward", "rollout", "episodes")]
        rows.append([name, *per_loop, copies, host_calls, f"{size / options.seeds / 1000:,.0f}"])
    columns = ["workload", "backward step", "rollout step", "rest of an episode"]
    columns += ["large copies in loops", "host calls", "KB a seed"]
    report(f"Kernels for an H100, {options.seeds} seeds, jax {jax.__version__}", columns, rows)


if __name__ == "__main__":
    main()
