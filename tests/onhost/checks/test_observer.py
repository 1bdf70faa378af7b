"""Real programs are seen rightly, and behave as they do when nobody looks."""

import os
import subprocess
import sys

import pytest

from tests.programs import program

pytestmark = pytest.mark.network
CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


def test_a_fallback_is_seen_with_its_reason_though_the_log_is_silenced(generation):
    command = generation.command("ort.set_default_logger_severity(4); run(make(CUDA))", "-I")
    result = generation.observe(command)
    session = {"model": "conv.onnx", "asked": [CUDA], "got": [CPU]}
    assert (result.returncode, result.report) == (0, {"gpu": False, "sessions": [session]})
    (found,) = result.findings
    assert (found["code"], found["severity"]) == ("cpu-fallback", "error")
    assert "app.py:3" in found["message"]
    assert any(why in found["message"] for why in ("cannot open shared object", "CUDA failure"))


def test_an_error_that_ort_only_prints_is_kept(generation):
    (found,) = generation.observe(generation.command("make(TRT, CUDA)")).findings
    assert any(why in found["message"] for why in ("install TensorRT", "CUDA failure"))


def test_a_fallback_during_a_run_is_seen(generation):
    result = generation.observe(generation.command("lose_gpu_in_run(); run(make(CUDA, CPU))"))
    assert (result.returncode, result.report["gpu"]) == (0, False)
    assert result.report["sessions"] == [{"model": "conv.onnx", "asked": [CUDA, CPU], "got": [CPU]}]
    assert "during a run" in result.findings[0]["message"]
    assert "CUDA failure 719" in result.findings[0]["message"]


def test_a_program_that_moves_its_session_to_the_cpu_did_not_ask(generation):
    text = "lose_gpu_in_run(); s = make(CUDA, CPU); s.set_providers([CPU]); run(s)"
    (found,) = generation.observe(generation.command(text)).findings
    assert "did not ask for CUDA" in found["message"]


def test_another_environment_is_observed_and_left_as_it_was(foreign):
    command = foreign.command("make(CUDA)", "-B")
    before = {path: path.lstat().st_mtime_ns for path in foreign.folder.rglob("*")}
    (found,) = foreign.observe(command).findings
    assert "not in available provider names" in found["message"]
    assert {path: path.lstat().st_mtime_ns for path in foreign.folder.rglob("*")} == before


def test_an_isolated_python_of_another_environment_is_seen_from_outside(foreign):
    result = foreign.observe(foreign.command("make(CPU); import time; time.sleep(0.3)", "-I"))
    (found,) = result.findings
    assert (result.report["sessions"], found["severity"]) == ([], "warning")
    assert "python app.py loaded ONNX Runtime" in found["message"]


AWKWARD = """
import dataclasses, inspect, multiprocessing, pathlib, pickle
@dataclasses.dataclass(init=False)  # which makes it unhashable
class Mine(ort.InferenceSession):
    def __init__(self, model):
        super().__init__(path_or_bytes=model, providers=[(CPU, {})])
def work(model):
    session = Mine(model)
    print(isinstance(session, ort.InferenceSession), run(session)[0].sum(), flush=True)
    print(sorted(vars(session)), flush=True)
if __name__ == "__main__":
    work(pathlib.Path("conv.onnx"))
    for method, model in ("fork", "./conv.onnx"), ("spawn", open("conv.onnx", "rb").read()):
        child = multiprocessing.get_context(method).Process(target=work, args=[model])
        child.start()
        child.join()
    try:
        ort.InferenceSession("absent.onnx", providers=[CUDA])
    except Exception as error:
        print(type(error))
    print(inspect.signature(ort.InferenceSession), Mine.__mro__, pickle.dumps(Mine.run))
    print(type(sys.modules[ort.InferenceSession.__module__].__loader__), sys.path)
    print(getattr(sys.modules.get("sitecustomize"), "MINE", None), flush=True)
    os._exit(7)
"""


