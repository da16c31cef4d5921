"""Save a run in progress, and resume it only for the same model, data and settings."""

import hashlib
import json
import os
import time
import warnings
import zipfile
from collections.abc import Mapping
from dataclasses import MISSING, Field, fields, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from langevin_ppl.density import LogDensity
from langevin_ppl.density.rounding import NeedsFloat64
from langevin_ppl.errors import InputError, LangevinWarning
from langevin_ppl.files import replacing, require_writable
from langevin_ppl.inference.running.checkpoint_format import FORMAT_VERSION, TAGS, upgraded
from langevin_ppl.inference.running.fingerprint import is_same_density, survey
from langevin_ppl.inference.running.plan import Plan
from langevin_ppl.inference.running.run import Run
from langevin_ppl.records import pack, unpack
from langevin_ppl.samplers.method import Method

_SECONDS_BETWEEN_SAVES = 2.0
# These say only how far a run goes, so it can go on under other values.
_LENGTHS = ("target_ess", "max_steps", "num_samples")


class Checkpoint:
    """A NumPy archive of a `Run`. Reading it runs no code, and writing it is atomic."""

    _warned = False

    def __init__(
        self, path: str | os.PathLike[str], density: LogDensity, method: Method, plan: Plan
    ) -> None:
        self.path, self.density = require_writable(path), density
        self.method, self.plan = method, plan
        identity = {"sampler": method.name} | settings_of(plan) | settings_of(method)
        identity |= {"precision": str(density.dtype), "sites": density.sites.unconstrained_shapes}
        identity["data"] = [x for x in density.function.data if x.is_fully_addressable]
        self.identity = _as_json(identity)
        # A file from before a setting existed was made with that setting's default.
        self._defaults = _as_json(
            {f.name: f.default for f in (*fields(plan), *fields(method)) if _has_default(f)}
        )
        self._due = 0.0
        self._probe: dict[str, np.ndarray] = {}

    def save(self, run: Run, *, now: bool = False) -> None:
        """Write if it is time to: every few seconds, and never a tenth of all the time.

        A failure must not cost the run that the file is there to protect, so it only warns.
        """
        if not self._probe:
            # On sharded data this is a collective, so every process does it, and only once.
            position = run.points.position[0]
            self._probe = {"probed_position": position, "probed_terms": self._terms(position)}
            self._probe |= survey(self.density, run)
        started = time.monotonic()
        if (started < self._due and not now) or jax.process_index() != 0:
            return
        state, arrays = pack(replace(run, blocks=(run.draws(),) if run.blocks else ()), TAGS)
        header = {"format_version": FORMAT_VERSION, "identity": self.identity, "run": state}
        stored: dict[str, Any] = arrays | self._probe
        try:
            with replacing(self.path) as scratch, scratch.open("wb") as file:
                np.savez(file, header=json.dumps(header), **stored)
        except OSError as error:
            if not self._warned:
                lost = "The run goes on, but its checkpoint is not up to date."
                warnings.warn(f"{lost} {error}", LangevinWarning, stacklevel=2)
            self._warned = True
        finished = time.monotonic()
        self._due = finished + max(_SECONDS_BETWEEN_SAVES, 10 * (finished - started))

    def load(self, *, automatic: bool) -> Run | None:
        """The saved run, or None if there is no file. Only an `automatic` one may have moved on."""
        if not self.path.exists():
            return None
        try:
            with np.load(self.path, allow_pickle=False) as archive:
                header = json.loads(str(archive["header"]))
                if header["format_version"] > FORMAT_VERSION:
                    raise self._refusal("was written by a newer langevin_ppl", "Upgrade")
                header = upgraded(header)
                run = unpack(header["run"], archive, TAGS)
                saved = self._defaults | header["identity"]
                probe = {name: archive[name] for name in archive if name.startswith("probed_")}
                position, terms = probe["probed_position"], probe["probed_terms"]
        except InputError:
            raise
        except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
            raise self._refusal("is damaged or is not a checkpoint", "Restore it") from error
        if (saved.get("precision"), self.identity["precision"]) == ("float64", "float32"):
            raise NeedsFloat64
        for name, value in self.identity.items():
            if saved.get(name) != value and name not in _LENGTHS:
                then = "other data" if name == "data" else f"{name}={saved.get(name)}, not {value}"
                raise self._refusal(f"was made with {then}", "Run it as before")
        if run.rung and not automatic:
            raise self._refusal(f"has moved on to sampler={run.rung}", "Leave sampler out")
        if run.steps > (self.plan.num_samples or run.steps):
            fault = (
                f"holds {run.steps} steps a chain, more than num_samples={self.plan.num_samples}"
            )
            raise self._refusal(fault, "Ask for at least as many")
        now = self._terms(position)
        if self.density.sites.priors:
            # Earlier releases counted a reparameteriser's prior as likelihood.
            now, terms = now.sum(), terms.sum()
        slack = 16 * np.finfo(self.density.dtype).eps
        if not (
            np.allclose(now, terms, slack, slack, equal_nan=True)
            and is_same_density(self.density, run, probe, noisy=self.method.reads_batches)
        ):
            raise self._refusal("was made with another model or other data", "Run it as before")
        same_length = all(saved.get(name) == self.identity[name] for name in _LENGTHS)
        return run if same_length else run.continued_under(self.plan)

    def _terms(self, position: np.ndarray) -> np.ndarray:
        """These show a change of the model, or of data held elsewhere.

        The prior is kept apart, or its change would drown in the likelihood's rounding.
        """
        return np.array([self.density.log_prior(position), self.density.log_likelihood(position)])

    def _refusal(self, fault: str, remedy: str) -> InputError:
        name = repr(str(self.path))
        return InputError(f"The checkpoint {name} {fault}. {remedy}, or name a new file.")


def settings_of(options: Plan | Method) -> dict[str, Any]:
    """The fields that decide the draws, as values that are the same in every process."""
    values = {f.name: getattr(options, f.name) for f in fields(options) if f.compare}
    if isinstance(blocks := values.get("inverse_mass_matrix"), Mapping):
        values["inverse_mass_matrix"] = list(blocks.items())
    return _as_json(values)


def _has_default(setting: Field[Any]) -> bool:
    return setting.compare and setting.default is not MISSING


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value, default=_describe))


def _describe(value: Any) -> Any:
    if isinstance(value, partial):
        return [value.func, value.keywords]
    if callable(value):
        return getattr(value, "__qualname__", type(value).__name__)
    return hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()[:16]
