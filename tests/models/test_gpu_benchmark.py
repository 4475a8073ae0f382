import runpy

from tests.conftest import ROOT


def test_the_gpu_checks_run_on_a_cpu(capsys):
    main = runpy.run_path(str(ROOT / "benchmarks/gpu.py"))["main"]
    assert main(["--model=tiny", "--device=cpu", "--frames=6", "--batch=2", "--repeats=1", "--no-compile"]) == 0
    assert "ok     graphs, bf16: same scores" in capsys.readouterr().out
