"""The working-set solver against the dense form, and its independence of batches and threads."""

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from lcabench.benchmark.lca.dense import DenseLCA
from lcabench.benchmark.lca.dynamics import Dynamics
from lcabench.benchmark.lca.layers import LCAConv2d, LCAConv3d, unit_norm
from lcabench.benchmark.lca.sparse import layout, schedule
from lcabench.benchmark.lca.sparse.solver import SparseLCA
from lcabench.benchmark.runtime.native import team


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def solved(solver, canvas, weight, dynamics):
    canvas = canvas.clone().requires_grad_()
    code, misfit = solver.apply(canvas, weight, dynamics)
    code.backward(torch.randn(code.shape, generator=torch.Generator().manual_seed(0)).to(code.dtype))
    return code.detach(), canvas.grad, misfit


@st.composite
def problems(draw):
    axes = draw(st.sampled_from([2, 2, 3]))
    largest_kernel, longest_side = (14, 9) if axes == 2 else (4, 5)
    kernel = [draw(st.integers(1, largest_kernel)) for _ in range(axes)]
    stride = tuple(draw(st.integers(1, 4)) for _ in range(axes))
    sides = [size + step * draw(st.integers(0, longest_side - 1)) for size, step in zip(kernel, stride, strict=True)]
    channels, features, samples = draw(st.integers(1, 5)), draw(st.integers(1, 40)), draw(st.integers(1, 2))
    random = torch.Generator().manual_seed(draw(st.integers(0, 2**32)))
    weight = unit_norm(torch.randn(features, channels, *kernel, generator=random))
    weight *= 0.5 + torch.rand(features, *[1] * (axes + 1), generator=random)
    dynamics = Dynamics(
        stride,
        lambda_=draw(st.sampled_from([0.5, 0.0, 0.1, 1.0])),
        rate=1 / draw(st.sampled_from([40, 3, 10, 100])),
        steps=draw(st.sampled_from([45, 0, 1, 2, 9, 170])),
        hard=draw(st.booleans()),
        nonnegative=draw(st.booleans()),
    )
    return torch.randn(samples, channels, *sides, generator=random), weight, dynamics


