"""Filtering samples by class or by error, before any time is spent on explaining them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, compress

from explainers.adapters.classifier import Classifier
from explainers.inputs.preprocessing import resolve_class_index
from explainers.inputs.sample import LazySample, Sample
from explainers.targets import PREDICTED, Versus
from pointlens.utils.errors import PointLensError, require

Names = int | str | Sequence[int | str]
_BATCH_SIZE = 32


@dataclass(frozen=True)
class SampleFilter:
    """Which shapes to explain."""

    classes: tuple[int, ...] = ()
    """True classes or, for a shape that has none, predicted ones. Empty means all."""
    errors: tuple[int, ...] | None = None
    """Misclassified shapes only: all of them, those of a true class, or a true and a predicted."""

    @staticmethod
    def from_options(
        classes: Names | None, errors: bool | Names, names: Sequence[str] | None
    ) -> SampleFilter:
        def resolve(values: Names) -> tuple[int, ...]:
            listed = [values] if isinstance(values, int | str) else values
            return tuple(resolve_class_index(name, names) for name in listed)

        pair = None if errors is False else () if errors is True else resolve(errors)
        require(
            len(pair or ()) == len(set(pair or ())) <= 2,
            "Errors are chosen by a true class, or by that and another, predicted one.",
        )
        return SampleFilter(() if classes is None else resolve(classes), pair)

    def accepts_label(self, label: int) -> bool:
        """Whether a shape of this class can be chosen."""
        return label in (self.classes or [label]) and label == (self.errors or [label])[0]

    def select(
        self,
        classifier: Classifier,
        inputs: Sequence[LazySample],
        seed: int,
        limit: int | None = None,
    ) -> list[LazySample]:
        """Return the first `limit` that match. One that cannot be loaded stays, to be reported."""
        if self == SampleFilter():
            return list(inputs[:limit])
        chosen: list[LazySample] = []
        with classifier.session(seed):
            for batch in batched(inputs, _BATCH_SIZE, strict=False):
                chosen += compress(batch, classifier.map(partial(self._matches, classifier), batch))
                if limit and len(chosen) >= limit:
                    break
        condition = "is of those classes" if self.errors is None else "is misclassified in that way"
        require(chosen, f"No shape {condition}, of the {len(inputs)} that were checked.")
        return [sample.map(self.assign_target) for sample in chosen[:limit]]

    def _matches(self, classifier: Classifier, lazy: LazySample) -> bool:
        try:
            sample = lazy.load()
            if sample.label is not None and self.errors is None:
                return self.accepts_label(sample.label)
            predicted = int(classifier.predict([sample.cloud]).argmax())
        except PointLensError:
            return True
        if self.errors is None:
            return self.accepts_label(predicted)
        require(sample.label is not None, "Only shapes with a true class can be errors.")
        is_match = predicted != sample.label and predicted == (self.errors[1:] or [predicted])[0]
        return is_match and self.accepts_label(sample.label or 0)

    def assign_target(self, sample: Sample) -> Sample:
        """Give a selected error its target: the prediction versus the label."""
        if self.errors is None or sample.target is not None:
            return sample
        return replace(sample, target=Versus(PREDICTED, sample.label))
