"""The folder is not called `ray`, because it would then pass for that package."""

import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from text.fixtures import *  # noqa: F403


@pytest.fixture(scope="module")
def cluster():
    """The address of a cluster that stays on the loopback interface."""
    if not find_spec("ray"):
        pytest.skip("needs the extra `ray`")
    assert "ray" not in sys.modules, "Ray reads the settings below when it is imported"
    # pytest's own folders are too long for the names of Ray's sockets.
    home = Path(tempfile.mkdtemp(prefix="ray"))
    # Without this file, Ray asks the clouds' metadata addresses where it runs, even with usage
    # statistics off. And unlike ray.init, `ray start` reports that they are off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_TMPDIR", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Loopback only, on Linux too.
        patch.setenv("RAY_enable_metrics_collection", "0")
        # A busy machine is slow to start Python, which Ray would take for a failure.
        patch.setenv("RAY_worker_register_timeout_seconds", "300")
        patch.setenv("RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S", "300")
        patch.setenv("RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S", "300")
        import ray

        with ray.init(
            "local", num_cpus=3, num_gpus=0, include_dashboard=False, object_store_memory=2**27
        ) as context:
            assert context.address_info["gcs_address"].startswith("127.0.0.1:")
            yield context.address_info["gcs_address"]
    shutil.rmtree(home, ignore_errors=True)


@pytest.fixture(scope="session")
def corpus():
    words = ["house", "fox", "schön", "apples", "Où", "dog", "bars"]
    return [f"{words[n % 7]} {n} {words[n % 5]}" if n % 100 else "" for n in range(1, 3001)]


@pytest.fixture
def kill_worker(cluster):
    """Kill one of this cluster's living actors of a class. Says whether there was one."""
    import psutil
    from ray._private.state import actors

    def kill(class_name):
        for actor in actors().values():
            if class_name in actor["ActorClassName"] and actor["State"] == "ALIVE":
                process = psutil.Process(actor["Pid"])
                assert psutil.Process() in process.parents()
                process.kill()
                return True
        return False

    return kill