@settings(max_examples=600)
@given(problems(), st.sampled_from([1, 300, layout.BAND_WORK]))
def test_matches_the_dense_form(problem, band_work):
    canvas, weight, dynamics = problem
    code, gradient, misfit = (each.float() for each in solved(DenseLCA, canvas.double(), weight.double(), dynamics))
    assume((misfit <= canvas.flatten(1).norm(dim=1)).all())
    # Where a unit grazes the threshold, rounding decides the answer, and no float32 solver can be held to it.
    for nudge in (1 - 2e-6, 1 + 2e-6):
        _, nudged, _ = solved(DenseLCA, canvas.double() * nudge, weight.double(), dynamics)
        assume((nudged - gradient).norm() <= 1e-5 * gradient.norm())

    with pytest.MonkeyPatch.context() as patch:  # so that small problems are cut into bands too
        patch.setattr(layout, "BAND_WORK", band_work)
        patch.setattr(layout, "BAND_ROWS", 1)
        layout.plan_grid.cache_clear()
        our_code, our_gradient, our_misfit = solved(SparseLCA, canvas, weight, dynamics)
    layout.plan_grid.cache_clear()

    assert (our_code - code).abs().max() <= 2e-5 * (code.abs().max() + dynamics.lambda_)
    assert (our_gradient - gradient).norm() <= 1e-4 * gradient.norm()
    torch.testing.assert_close(our_misfit, misfit, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("tau", [10, 40, 100, 250])
@pytest.mark.parametrize(("features", "lambda_"), [(16, 0.0), (128, 0.5), (128, 0.1), (64, 0.0), (512, 0.1)])
def test_rounding_stays_small_however_many_units_are_on(features, lambda_, tau):
    random = torch.Generator().manual_seed(0)
    weight = unit_norm(torch.randn(features, 3, 7, 7, generator=random))
    canvas = torch.randn(1, 3, 15, 15, generator=random)
    dynamics = Dynamics((2, 2), lambda_, 1 / tau, min(6 * tau, 300), hard=False, nonnegative=lambda_ > 0)
    code, _ = DenseLCA.apply(canvas.double(), weight.double(), dynamics)
    assert (SparseLCA.apply(canvas, weight, dynamics)[0] - code).abs().max() <= 5e-6 * code.abs().max()


@pytest.mark.parametrize("size", [1e-12, 1.0, 1e12])
def test_sums_of_integers_do_not_overflow_when_every_term_is_as_large_as_can_be(size):
    weight, canvas = torch.full((32, 3, 8, 8), 0.01), torch.full((1, 3, 24, 24), size)
    dynamics = Dynamics((2, 2), 0.0, 1 / 200, 60, hard=False, nonnegative=True)
    code, _ = DenseLCA.apply(canvas.double(), weight.double(), dynamics)
    assert (SparseLCA.apply(canvas, weight, dynamics)[0] - code).abs().max() <= 2e-5 * code.max()


@pytest.mark.parametrize("sign", [1, -1])
def test_a_unit_that_crosses_and_returns_inside_a_block(sign, monkeypatch):
    """The input hardly drives the last unit. The first one lifts it over; the second rises and pushes it back."""
    weight = torch.tensor([[2.0, -2, -1], [-2, -2, 2], [-2, -1, 1]]).view(3, 3, 1, 1)
    canvas = sign * torch.tensor([3.0, -8, -1]).view(1, 3, 1, 1)
    runs = [Dynamics((1, 1), 1.0, 1 / 8, steps, hard=False, nonnegative=sign > 0) for steps in range(5)]
    assert [bool(DenseLCA.apply(canvas, weight, run)[0][0, 2]) for run in runs] == [False, False, False, True, False]
    monkeypatch.setattr(schedule, "SHORTEST_BLOCK", 4)
    assert schedule.plan_schedule(runs[-1]).bounds.tolist() == [0, 4]

    torch.testing.assert_close(solved(SparseLCA, canvas, weight, runs[-1]), solved(DenseLCA, canvas, weight, runs[-1]))


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: LCAConv2d(3, 128, tau=50, iterations=100), (3, 48, 48)),
        (lambda: LCAConv3d(3, 96, (3, 7, 7), (1, 2, 2), tau=20, iterations=20), (3, 4, 26, 36)),
    ],
    ids=["images", "clips"],
)
def test_every_bit_is_independent_of_the_batch_and_the_threads(layer, shape, set_threads):
    torch.manual_seed(0)
    layer, images = layer(), torch.rand(5, *shape)
    canvas = layer.canvas(images)
    assert len(layout.plan_grid(canvas.shape[1:], layer.weight.shape, layer.stride).places) > 1

    def code_and_gradient(chosen):
        part = canvas[chosen].requires_grad_()
        code = layer.encode(part)
        return code, *torch.autograd.grad(code, part, code)

    set_threads(1)
    code, gradient = code_and_gradient([0, 1, 2, 3, 4])
    assert code.any()
    for threads, chosen in [(1, [3]), (2, [1]), (2, [4, 2, 0]), (3, [2]), (4, [4, 3, 2, 1, 0])]:
        set_threads(threads)
        our_code, our_gradient = code_and_gradient(chosen)
        assert torch.equal(our_code, code[chosen])
        assert torch.equal(our_gradient, gradient[chosen])


@pytest.mark.parametrize(("samples", "teams"), [(1, [2]), (2, [2]), (3, [2, 2])])
def test_any_batch_uses_both_of_two_threads(samples, teams, set_threads, monkeypatch):
    run, sizes = team.run, []

    def counted(threads, task):
        seats = []
        run(threads, lambda seat: (seats.append(seat.rank), task(seat)))
        sizes.append(len(set(seats)))

    monkeypatch.setattr(team, "run", counted)
    set_threads(2)
    LCAConv2d(3, 128, iterations=5)(torch.rand(samples, 3, 48, 48))
    assert sizes == teams


@pytest.mark.parametrize("failing_rank", [0, 1])
def test_a_thread_that_fails_does_not_leave_the_others_waiting(failing_rank, set_threads, monkeypatch):
    run = team.run

    def sabotaged(threads, task):
        def member(seat):
            if seat.rank == failing_rank:
                raise MemoryError
            task(seat)

        run(threads, member)

    monkeypatch.setattr(team, "run", sabotaged)
    set_threads(2)
    with pytest.raises(MemoryError):
        LCAConv2d(3, 128, iterations=50)(torch.rand(1, 3, 48, 48))


def test_the_gradient_needs_under_a_megabyte_kept_per_image():
    torch.manual_seed(0)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: kept.append(saved.nbytes), lambda _: None):
        LCAConv2d(3, 128)(torch.rand(1, 3, 32, 32, requires_grad=True))
    assert 100_000 < sum(kept) < 1_000_000
