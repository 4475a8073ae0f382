"""`accelerate`, with stand-ins for the compiler, so that its checks and ways back run without one."""

import pytest
import torch
from torch import nn

from realssa import models
from realssa.errors import RealssaError
from realssa.models import accelerate, acceleration
from tests.models.capture import small
from tests.models.golden import error


@pytest.fixture
def clip():
    torch.manual_seed(0)
    return 0.1 * torch.randn(2, 1280), torch.randint(256, (2, 2, 96, 96), dtype=torch.uint8)


@pytest.fixture
def compiler(monkeypatch):
    """Set `.spoil` to change what a compiled function returns. `.count` is how often it was asked to compile."""

    class Compiler:
        count, spoil = 0, staticmethod(lambda result: result)

        def __call__(self, function, **_):
            self.count += 1
            return lambda *inputs: self.spoil(function(*inputs))

    monkeypatch.setattr(torch, "compile", Compiler())
    return torch.compile


def test_each_call_gives_the_plain_result_and_gradient_and_the_model_stays_plain(clip):
    model = small("swiftnet")
    kinds, fast = [type(layer) for layer in model.modules()], accelerate(model)
    expected, lips = models.run(model, *clip), accelerate(model.lip_encoder)(clip[1])
    for found in (fast(*clip), fast.separate(clip[0], lips), fast.outputs(*clip).estimate):
        assert error(found, expected.estimate) < 1e-5
    ours, plain = (torch.autograd.grad(y.square().sum(), model.encoder.weight)[0] for y in (found, expected.estimate))
    assert error(ours, plain) < 1e-3
    assert fast.warm_up(*clip) == ("kernels",)
    assert [type(layer) for layer in model.modules()] == kinds


@torch.no_grad()
def test_it_follows_the_models_mode_weights_and_type():
    model, x = nn.Sequential(nn.Linear(4, 400), nn.Dropout(0.5)).eval(), torch.randn(1, 4)
    fast = accelerate(model)
    assert torch.equal(fast(x), model(x))
    model.train()
    assert (fast(x) == 0).sum() > 100
    model.eval().load_state_dict({key: -value for key, value in model.state_dict().items()}, assign=True)
    assert torch.equal(fast(x), model(x))
    model.double()
    assert torch.equal(fast(x.double()), model(x.double()))


@torch.inference_mode()
def test_bf16_gives_float32_near_the_plain_result(clip):
    model = small("tiny")
    fast = accelerate(model, bf16=True)
    assert fast.outputs(*clip).encoding.dtype == fast(*clip).dtype == torch.float32
    assert 1e-5 < error(fast(*clip), model(*clip)) < 0.02
    assert fast.warm_up(*clip) == ("kernels", "bf16")


@torch.no_grad()
def test_a_model_that_bf16_spoils_runs_in_float32(capsys):
    model, x = nn.Linear(2, 1, bias=False).eval(), torch.tensor([[1000.5, 1000.0]])
    model.weight.copy_(torch.tensor([[1.0, -1.0]]))
    assert accelerate(model, bf16=True)(x) == 0.5
    assert "100% off the plain one" in capsys.readouterr().err


@torch.inference_mode()
def test_warming_up_leaves_nothing_to_later_calls(clip, compiler):
    fast = accelerate(small("tiny"), compiled=True)
    assert fast.warm_up(*clip) == ("compiled",)
    compiler.spoil = torch.zeros_like
    assert not any(fast(*clip).any() for _ in range(20))
    assert compiler.count == 1


@torch.no_grad()
def test_only_a_few_shapes_that_recur_are_prepared_unasked(compiler):
    fast = accelerate(nn.Linear(2, 2).eval(), compiled=True)
    for rows in range(1, 30):
        fast(torch.ones(rows, 2))
    assert compiler.count == 0
    for rows in [*range(1, 10)] * 20:
        fast(torch.ones(rows, 2))
    assert compiler.count == 4


@pytest.mark.parametrize(
    ("spoil", "said"),
    [(lambda y: 1.05 * y, "5% off"), (lambda y: y * torch.nan, "nan% off"), (lambda y: y[9], "IndexError")],
)
@torch.no_grad()
def test_a_path_that_is_wrong_or_fails_is_reported_once_and_left_out(clip, compiler, capsys, spoil, said):
    model, compiler.spoil = small("tiny"), spoil
    fast = accelerate(model, compiled=True)
    assert fast.warm_up(*clip) == fast.warm_up(*clip) == ()
    assert torch.equal(fast(*clip), model(*clip))
    (message,) = capsys.readouterr().err.splitlines()
    assert message.startswith("tiny runs without the speed-up 'compiled'") and said in message


def test_lack_of_memory_and_bad_input_are_not_taken_for_a_faulty_path(clip, compiler):
    def spoil(_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    fast, compiler.spoil = accelerate(small("tiny"), compiled=True), spoil
    with pytest.raises(torch.OutOfMemoryError):
        fast.warm_up(*clip)
    with pytest.raises(RealssaError, match="mixture must be"):
        accelerate(small("tiny"), bf16=True)(clip[0][0], clip[1])


def test_more_models_than_dynamo_allows_one_function_are_all_compiled(monkeypatch):
    graphs, real = [], torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda f, **named: real(f, backend=lambda g, _: graphs.append(g) or g, **named)
    )
    for width in range(1, 11):
        fast, x = accelerate(nn.Linear(width, 2).eval(), compiled=True), torch.ones(3, width)
        fast.warm_up(x)
        with torch.inference_mode():
            fast(x.T.contiguous().T)
    assert len(graphs) == 10


@torch.no_grad()
def test_a_graph_takes_each_calls_inputs_and_its_results_outlive_the_next_replay(monkeypatch):
    def capture(call):
        result = call()
        return lambda: result.estimate.copy_(call().estimate), result

    monkeypatch.setattr(acceleration, "capture", capture)
    graph = acceleration._Graph(lambda x: models.Outputs(2 * x), [torch.zeros(3)])
    first, second = graph(torch.ones(3)), graph(torch.arange(3.0))
    assert (first.estimate.tolist(), second.estimate.tolist(), first.encoding) == ([2, 2, 2], [0, 2, 4], None)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ["falcon", "swiftnet"])
@torch.inference_mode()
def test_on_the_last_gpu_every_path_is_taken_and_agrees(name, clip):
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    with torch.inference_mode(False):
        model = small(name).to(device)
    fast, (mixture, mouth) = accelerate(model, bf16=True, compiled=True), (x.to(device) for x in clip)
    assert fast.warm_up(mixture, mouth) == ("kernels", "bf16", "compiled", "graph")
    assert error(fast(mixture.flip(1), mouth).cpu(), model(mixture.flip(1), mouth).cpu()) < 0.1
