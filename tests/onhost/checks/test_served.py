"""What a stack serves, and how a machine is held against that through a stand-in for libcuda."""

import json
import subprocess
import sys

import pytest

from pyinfra_ort_gpu.onhost.checks.served import in_words
from pyinfra_ort_gpu.plan.served import served_gpus
from tests.catalog.standins import library
from tests.plan.shelf import Shelf

LIBCUDA = """
#include <stdlib.h>
static int number(const char *name) { return atoi(getenv(name)); }
int cuInit(unsigned flags) { return number("STATUS"); }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDriverGetVersion(int *version) { *version = number("CUDA"); return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  int gpu = device ? number("GPU") : 90;
  *value = attribute == 75 ? gpu / 10 : attribute == 76 ? gpu % 10 : -1;
  return 0;
}
"""
ASK = """
import json, sys
from pyinfra_ort_gpu.onhost.checks.served import find_misfit
print((find_misfit(json.loads(sys.argv[1])) or {}).get("code"))
"""
SERVED = [
    {"first": 60, "last": 99, "driver": "525.60.13", "cuda": "12.0"},
    {"first": 100, "last": 199, "driver": "570", "cuda": "12.8"},
]


def test_newer_gpus_need_the_driver_that_compiles_the_wheels_ptx(tmp_path):
    plan = Shelf(tmp_path / "index").whole_plan([], version="1.26.0")
    assert in_words(served_gpus(plan.stacks[0].spec)) == (
        "GPUs of compute capability 6.0 to 9.x with driver 525.60.13 or later; "
        "10.0 to 10.2 and 12.0 with driver 570 or later"
    )
    assert in_words(SERVED).endswith("; 10.0 and later with driver 570 or later")


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    (folder / "libcuda.so.1").write_bytes(library(source=LIBCUDA))
    return folder


@pytest.mark.parametrize(
    ("status", "cuda", "second_gpu", "code"),
    [
        (0, 12000, 86, "None"),
        (0, 12080, 120, "None"),
        (0, 12040, 120, "driver-too-old"),
        (0, 11080, 86, "driver-too-old"),
        (0, 13000, 52, "no-kernel-image"),
        (100, 13000, 86, "no-gpu"),
        (34, 13000, 86, "driver-stub"),
    ],
)
def test_the_driver_and_every_gpu_must_be_served(driver, status, cuda, second_gpu, code):
    variables = {"LD_LIBRARY_PATH": driver, "STATUS": status, "CUDA": cuda, "GPU": second_gpu}
    variables = {name: str(value) for name, value in variables.items()}
    command = [sys.executable, "-c", ASK, json.dumps(SERVED)]
    assert subprocess.check_output(command, env=variables, text=True).strip() == code
