import pytest
from hypothesis import given
from hypothesis import strategies as st

from realssa.errors import RealssaError
from realssa.training.budget import Budget, annealing, plan_from
from realssa.training.devices import choose_devices


@pytest.mark.parametrize(
    ("seconds", "spellings"),
    [(600, ["10m", "10 min", " 10 Minutes ", "600s"]), (5400, ["1.5H", "1h30m", "1 hour 30 min"]), (43200, [".5d"])],
)
def test_times_as_people_type_them(seconds, spellings):
    assert {Budget.parse(text) for text in spellings} == {Budget(seconds=seconds)}


def test_steps_as_people_type_them():
    assert {Budget.parse(text) for text in ("2000steps", "2,000 Steps", "2000 of 2000 steps")} == {
        Budget(steps=2000, planned=2000)
    }


@pytest.mark.parametrize("text", ["10", "", "0m", "-5m", "1,5h", "10ms", "nan", "0 steps", "9 of 8 steps", "2 months"])
def test_unclear_budgets_are_refused(text):
    with pytest.raises(RealssaError, match="--budget"):
        Budget.parse(text)


@given(st.integers(1, 10**7), st.integers(0, 10**4))
def test_a_budget_reads_back_from_its_text(count, more):
    for budget in (Budget(seconds=count / 4), Budget(steps=count, planned=count + more), Budget()):
        assert Budget.parse(str(budget)) == budget


@given(st.integers(1, 3000))
def test_a_plan_made_midway_changes_no_finished_step_and_ends_near_zero(step):
    planned = plan_from(step)
    rates = [annealing(each, planned) for each in range(planned)]
    assert set(rates[:step]) == {1} and planned > step
    assert rates == sorted(rates, reverse=True) and 0 < rates[-1] <= 4 / planned


def test_devices_as_people_type_them(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    chosen = [choose_devices(text).indices for text in ("auto", "GPU", "cuda: 2, 0")]
    assert chosen == [(0, 1, 2, 3), (0, 1, 2, 3), (0, 2)] and choose_devices(" CPU ", 2)[:2] == ("cpu", (0, 1))
    for text in ("cuda:4", "tpu"):
        with pytest.raises(RealssaError, match="--device"):
            choose_devices(text)


@given(st.lists(st.integers(1, 10**6), min_size=2, max_size=4, unique=True))
def test_stages_are_read_back_as_written_and_must_grow(ends):
    budget = Budget.parse(" then ".join(f"{end:,} steps" for end in sorted(ends)))
    assert [stage.steps for stage in budget.stages] == sorted(ends) and Budget.parse(str(budget)) == budget
    for text in (f"{max(ends)}steps-then-{min(ends)}steps", f"1h then {min(ends)}steps"):
        with pytest.raises(RealssaError, match="fewer than the next"):
            Budget.parse(text)
