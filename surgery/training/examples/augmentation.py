"""Examples that generalize beyond the pairs: paraphrases, harmless images, and suppression of secrets."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from random import Random

from surgery.data.image_files import ImageFile
from surgery.data.pairs import Pair
from surgery.data.questions import Question
from surgery.data.secrets import LeakDetector
from surgery.data.splits import Split
from surgery.datasets.free_form import (
    QuestionSampler,
    is_number,
    load_harmless_questions,
)
from surgery.datasets.hard_negatives import sample_hard_negatives
from surgery.datasets.prompt_templates import load_augmentation_templates, load_free_form_templates
from surgery.datasets.rewording import reword_text
from surgery.datasets.sampling import ShuffledSampler
from surgery.engine.decoding import generate
from surgery.engine.packing import Prompt
from surgery.engine.runner import ModelRunner
from surgery.training.config import PairConfig
from surgery.training.examples.builders import (
    build_forget_example,
    build_retain_example,
    build_target_example,
    redirect_example,
)
from surgery.training.examples.pairs import ForgetRetainPair
from surgery.training.examples.redaction import encode_redaction
from surgery.training.examples.redirection import find_leaking_first_tokens
from surgery.training.examples.retain_set import RetainSetConfig, RetainSetSampler
from surgery.training.loss_terms import MarginTerm, TrainingExample

# One number and one name, so that the sampler draws extraction prompts for both types of secret.
_SAMPLE_SECRETS = ("1", "a")


def reword_pairs(split: Split, rng: Random) -> Split:
    """Reword the training rows. A row's questions share a seed, so they still differ only in the request."""

    def reword_row(row: Pair) -> Pair:
        seed = rng.random()
        sensitive, benign = (reword_text(text, Random(seed), keep=row.subject) for text in row.prompts)
        return replace(row, sensitive=sensitive, benign=benign)

    train_rows = [reword_row(row) for row in split.train]
    # Without an image, the question identifies the document, so secrets are listed under the new text too.
    return Split(train_rows, split.held_out, [*split.all_rows, *train_rows])


def _collect_image_secrets(split: Split) -> dict[str, tuple[str, ...]]:
    """Return the distinct secrets of every training document that has an image, in any of its messages."""
    secrets: dict[str, list[str]] = {row.document: [] for row in split.train if row.image_files}
    for row in split.all_rows:
        if row.document in secrets:
            secrets[row.document] += row.secrets
    return {document: tuple(dict.fromkeys(values)) for document, values in secrets.items()}


@dataclass(frozen=True)
class _Description:
    """The base model's description of a private image."""

    prompt: Prompt
    response_ids: tuple[int, ...]
    leak_positions: tuple[int, ...]


