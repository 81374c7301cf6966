"""Batches of training examples from a table of question pairs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import chain, pairwise
from math import ceil
from random import Random

from surgery.data.splits import Split
from surgery.engine.runner import ModelRunner
from surgery.training.config import PairConfig
from surgery.training.examples.augmentation import Augmenter, reword_pairs
from surgery.training.examples.pairs import ForgetRetainPair, build_forget_retain_pairs
from surgery.training.examples.redirection import redirect_leaking_pairs
from surgery.training.loss_terms import TrainingExample

type Batch = Sequence[Sequence[TrainingExample]]
"""The bundles of one step. The examples of a bundle share a pack."""


class PairBatchBuilder:
    """Builds `pairs` and `batches` from `split.train`, with the augmentation that `config` specifies.

    An example's group is the index of its subject in `subjects`, or `len(subjects)` if it has none. Batches
    have edit positions only with `keep_edit_positions`, because those limit prefix sharing.
    """

    def __init__(
        self,
        config: PairConfig,
        runner: ModelRunner,
        split: Split,
        rng: Random,
        keep_edit_positions: bool = False,
    ) -> None:
        self._keep_edit_positions = keep_edit_positions
        self._augmenter: Augmenter | None = None
        self.hyperparameters = config.get_hyperparameters()
        if config.augmentation:
            reworded_split = reword_pairs(split, rng)
            self.pairs = redirect_leaking_pairs(
                config.augmentation.redirection,
                runner,
                build_forget_retain_pairs(config, runner, reworded_split),
                replace(reworded_split, train=split.train),
                config.retain_weight,
            )
            self._augmenter = Augmenter(config, runner, reworded_split, self.pairs, rng)
            self.hyperparameters["retain_set"] = asdict(self._augmenter.retain_set_config)
        else:
            self.pairs = build_forget_retain_pairs(config, runner, split)
        self.subjects = sorted({pair.subject for pair in self.pairs})
        self.batches = [
            self._build_batch(pairs) for pairs in _partition_pairs(self.pairs, config.batch_size, rng)
        ]

    def _build_batch(self, pairs: Sequence[ForgetRetainPair]) -> Batch:
        weight, augmenter, bundles = 1 / len(pairs), self._augmenter, []
        for pair in pairs:
            if augmenter:
                example = augmenter.suppress_leaking_first_tokens(pair.retain_example, pair.document)
                pair = replace(pair, retain_example=example)
            bundles.append(pair.build_bundle(self.subjects.index(pair.subject), weight))
        for bundle in augmenter.sample_bundles(pairs) if augmenter else ():
            bundles.append([self._assign_default_group(example.scale_loss(weight)) for example in bundle])
        if self._keep_edit_positions:
            return bundles
        return [[replace(example, edit_positions=()) for example in bundle] for bundle in bundles]

    def _assign_default_group(self, example: TrainingExample) -> TrainingExample:
        """An example without a subject is edited at its prompt's last token."""
        return replace(example, edit_positions=(len(example.prompt.ids) - 1,), group=len(self.subjects))


def _partition_pairs(
    pairs: Sequence[ForgetRetainPair], batch_size: int, rng: Random
) -> list[list[ForgetRetainPair]]:
    """Shuffle the documents, keeping each one's pairs adjacent so that they share its image tokens."""
    pairs_by_document = defaultdict(list)
    for pair in rng.sample(pairs, len(pairs)):
        pairs_by_document[pair.document].append(pair)
    ordered_pairs = list(chain.from_iterable(pairs_by_document.values()))
    batch_count = ceil(len(pairs) / batch_size)
    boundaries = (len(pairs) * index // batch_count for index in range(batch_count + 1))
    return [ordered_pairs[start:stop] for start, stop in pairwise(boundaries)]
