"""The example, unchanged, from both kinds of installation and under each launcher."""

import json
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from ranks import BUILD, ROOT, command, sharp_trace
from sharp_torch._launcher import first_host

EXAMPLE = ROOT / "examples/train.py"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
OPEN_MPI = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]


@pytest.fixture(scope="module")
def from_pip(tmp_path_factory):
    # setuptools builds beside its sources, and these folders are all that it reads.
    folder = tmp_path_factory.mktemp("pip")
    shutil.copytree(ROOT / "python", folder / "python", ignore=shutil.ignore_patterns("build"))
    offline = ["--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir"]
    pip = [sys.executable, "-m", "pip", "install", *offline, "--target", folder / "site"]
    command(*pip, folder / "python", SHARP_BUILD=str(BUILD))
    return str(folder / "site")


@pytest.fixture(scope="module")
def from_meson(tmp_path_factory):
    folder = tmp_path_factory.mktemp("meson")
    command("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", folder)
    (python,) = folder.glob("**/lib/sharp/python")
    return str(python)


def assert_trained(output, traces):
    losses = [float(each) for each in re.findall(r"loss (\S+) on 2 ranks", output)]
    assert losses[-1] < losses[0] / 10
    summary = json.loads(sharp_trace("summary", traces, "--json"))
    assert [each["rank"] for each in summary["ranks"]] == [0, 1]
    assert summary["collectives"]["allreduce"]["calls"] > 400
    assert summary["lanes"]["shm"]["bytes"] > 0


@pytest.mark.parametrize(
    ("launcher", "installation"),
    [
        ([*TORCHRUN, "--nproc-per-node=2", "--no-python"], "from_pip"),
        ([*OPEN_MPI, "-n", "2"], "from_meson"),
        (["mpiexec.mpich", "-n", "2"], "from_pip"),
    ],
    ids=["torchrun", "Open MPI", "MPICH"],
)
def test_launchers(launcher, installation, request, tmp_path):
    path = request.getfixturevalue(installation)
    output = command(*launcher, sys.executable, EXAMPLE, PYTHONPATH=path, FI_SHARP_TRACE=tmp_path)
    assert_trained(output, tmp_path)


def test_the_variables_of_srun(from_meson, tmp_path):
    def task(rank):
        step = {"JOB_ID": 7, "STEP_ID": 0, "STEP_NUM_TASKS": 2, "STEP_NODELIST": "127.0.0.[1-2]"}
        slurm = {f"SLURM_{name}": str(value) for name, value in {**step, "PROCID": rank}.items()}
        return command(
            sys.executable, EXAMPLE, PYTHONPATH=from_meson, FI_SHARP_TRACE=tmp_path, **slurm
        )

    with ThreadPoolExecutor() as executor:
        assert_trained("".join(executor.map(task, range(2))), tmp_path)


def test_slurms_lists_of_hosts():
    assert first_host("rack[2-3]n[07,09-12],login") == "rack2n07"
    assert first_host("a,b[1-2]") == "a"


def test_mpirun_on_several_hosts_asks_for_the_master(from_pip):
    launch = {"RANK": "1", "SIZE": "4", "LOCAL_SIZE": "2"}
    variables = {f"OMPI_COMM_WORLD_{name}": value for name, value in launch.items()}
    errors = command(sys.executable, EXAMPLE, status=1, PYTHONPATH=from_pip, **variables)
    assert "set MASTER_ADDR to the host of rank 0" in errors


def test_importing_torch_loads_no_library_and_a_missing_one_is_reported(from_pip, tmp_path):
    site = tmp_path / "a/b/site"
    shutil.copytree(from_pip, site, ignore=shutil.ignore_patterns("*.so"))
    script = """
import sharp_torch, torch.distributed as dist
dist.init_process_group("sharp", store=dist.HashStore(), rank=0, world_size=1)"""
    errors = command(sys.executable, "-c", script, status=1, PYTHONPATH=site)
    assert re.search(r"line 3.*libsharp-client.so was not installed", errors, re.DOTALL)
