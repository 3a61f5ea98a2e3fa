"""Serialization of fitted models, and regressors from outside the package."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from tempolab.errors import UserError
from tempolab.recall.fitted import load_fitted_model, save_fitted_model
from tempolab.recall.regressors import REGRESSORS, RegressionData

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format1" / "recall"
RIDGE_TARGET = "external_ridge.RidgeRegressor"
RIDGE_SOURCE = """
from dataclasses import asdict, dataclass

from sklearn.linear_model import Ridge

from tempolab.recall.regressors import FittedRegressor, Regressor


@dataclass
class FittedRidge(FittedRegressor):
    weights: list[float]
    intercept: float

    def predict(self, inputs):
        return inputs @ self.weights + self.intercept

    def to_dict(self):
        return asdict(self)


@dataclass
class RidgeRegressor(Regressor):
    name = "ridge"
    penalty: float = 1.0

    def fit(self, data):
        model = Ridge(self.penalty).fit(data.target_inputs, data.targets)
        return FittedRidge(model.coef_.tolist(), model.intercept_)

    @classmethod
    def restore_fitted(cls, parameters):
        return FittedRidge(**parameters)

    def describe_method(self):
        return "a ridge regression on the counts"
"""


@pytest.fixture
def ridge_module(tmp_path, monkeypatch):
    (tmp_path / "external_ridge.py").write_text(RIDGE_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("external_ridge", None)


def simulate_regression_data(layer_count):
    rng = np.random.default_rng(0)
    inputs = rng.uniform(0, 20, (6, layer_count))
    video_indices = np.repeat(np.arange(6), 3)
    targets = inputs[video_indices, 0] + rng.normal(size=len(video_indices))
    return RegressionData(inputs, video_indices, targets, [video_indices == index for index in range(6)])


@pytest.mark.parametrize("name", ["loglinear", "lasso", "svr", "vanilla", "series"])
def test_format1_model_round_trip(name, tmp_path):
    path = FIXTURE_DIRECTORY / name / "model.json"
    save_fitted_model(tmp_path / "model.json", load_fitted_model(path))
    actual = json.loads((tmp_path / "model.json").read_text())
    expected = json.loads(path.read_text())
    assert actual.pop("accumulator") == expected.pop("accumulator") | {"noise_floor": False}
    assert actual.pop("traces").items() >= expected.pop("traces").items()
    del expected["format"]
    assert {key: actual[key] for key in expected} == expected


def test_default_cross_validation_matches_scikit_learn(ridge_module):
    data = simulate_regression_data(layer_count=2)
    _, actual = REGRESSORS.build({"_target_": RIDGE_TARGET, "penalty": 5}).cross_validate(data)
    expected = cross_val_predict(
        Ridge(5), data.target_inputs, data.targets, groups=data.video_indices, cv=LeaveOneGroupOut()
    )
    assert actual == pytest.approx(expected)


def test_external_regressor_loads_only_if_allowed(ridge_module, tmp_path):
    regressor = REGRESSORS.build({"_target_": RIDGE_TARGET})
    data = simulate_regression_data(layer_count=1)
    fitted = regressor.fit(data)
    model = load_fitted_model(FIXTURE_DIRECTORY / "lasso" / "model.json")
    response_model = replace(model.response_model, regressor=fitted)
    path = tmp_path / "model.json"
    save_fitted_model(path, replace(model, regressor_class=type(regressor), response_model=response_model))
    del sys.modules["external_ridge"]
    with pytest.raises(UserError, match="regressor=ridge"):
        load_fitted_model(path, ["tempolab.recall.regressors.LogLinearRegressor"])
    assert "external_ridge" not in sys.modules
    restored = load_fitted_model(path, [RIDGE_TARGET]).response_model.regressor
    assert restored.predict(data.inputs).tolist() == fitted.predict(data.inputs).tolist()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"_target_": "external_ridge.Missing"}, "Cannot import regressor._target_"),
        ({"_target_": "external_ridge.asdict"}, "must be a class"),
        ({"_target_": RIDGE_TARGET, "name": "svr"}, "regressor.name=svr differs"),
        ({"_target_": RIDGE_TARGET, "penalti": 2}, "Did you mean 'penalty'"),
        ({"name": "svr", "C": []}, "regressor.C"),
    ],
)
def test_invalid_regressor_config_is_refused(config, message, ridge_module):
    with pytest.raises(UserError, match=message):
        REGRESSORS.build(config)


def test_external_regressor_runs_from_one_config_file(ridge_module, recall, tmp_path):
    config_path = tmp_path / "lab" / "regressor" / "ridge.yaml"
    config_path.parent.mkdir(parents=True)
    config_path.write_text(f"_target_: {RIDGE_TARGET}\nname: ridge\npenalty: 1.0\n")
    selection = ("--config-dir", tmp_path / "lab", "regressor=ridge")
    settings = ("backbone=pixels", "backbone.image_size=32", "sensitivity=false", "permutations=0")
    run = recall(*selection, *settings, "regressor.penalty=2")
    result = json.loads((run.directory / "result.json").read_text())
    assert result["method"]["regressor"] == {"name": "ridge", "penalty": 2}
    assert "a ridge regression on the counts" in (run.directory / "report.html").read_text()
    fitted = f"fitted={run.directory}/model.json"
    assert "regressor=ridge" in recall.run_expecting_error(fitted)
    predicted = recall(*selection, fitted).read_table("predictions")["predicted_s"]
    observed = run.read_table("predictions").groupby("video")["observed_s"].mean()
    assert np.corrcoef(predicted, observed)[0, 1] > 0.85
