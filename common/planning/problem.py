"""A graph that is to be planned, with all that is measured of it before any plan is tried."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from enginesmith.common.base.arrays import Arrays, Sample, spaced
from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.inputs.values import claimed_ranges, filling
from enginesmith.common.gates.inputs.variants import are_blends, variants
from enginesmith.common.gates.results import Results
from enginesmith.common.gates.trials import trials_of
from enginesmith.common.graph.contract import Contract
from enginesmith.common.planning.sites import Sites
from enginesmith.common.planning.split import split
from enginesmith.common.planning.trial import USUAL_TRIALS, Panel
from enginesmith.common.precision.convert import convert
from enginesmith.common.precision.formats import Format, Scaled
from enginesmith.common.precision.plan import Choice, Plan
from enginesmith.common.precision.propagation import Propagation
from enginesmith.common.precision.ranges import from_ranges
from enginesmith.common.quantisation.calibration import Calibration
from enginesmith.common.quantisation.layers import find_layers, nothing_to_quantise
from enginesmith.common.quantisation.observation import Observer
from enginesmith.common.quantisation.writing import quantise
from enginesmith.common.runners import cost
from enginesmith.common.runners.survey import Survey

_WORK = 30 * cost.WORK_PER_SECOND  # Each part of planning takes fewer inputs past this.
_DERIVED = 16  # With four samples, enough to show the error that one input in ten exceeds
_CALIBRATED = 24  # Inputs, for steady peaks. Derived samples make up the number.


class Problem:
    def __init__(
        self,
        graphs: tuple[ir.Model, Propagation],
        to: Format,
        samples: Sequence[Sample],
        criteria: Criteria,
        pins: Mapping[ir.Node, Choice],
        saved: Plan | None = None,
        known: Results | None = None,
    ) -> None:
        """`graphs` are the user's and the one to convert. A `saved` plan needs only scales."""
        (source, self._propagation), self._criteria, self._pins = graphs, criteria, pins
        self.split, self.survey = split(samples), Survey(self._propagation.model)
        is_scaled = isinstance(to, Scaled)
        # Calibration runs the planning samples and the other sizes itself.
        surveyed = self.split.planning[: 1 if is_scaled else None]

        def measuring(inputs: Arrays) -> Arrays | None:
            if any(inputs is sample.inputs for sample in surveyed):
                found = self.survey(inputs)
            elif is_scaled or any(inputs is sample.inputs for sample in samples):
                return None
            else:
                found = self.survey.ranges(inputs)
            return found if source is self._propagation.model else None

        held_out = set(samples) - set(self.split.planning)
        self.trials = trials_of(source, samples, Contract.of(source), known, measuring, held_out)
        self.trials.used = self.split.planning if self.split.is_blind else None
        self._calibration = self._calibrated(to, saved) if isinstance(to, Scaled) else None

    @property
    def is_large(self) -> bool:
        """Whether one run takes all the time that a part of planning has."""
        return cost.work_of(self.survey) > _WORK

    def affordable(self, most: int, runs_each: int) -> int:
        return min(most, max(int(_WORK / cost.work_of(self.survey) / runs_each), 2))

    def sites(self) -> Sites:
        return Sites(self._propagation, self.survey, self._pins, self._calibration)

    def panel(self) -> Panel:
        trials, planning = self.trials, self.split.planning
        metrics, _ = self._criteria.covering(trials.cases)
        cases = [case for case in trials.cases if case.sample in planning]
        derived = trials.derived(spaced(planning, _DERIVED), seed=0, most=_DERIVED, far=True)
        most = self.affordable(_DERIVED // 4, runs_each=USUAL_TRIALS)
        others = [case for case in trials.others if case.sample not in trials.held_out]
        return Panel(cases, derived, others, trials.probing(metrics, True), metrics, most)

    def converted(self, plan: Plan) -> ir.Model:
        model = convert(self._propagation.model, plan.in_floats())
        if self._calibration:
            quantise(model, self._calibration, self._calibration.layers_of(plan))
        return model

    def _calibrated(self, to: Scaled, saved: Plan | None) -> Calibration:
        propagation, trials = self._propagation, self.trials
        if not self.split.judging and self.split.is_blind:
            raise InputError(
                "At least 2 different samples are needed, one to calibrate with and one to judge "
                "with. Give 32 or more that are like the real inputs."
            )
        layers, refused = find_layers(propagation.model, to, self._pins)
        if not layers:
            raise nothing_to_quantise(to, refused, bool(self._pins))
        samples = spaced(self.split.planning, self.affordable(len(trials.cases), runs_each=1))
        extra = self.affordable(_CALIBRATED, runs_each=4)
        usual = list(samples)
        rare = [
            *(case.sample for case in trials.others),
            *variants(samples, extra // 2, seed=3, far=True),
        ]
        ranges = claimed_ranges([case.sample for case in trials.cases])
        wider = list(spaced(filling(samples, ranges), extra // 2))
        if are_blends(samples):  # They would stand in for the samples that `reach` leaves out.
            rare, wider = [], [*wider, *rare]
        else:
            usual += variants(samples, extra - len(samples), seed=2, far=True)
        floors = wider, [case.sample for case in trials.probes]
        trials.cover_the_values()
        (seen := Observer(propagation.model, layers)).watch(self.survey.ranges, usual, rare, floors)
        base = saved or propagation.plan(*from_ranges(propagation, self.survey, self._pins))
        calibration = Calibration(propagation.model, seen, to, base, refused)
        if not calibration.fitted:
            raise nothing_to_quantise(to, calibration.refused, bool(self._pins))
        return calibration
