import gc
import os

import pytest
from hypothesis import HealthCheck, settings

# Compiling takes most of the suite's time. The engine's kernels set their own level, so this is for the rest.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")
# Tracing makes millions of objects, and collecting among them takes much of the suite's time.
gc.set_threshold(200_000, 20, 100)
settings.register_profile("quick", max_examples=10)
settings.register_profile("thorough", max_examples=300)
settings.register_profile(
    "seeded",
    settings.get_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick")),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _share_compiled_code(tmp_path_factory, worker_id):
    """Workers and subprocesses of one run compile each model once between them. CI gives a folder for all its runs."""
    import jax

    base = tmp_path_factory.getbasetemp()
    own = (base if worker_id == "master" else base.parent) / "compiled"
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR") or str(own)
    for name, value in {"jax_compilation_cache_dir": folder, "jax_persistent_cache_min_compile_time_secs": 0}.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture(autouse=True)
def _start_in_numpy():
    """Whether a small job is compiled must not depend on which tests ran before it."""
    from jaxcount.xla import tiers

    tiers.forget()


@pytest.fixture
def compiled():
    """Small jobs run the programs that large ones do."""
    from jaxcount.xla import tiers

    with tiers.translation(False):
        yield


@pytest.fixture(params=["numpy", pytest.param("compiled", marks=pytest.mark.slow)])
def both_ways(request):
    if request.param == "compiled":
        request.getfixturevalue("compiled")
