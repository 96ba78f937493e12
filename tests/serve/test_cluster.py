import psutil
import pytest

from tests.cluster import conftest
from tests.serve.support import save, scaler, serving, tensor, until

no_network = conftest.no_network


@pytest.mark.full
@pytest.mark.usefixtures("no_network")
@pytest.mark.parametrize("split", [[], ["--split=pipeline"]], ids=["data", "pipeline"])
def test_workers_serve_reload_and_end_with_the_server(tmp_path, split):
    path = save(tmp_path / "models/m.onnx", scaler(2))
    with serving(path.parent, tmp_path / "log", "--workers=2", "--max-batch=4", *split) as server:
        assert server.infer("m").data == [[2, 2], [3, 3]]
        assert "fixes its axis 1" in server.infer("m", {"inputs": [tensor(shape=[2, 1])]}).error(
            400
        )
        save(path, scaler(5))
        until(lambda: server.infer("m").data == [[5, 5], [6, 6]])
        family = psutil.Process(server.process.pid).children(recursive=True)
        assert sum(process.name().startswith("ray::") for process in family) >= 2
    assert psutil.wait_procs(family, 30)[1] == []
