"""A job's long allreduces go through real aggregators."""

import json
import subprocess

import pytest
import torch
import torch.distributed as dist
from ranks import BUILD, command, run

AGGREGATOR = BUILD / "src/tools/sharp-aggregator"
COUNT = 1 << 21


@pytest.fixture
def aggregator(tmp_path, monkeypatch):
    secret = tmp_path / "secret"
    secret.touch(0o600)
    secret.write_text("a secret that is long enough for this test\n")
    monkeypatch.setenv("FI_SHARP_SECRET_FILE", str(secret))
    words = [AGGREGATOR, "--listen", "127.0.0.1:0", "--bandwidth", "4Gb/s"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as daemon:
        address = daemon.stdout.readline().split()[-1]
        yield {"FI_SHARP_AGGREGATORS": address, "FI_SHARP_SECRET_FILE": str(secret)}
        daemon.kill()


def sum_noise(rank, _size):
    noise = torch.randn(COUNT, generator=torch.Generator().manual_seed(rank)).bfloat16()
    dist.all_reduce(noise)
    return noise.view(torch.int16)


def test_an_aggregator_gives_the_bits_of_the_hosts(aggregator):
    link = {"hosts": 4, "FI_SHARP_LINK_RATE": "1Gb/s"}
    aided = run(4, sum_noise, FI_SHARP_AGGREGATION="require", **link, **aggregator)
    status = json.loads(command(AGGREGATOR, "status", aggregator["FI_SHARP_AGGREGATORS"], "--json"))
    assert status["bytes_in"] == 4 * 2 * COUNT

    unaided = run(4, sum_noise, FI_SHARP_ALGO="allreduce:two-level-ring", **link)
    assert all(torch.equal(bits, unaided[0]) for bits in aided)
