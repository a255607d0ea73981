import optuna

from botorch_metakel.optuna import internals


def test_a_long_plan_survives_being_replaced_by_a_short_one():
    study = optuna.create_study()
    study.ask()
    for plan in ({f"name {i}": i for i in range(300)}, {"a": None}):
        internals.save_plan(study, study.trials[0], plan)
        assert internals.plan_of(study.trials[0]) == plan
