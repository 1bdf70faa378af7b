"""What the tests of the deploys share."""

import json
import re

from lab.summary import summary_rows

CURRENT = "/opt/ort-gpu/default/current"
STAGING = {"ort_require_gpu": False, "ort_cuda_source": "wheels"}
RELEASES = ("1.26.0", "1.32.0")

# Prints ONNX Runtime's version after a model has run.
INFER = """
import numpy, onnxruntime
from onnxruntime.datasets import get_example
model = get_example("mul_1.onnx")
session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
assert session.run(None, {"X": numpy.ones((3, 2), "float32")})[0].sum() == 21
print(onnxruntime.__version__)
"""


def settings(index=None, **more):
    """For a host without a GPU. Settings are written without `ort_`."""
    data = STAGING | ({"ort_index_url": index.index_url} if index else {})
    return data | {f"ort_{key}": value for key, value in more.items()}


def deploy(lab, hosts, index=None, job="ort_gpu", options=None, **more):
    return lab.pyinfra(hosts, f"deploys/{job}.py", data=settings(index, **more), **(options or {}))


def succeeded(result):
    assert result.returncode == 0, result.output
    return result


def findings(result, severity="error"):
    assert "Traceback" not in result.output, result.output
    return re.findall(rf"{severity} \[([\w-]+)\]", result.output)


def statuses(result):
    """Each (host, stack) with its status, from the lines that end the run."""
    return {tuple(words[:2]): words[2] for words in map(str.split, summary_rows(result.stderr))}


def manifest(host, current=CURRENT):
    return json.loads(host.read(f"{current}/manifest.json"))


def serves(host, current=CURRENT, user="root"):
    """The release that answers through `current`."""
    host.write("/srv/infer.py", INFER)
    return host.run(f"env -i {current}/bin/python /srv/infer.py", user=user).stdout.strip()


def state(host, folder="/opt/ort-gpu"):
    return host.run(f"find {folder} -printf '%p %s %T@ %l\\n' | sort").stdout