@pytest.mark.parametrize(("where", "flags"), [("foreign", []), ("generation", ["-I"])])
def test_a_program_behaves_the_same(request, where, flags, tmp_path, monkeypatch):
    environment = request.getfixturevalue(where)
    (tmp_path / "sitecustomize.py").write_text("MINE = 'my own'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    command = environment.command(AWKWARD, *flags)
    alone, observed = environment.run(command), environment.observe(command)
    assert (observed.returncode, observed.stdout) == (7, alone.stdout)
    assert observed.stderr == alone.stderr
    assert ("my own" in observed.stdout) == (not flags)
    sessions = observed.observation["sessions"]
    assert len({session["pid"] for session in sessions if session["ran"]}) == len(sessions) == 3
    assert [session["model"] for session in sessions[:2]] == ["conv.onnx", "./conv.onnx"]
    assert "bytes in memory" in sessions[2]["model"]


def test_a_program_that_runs_no_model_leaves_nothing(sent, foreign):
    with sent("checks.observer").Observer() as observer:
        result = foreign.run([sys.executable, "-c", "pass"], **observer.variables)
    assert (result.returncode, result.stderr, observer.observation["sessions"]) == (0, "", [])
    assert not os.path.exists(os.path.dirname(observer.variables["PYTHONPATH"].split(":")[0]))


def test_a_c_program_that_loads_the_provider_and_gets_no_context_fell_back(foreign, tmp_path):
    library, binary = tmp_path / "libonnxruntime_providers_cuda.so", tmp_path / "serve"
    source = "#include <unistd.h>\nint ask(void); int main() { usleep(400000); return ask(); }"
    compile_c = [program("cc"), "-x", "c", "-", "-x", "none"]
    shared = [*compile_c, "-shared", "-o", library]
    subprocess.run(shared, input=b"int ask(void) { return 0; }", check=True)
    subprocess.run([*compile_c, library, "-o", binary], input=source.encode(), check=True)
    script = f"env -i {binary}; echo 'CUDA failure 100: no device' >&2"
    (found,) = foreign.observe(["sh", "-c", script]).findings
    assert (found["code"], found["severity"]) == ("cpu-fallback", "error")
    assert "serve asked" in found["message"]
    assert "CUDA failure 100" in found["message"]


# It calls the functions of `OrtApi` by their places, since wheels have no header.
IN_C = """
#include <dlfcn.h>
#include <unistd.h>
typedef void *(*Make)(void *), *(*MakeEnv)(int, char *, void *);
typedef void *(*MakeSession)(void *, char *, void *, void *), **(*GetApi)(int);
int main(int argc, char **argv) {
  GetApi *(*base)(void) = dlsym(dlopen(argv[1], RTLD_NOW), "OrtGetApiBase");
  void **api = base()[0](11), *environment, *options, *session;
  if (((MakeEnv)api[3])(2, "serve", &environment) || ((Make)api[10])(&options)) return 1;
  if (argc > 2 && ((MakeSession)api[7])(environment, argv[2], options, &session)) return 1;
  return usleep(500000);
}
"""


def test_a_c_program_that_never_asks_for_cuda_fails_only_if_it_made_a_session(foreign, tmp_path):
    (library,) = foreign.site.glob("onnxruntime/capi/libonnxruntime.so.*")
    binary = tmp_path / "serve"
    compile_c = [program("cc"), "-x", "c", "-", "-ldl", "-o", binary]
    subprocess.run(compile_c, input=IN_C.encode(), check=True)
    (found,) = foreign.observe([binary, library, "conv.onnx"]).findings
    assert (found["code"], found["severity"]) == ("cpu-fallback", "error")
    assert "serve made a session" in found["message"]
    (found,) = foreign.observe([binary, library]).findings
    assert (found["code"], found["severity"]) == ("unverified", "warning")


def test_what_is_no_event_is_skipped(sent):
    whole = {"event": "session", "pid": 1, "context": False, "key": "k", "replaces": ""}
    whole |= {"model": "a.onnx", "place": "a.py:1", "asked": [CUDA], "got": [CPU]}
    whole |= {"reasons": [], "during_run": False}
    wrong = [whole | {name: value} for name in whole for value in (None, [[]])]
    wrong += [{name: whole[name] for name in whole if name != lost} for lost in whole]
    lines = [*map(ascii, wrong), "1", "{[]: 1}", "\0", "\xff", "-" * 10000 + "1", "{'event': 'se"]
    with sent("checks.observer").Observer() as observer:
        path = os.path.join(observer.variables["_ORT_GPU_OBSERVING"], "events")
        with open(path, "w", encoding="latin-1") as events:
            print(*lines, whole | {"event": "other"}, whole, sep="\n", file=events)
    assert [session["model"] for session in observer.observation["sessions"]] == ["a.onnx"]
