"""A fitted SVM as plain data: an `SVMFit`, or a `DualSVC` with any scalers before it."""

from dataclasses import astuple
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import preprocessing
from sklearn.pipeline import Pipeline

from langevin_ppl.errors import InputError
from langevin_ppl.storage.netcdf import Stored
from langevin_ppl.svm.certificate import POSITIONS, Certificate, KKTResiduals, combine
from langevin_ppl.svm.estimator import DualSVC
from langevin_ppl.svm.fit import SVMFit
from langevin_ppl.svm.kernels import Kernel
from langevin_ppl.svm.one_vs_one import class_pairs
from langevin_ppl.svm.rows import Training
from langevin_ppl.svm.table import Encoding, NumberScaler
from langevin_ppl.svm.validation import HeldOut, Tuning

# A name in a file only ever selects one of these classes.
_PUBLIC_SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
_SCALERS = {name: getattr(preprocessing, name) for name in _PUBLIC_SCALERS}
_SCALERS["NumberScaler"] = NumberScaler
_SVC_ARRAYS = (
    "classes_",
    "class_weight_",
    "dual_coef_",
    "intercept_",
    "n_features_in_",
    "n_iter_",
    "n_support_",
    "support_",
)


def without_rows(result: DualSVC | Pipeline | SVMFit) -> NoReturn:
    raise InputError(
        "An SVM cannot be saved without rows, since its support vectors are rows of the data. "
        "Leave out rows=False or, for a linear kernel, share its weights."
    )


def to_stored(result: DualSVC | Pipeline | SVMFit) -> Stored:
    if not isinstance(result, SVMFit):
        return Stored({"model": _model_record(result)}, has_rows=True)
    table = {
        "held_out": result.held_out and vars(result.held_out),
        "confusion": result.confusion.to_numpy(),
        "tuning": result.tuning and vars(result.tuning),
        "rows": {
            **vars(result._rows),
            "encoding": vars(result._rows.encoding),
            "y": np.searchsorted(result.model[-1].classes_, result._rows.y),
        },
    }
    return Stored({"model": _model_record(result.model), "table": table}, has_rows=True)


def from_stored(stored: Stored) -> DualSVC | Pipeline | SVMFit:
    model = _restored_model(stored.record["model"])
    if (table := stored.record.get("table")) is None:
        return model
    rows, classes = table["rows"], model[-1].classes_
    rows = {**rows, "encoding": Encoding(**rows["encoding"]), "y": classes[rows["y"]]}
    return SVMFit(
        model,
        table["held_out"] and HeldOut(**table["held_out"]),
        pd.DataFrame(table["confusion"], classes.tolist(), classes.tolist()),
        table["tuning"] and Tuning(**table["tuning"]),
        Training(**rows),
    )


def _model_record(model: DualSVC | Pipeline) -> dict[str, Any]:
    if not isinstance(model, Pipeline):
        return {"svc": _svc_record(model)}
    *scalers, (name, svc) = model.steps
    steps = [_scaler_record(*each) for each in scalers if each[1] not in (None, "passthrough")]
    return {"svc": _svc_record(svc), "name": name, "scalers": steps}


def _restored_model(record: dict[str, Any]) -> Any:
    svc = _restored_svc(record["svc"])
    if "scalers" not in record:
        return svc
    steps = [(each["name"], _restored_scaler(each)) for each in record["scalers"]]
    model = Pipeline([*steps, (record["name"], svc)])
    if steps and hasattr(model[1], "feature_names_in_"):
        model.set_output(transform="pandas")
    return model


def _scaler_record(name: str, scaler: Any) -> dict[str, Any]:
    kind = type(scaler).__name__
    if _SCALERS.get(kind) is not type(scaler):
        raise InputError(
            f"The pipeline's step {name!r}, a {kind}, cannot be saved without code. Use only "
            f"{', '.join(_PUBLIC_SCALERS)} before the DualSVC, or let fit_svm encode the table."
        )
    fitted = {key: value for key, value in vars(scaler).items() if _is_fitted_name(key)}
    return {"name": name, "kind": kind, "options": scaler.get_params(), "fitted": fitted}


def _restored_scaler(record: dict[str, Any]) -> Any:
    scaler = _SCALERS[record["kind"]](**record["options"])
    vars(scaler).update({key: x for key, x in record["fitted"].items() if _is_fitted_name(key)})
    return scaler


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _svc_record(svc: Any) -> dict[str, Any]:
    if type(svc) is not DualSVC:
        raise InputError(f"A {type(svc).__name__} cannot be saved. Use a DualSVC itself.")
    if not hasattr(svc, "certificate_"):
        raise InputError("The DualSVC has not been fitted, so there is nothing to save. Call fit.")
    if callable(svc.kernel) or callable(svc._kernel.form):
        raise InputError(
            "A kernel that is a function cannot be saved, since a file holds no code. Use a named "
            "kernel, or kernel='precomputed' with the function's matrix."
        )
    vectors: Any = svc.support_vectors_
    if sparse.issparse(vectors):
        vectors = {"parts": (vectors.data, vectors.indices, vectors.indptr), "shape": vectors.shape}
    return {
        **{name: getattr(svc, name) for name in _SVC_ARRAYS},
        "options": svc.get_params(),
        "kernel": vars(svc._kernel),
        "support_vectors": vectors,
        "normals": svc._normals,
        "feature_names": getattr(svc, "feature_names_in_", None),
        "certificates": _certificates_record(list(svc.certificates_.values())),
    }


def _restored_svc(record: dict[str, Any]) -> DualSVC:
    svc = DualSVC(**record["options"])
    for name in _SVC_ARRAYS:
        setattr(svc, name, record[name])
    svc._kernel, svc._normals = Kernel(**record["kernel"]), record["normals"]
    vectors = record["support_vectors"]
    if isinstance(vectors, dict):
        vectors = sparse.csr_array(vectors["parts"], vectors["shape"])
        vectors.check_format()
    svc.support_vectors_ = vectors
    if record["feature_names"] is not None:
        svc.feature_names_in_ = record["feature_names"]
    labels, certificates = svc.classes_.tolist(), _restored_certificates(record["certificates"])
    pairs = [(labels[i], labels[j]) for i, j in class_pairs(len(labels))]
    svc.certificates_ = dict(zip(pairs, certificates, strict=True))
    svc.certificate_ = combine(certificates)
    return svc


def _certificates_record(certificates: list[Certificate]) -> dict[str, Any]:
    """A few long arrays, since there may be tens of thousands of pairs."""
    joined = combine(certificates)
    return {
        **{
            name: np.array([getattr(each, name) for each in certificates])
            for name in ("ok", "primal", "dual", "margin")
        },
        "kkt": np.array([astuple(each.kkt) for each in certificates]),
        "ends": np.cumsum([len(each.rows) for each in certificates]),
        **{name: getattr(joined, name) for name in ("rows", "alpha", "functional_margins")},
        "positions": (joined.positions[:, None] == POSITIONS).argmax(axis=1).astype(np.int8),
    }


def _restored_certificates(record: dict[str, Any]) -> list[Certificate]:
    record = {**record, "positions": np.array(POSITIONS)[record["positions"]]}
    starts = [0, *record["ends"][:-1]]
    return [
        Certificate(
            kkt=KKTResiduals(*record["kkt"][pair].tolist()),
            **{name: record[name][pair].item() for name in ("ok", "primal", "dual", "margin")},
            **{
                name: record[name][start:end]
                for name in ("rows", "alpha", "functional_margins", "positions")
            },
        )
        for pair, (start, end) in enumerate(zip(starts, record["ends"], strict=True))
    ]
