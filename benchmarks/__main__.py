import jax

from benchmarks import accelerator, headline

(headline if jax.default_backend() == "cpu" else accelerator).main()