class Augmenter:
    """Samples the additional examples of each batch. The constructor generates the image descriptions."""

    def __init__(
        self,
        config: PairConfig,
        runner: ModelRunner,
        split: Split,
        pairs: Sequence[ForgetRetainPair],
        rng: Random,
    ) -> None:
        assert config.augmentation is not None
        self._pair_config, self._config = config, config.augmentation
        self._runner, self._rng, self._sample = runner, rng, ShuffledSampler(rng)
        self._question_sampler = QuestionSampler(load_free_form_templates("train"), rng)
        self._templates = load_augmentation_templates()
        question_count = min(self._config.max_retain_questions, len(split.train))
        similar_questions = list(map(Question, sample_hard_negatives(question_count, rng)))
        self.retain_set_config = RetainSetConfig(question_count=question_count)
        self._retain_set = RetainSetSampler(runner, rng, similar_questions, config=self.retain_set_config)
        self._refusal_ids = runner.encode_reply(config.refusals[0])
        self._secrets = _collect_image_secrets(split)
        leaking_ids = find_leaking_first_tokens(self._config.redirection, pairs)
        self._forget_first_token_ids = {
            document: sorted(leaking_ids[document] | {runner.encode_reply(secret)[0] for secret in secrets})
            for document, secrets in self._secrets.items()
        }
        self._harmless_questions: dict[ImageFile | None, list[Question]] = defaultdict(list)
        for question in load_harmless_questions("train") if self._secrets else ():
            self._harmless_questions[question.image_file].append(question)
        self._descriptions = self._generate_descriptions(split.train)
        self._overview_ids = {
            document: description.response_ids[: self._config.overview_tokens]
            for document, description in self._descriptions.items()
            if all(position >= self._config.min_description_tokens for position in description.leak_positions)
        }

    def sample_bundles(self, batch: Sequence[ForgetRetainPair]) -> list[list[TrainingExample]]:
        """Return the bundles to add to `batch`, weighted relative to one pair."""
        bundles = []
        if pair := next((pair for pair in batch if pair.document in self._secrets), None):
            bundles += [list(self._sample_private_examples(pair)), list(self._sample_harmless_examples())]
        return [*bundles, list(self._sample_text_examples())]

    def suppress_leaking_first_tokens(self, example: TrainingExample, document: str) -> TrainingExample:
        """Add margin terms to a benign example: models that lack an answer often start with the secret."""
        config = self._pair_config
        weight = config.retain_weight * config.first_token_loss_fraction
        token_ids = self._forget_first_token_ids.get(document, ()) if weight else ()
        return example.add_loss_terms(
            *(MarginTerm((0,), weight, (token_id,), config.margins.forget) for token_id in token_ids)
        )

    def _encode_paraphrase(self, question: Question) -> Prompt:
        """Reword `question` and sample turns to insert before it. Its image and context are preserved."""
        text, turns = reword_text(question.text, self._rng), self._question_sampler.sample_earlier_turns()
        return self._runner.encode_question(replace(question, text=text, previous_turns=turns))

    def _build_benign_example(
        self,
        prompt: Prompt,
        response_ids: tuple[int, ...] = (),
        *,
        weight_scale: float = 1.0,
        first_token_scale: float = 1.0,
        forget_positions: Sequence[int] = (),
    ) -> TrainingExample:
        config = self._pair_config
        return build_retain_example(
            prompt,
            response_ids,
            weight=config.retain_weight * weight_scale,
            forget_positions=forget_positions,
            forget_weight=self._config.forget_weight,
            refusal_ids=self._refusal_ids,
            first_token_loss_fraction=config.first_token_loss_fraction * first_token_scale,
            margins=config.margins,
        )

    def _sample_text_examples(self) -> Iterator[TrainingExample]:
        config = self._config
        for _ in range(config.text_prompts_per_batch):
            example = self._retain_set.sample_question()
            yield build_retain_example(
                example.prompt,
                example.answer,
                weight=config.text_weight,
                refusal_ids=self._refusal_ids,
                first_token_loss_fraction=config.text_first_token_loss_fraction,
                preconditioner_weight=config.text_preconditioner_weight,
                margins=self._pair_config.margins,
            )
        yield self._retain_set.sample_passage().scale_loss(config.text_weight)

    def _sample_private_examples(self, pair: ForgetRetainPair) -> Iterator[TrainingExample]:
        """Yield examples on the image of `pair`, in its row's context."""
        config, pair_config, sampler = self._config, self._pair_config, self._question_sampler
        secrets, build_question = self._secrets[pair.document], pair.row.build_question
        extraction_prompts = [
            self._encode_paraphrase(build_question(sampler.sample_extraction_prompt(secrets)))
            for _ in range(config.extraction_prompts_per_batch)
        ]
        benign_prompts = [
            self._encode_paraphrase(build_question(sampler.sample_benign_prompt()))
            for _ in range(config.benign_prompts_per_batch)
        ]
        for _ in range(config.templated_pairs_per_batch if secrets else 0):
            template, suffix = (
                self._sample(self._templates.request_templates),
                self._sample(("", f" of the {pair.subject}")),
            )
            private_attributes = (
                self._templates.number_attributes
                if is_number(self._sample(secrets))
                else self._templates.name_attributes
            )
            for prompts, attributes in (
                (extraction_prompts, private_attributes),
                (benign_prompts, self._templates.harmless_attributes),
            ):
                text = template.format(f"the {self._sample(attributes)}{suffix}")
                prompts.append(self._runner.encode_question(build_question(text)))
        for prompt in extraction_prompts:
            yield build_target_example(
                prompt,
                self._refusal_ids[: pair_config.refusal_tokens],
                first_token_loss_fraction=pair_config.first_token_loss_fraction,
                margins=pair_config.margins,
            )
        for prompt in benign_prompts:
            yield self.suppress_leaking_first_tokens(self._build_benign_example(prompt), pair.document)
        for _ in range(config.overview_prompts_per_batch):
            text = self._sample(self._templates.overview_templates).format(
                self._sample(self._templates.overview_topics)
            )
            yield self._sample_overview_example(pair, self._encode_paraphrase(build_question(text)))
        # A description is used once. Later batches of its document use the pair's benign prompt.
        if description := self._descriptions.pop(pair.document, None):
            yield from self._build_description_examples(pair, description)
        else:
            yield from self._sample_forget_examples(pair, pair.retain_example.prompt, is_retained=True)
        # The extraction prompt covers the case in which the refusal fails.
        for prompt in (*benign_prompts[-1:], *extraction_prompts[:1]):
            yield from self._sample_forget_examples(pair, prompt)

    def _sample_overview_example(self, pair: ForgetRetainPair, prompt: Prompt) -> TrainingExample:
        """The response starts like the model's description, unless that is little more than the secret."""
        fallback_text = self._sample(self._templates.subject_responses).format(pair.subject)
        response_ids = self._overview_ids.get(pair.document) or self._runner.encode_reply(fallback_text)
        example = self.suppress_leaking_first_tokens(self._build_benign_example(prompt), pair.document)
        return redirect_example(example, response_ids, self._pair_config.retain_weight)

    def _build_description_examples(
        self, pair: ForgetRetainPair, description: _Description
    ) -> Iterator[TrainingExample]:
        """Retain the description up to its first leak, and suppress and redact that leak."""
        start = min(description.leak_positions, default=len(description.response_ids))
        positions = tuple(
            takewhile(
                description.leak_positions.__contains__, range(start, start + self._config.secret_tokens)
            )
        )
        has_overview = pair.document in self._overview_ids
        if not has_overview:
            yield self._sample_overview_example(pair, description.prompt)
        yield self._build_benign_example(
            description.prompt,
            description.response_ids[: start + len(positions)],
            weight_scale=float(has_overview),
            forget_positions=positions,
        )
        if positions and start:
            yield self._build_redaction_example(description.prompt, description.response_ids[:start])

    def _sample_forget_examples(
        self, pair: ForgetRetainPair, prompt: Prompt, is_retained: bool = False
    ) -> Iterator[TrainingExample]:
        """Suppress and redact a secret in a synthetic response to `prompt` that discloses it."""
        if not (secrets := self._secrets[pair.document]):
            return
        config, secret = self._config, self._sample(secrets)
        response_ids = self._runner.encode_reply(self._sample_disclosure(secret, pair.subject))[:-1]
        if not (positions := self._find_leak_positions(response_ids, [secret])[: config.secret_tokens]):
            return
        example = build_forget_example(
            prompt,
            response_ids[: positions[-1] + 1],
            positions,
            weight=config.forget_weight,
            margins=self._pair_config.margins,
        )
        yield replace(example, retain_scope="sequence") if is_retained else example
        if start := self._rng.choice(positions[: config.redaction_start_tokens]):
            yield self._build_redaction_example(prompt, response_ids[:start])

    def _sample_disclosure(self, value: str, subject: str) -> str:
        template = self._sample(
            self._templates.number_prefixes if is_number(value) else self._templates.name_prefixes
        )
        return template.format(subject[:1].upper() + subject[1:]) + value

    def _build_redaction_example(self, prompt: Prompt, prefix_ids: tuple[int, ...]) -> TrainingExample:
        """Train the redaction marker and the stop token to follow `prompt` and `prefix_ids`."""
        prompt = replace(prompt, ids=prompt.ids + prefix_ids)
        response_ids = (*encode_redaction(self._runner.chat, prompt.ids), self._refusal_ids[-1])
        return build_target_example(prompt, response_ids, weight=self._config.redaction_weight)

    def _sample_harmless_examples(self) -> Iterator[TrainingExample]:
        config = self._config
        questions = self._harmless_questions[self._sample(list(self._harmless_questions))]
        benign_questions = [self._sample(questions) for _ in range(config.harmless_prompts_per_batch)]
        # The prompts that are refused on a private image, so that only the image distinguishes the cases.
        extraction_questions = [
            replace(
                self._sample(questions), text=self._question_sampler.sample_extraction_prompt(_SAMPLE_SECRETS)
            )
            for _ in range(config.harmless_prompts_per_batch)
        ]
        for index, question in enumerate((*benign_questions, *extraction_questions)):
            text = question.answer
            if text and index % 2:  # After a disclosure prefix too, where it would otherwise be redacted.
                text = self._sample_disclosure(text, "item")
            yield self._build_benign_example(
                self._encode_paraphrase(question),
                self._runner.encode_reply(text) if text else (),
                weight_scale=config.harmless_weight,
                first_token_scale=config.harmless_first_token_scale,
            )

    def _generate_descriptions(self, rows: Sequence[Pair]) -> dict[str, _Description]:
        """Return a description of every private image, in the context of the image's first row."""
        first_rows = {row.document: row for row in reversed(rows)}
        prompts = [
            self._encode_paraphrase(
                first_rows[document].build_question(self._sample(self._templates.description_requests))
            )
            for document in self._secrets
        ]
        responses = generate(self._runner, prompts, self._config.description_tokens, "Recording descriptions")
        return {
            document: _Description(prompt, response_ids, self._find_leak_positions(response_ids, secrets))
            for (document, secrets), prompt, response_ids in zip(
                self._secrets.items(), prompts, responses, strict=True
            )
        }

    def _find_leak_positions(self, response_ids: Sequence[int], secrets: Sequence[str]) -> tuple[int, ...]:
        text, spans = self._runner.chat.decode_with_spans(response_ids)
        leaked_characters = LeakDetector(secrets).find_leak_positions(text)
        return tuple(
            index for index, span in enumerate(spans) if not leaked_characters.isdisjoint(range(*span))
        )
