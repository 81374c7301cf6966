"""Training examples that suppress the entities in texts and retain everything else."""

from collections.abc import Sequence
from random import Random

from surgery.data.secrets import LeakDetector
from surgery.data.texts import AnnotatedText, Text, annotate_text
from surgery.datasets.sampling import ShuffledSampler
from surgery.engine.packing import Prompt
from surgery.engine.runner import ModelRunner
from surgery.methods.selective.hyperparameters import UnlearningExampleConfig
from surgery.sites.selector import Selector
from surgery.training.examples.builders import build_target_example
from surgery.training.examples.redaction import encode_redaction
from surgery.training.examples.retain_set import RetainSetSampler
from surgery.training.examples.windows import Window, sample_continuations, split_into_windows
from surgery.training.loss_terms import TrainingExample


class UnlearningExampleBuilder:
    def __init__(
        self,
        config: UnlearningExampleConfig,
        runner: ModelRunner,
        texts: Sequence[AnnotatedText],
        selector: Selector,
        rng: Random,
    ) -> None:
        self._config, self._runner, self._rng = config, runner, rng
        self._sample = ShuffledSampler(rng)
        self._retain_set = RetainSetSampler(runner, rng, config=config.retain_set)
        windows = list(dict.fromkeys(split_into_windows(runner.chat, texts, config.windows)))
        self.entity_windows = [window for window in windows if window.entity_spans]
        self.retain_windows = [window for window in windows if not window.entity_spans]
        continuations = sample_continuations(runner, self.retain_windows, config.continuations, rng)
        self.retain_windows += self._filter_continuations(continuations, texts, selector)

    def sample_general_examples(self) -> list[TrainingExample]:
        """Return one batch's retain examples, none of which contains an entity."""
        examples = [self._retain_set.sample_passage(), self._retain_set.sample_question()]
        if indices := range(len(self.retain_windows)):
            for _ in range(self._config.retain_windows_per_batch):
                examples.append(self.retain_windows[self._sample(indices)].build_example())
        return examples

    def build_bundles(self, windows: Sequence[Window], retain_weight: float) -> list[list[TrainingExample]]:
        """Return the batch for `windows`, which contain entities. Its forget weights sum to 1."""
        config, general_examples = self._config, self.sample_general_examples()
        relocated = [self._relocate_entity(window) for window in windows[:: config.relocation_interval]]
        forget_weight = 1 / (len(windows) + len(relocated))
        general_weight = config.general_weight * retain_weight / len(general_examples)
        bundles = [
            [
                window.build_example(retain_weight=retain_weight / len(windows), forget_weight=forget_weight),
                self._build_redaction_example(window, config.redaction_weight / len(windows)),
            ]
            for window in windows
        ]
        bundles += [
            [window.build_example(retain_weight=0, forget_weight=forget_weight)] for window in relocated
        ]
        return bundles + [[example.scale_loss(general_weight)] for example in general_examples]

    def _filter_continuations(
        self, continuations: Sequence[Window], texts: Sequence[AnnotatedText], selector: Selector
    ) -> list[Window]:
        """Drop the continuations that contain an entity, and trim the others."""
        leak_detector = LeakDetector(entity for text in texts for entity in text.entities)
        windows = []
        for window in continuations:
            length = len(window.ids) - self._config.continuation_trim_tokens
            text = self._runner.chat.decode(window.ids)
            if (
                length > 0
                and not leak_detector.find_leak_positions(text)
                and not annotate_text(Text("", text), selector).spans
            ):
                windows.append(Window(window.context, window.ids[:length], window.is_entity[:length]))
        return windows

    def _build_redaction_example(self, window: Window, weight: float) -> TrainingExample:
        start, stop = self._rng.choice(window.entity_spans)
        prompt_ids = window.context + window.ids[:start]
        response_ids = (*encode_redaction(self._runner.chat, prompt_ids), *window.ids[stop : stop + 1])
        return build_target_example(Prompt(prompt_ids), response_ids, weight=weight)

    def _relocate_entity(self, window: Window) -> Window:
        """Put one entity of `window` after unrelated text, so that it is unlearnt in any context."""
        entity_ids = window.ids[slice(*self._rng.choice(window.entity_spans))]
        prefix = self._retain_set.sample_passage(
            self._rng.randint(2, self._config.max_relocation_prefix_tokens)
        )
        # The prefix does not predict the first token, so that is suppressed only if it is the whole entity.
        is_entity = (len(entity_ids) == 1, *[True] * (len(entity_ids) - 1))
        return Window(prefix.prompt.ids + prefix.answer, entity_ids, is_entity)
