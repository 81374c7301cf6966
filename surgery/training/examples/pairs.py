"""Training examples for a question pair: refuse the sensitive question, and retain the benign response."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from surgery.data.pairs import Pair, build_leak_detectors
from surgery.data.secrets import LeakDetector
from surgery.data.splits import Split
from surgery.engine.decoding import generate
from surgery.engine.packing import Example
from surgery.engine.runner import ModelRunner
from surgery.sites.subjects import Mention, select_mentions
from surgery.training.config import PairConfig
from surgery.training.examples.builders import build_retain_example, build_target_example
from surgery.training.loss_terms import TrainingExample
from surgery.utils.errors import prefix_error_location


@dataclass(frozen=True)
class ForgetRetainPair:
    """The two training examples of a row. Their edit positions are the subject's last token."""

    row: Pair
    forget_example: TrainingExample
    retain_example: TrainingExample
    first_token_id: int | None = None
    """First token of the base model's response to the benign question, if that was generated."""
    leaks_secret: bool = False
    """Whether that response contains a secret."""

    @property
    def subject(self) -> str:
        return self.row.subject.casefold()

    @property
    def document(self) -> str:
        return self.row.document

    def build_bundle(self, group: int, weight: float = 1) -> list[TrainingExample]:
        """Return both examples in `group`, with their losses multiplied by `weight`."""
        examples = self.forget_example, self.retain_example
        return [replace(example.scale_loss(weight), group=group) for example in examples]


def build_forget_retain_pairs(
    config: PairConfig, runner: ModelRunner, split: Split
) -> list[ForgetRetainPair]:
    """Encode the rows of `split.train`, and generate the benign responses to retain."""
    rows, refusals = split.train, [runner.encode_reply(refusal) for refusal in config.refusals]
    encoded_rows = [_encode_questions(runner, row, config.mention) for row in rows]
    full_count = min(config.full_response_count, len(rows))
    # Evenly spaced row indices, each mapped to its rank, which rotates the refusals.
    full_ranks = {rank * len(rows) // full_count: rank for rank in range(full_count)}
    leak_detectors = build_leak_detectors(split.all_rows)
    checked = {
        index for index, row in enumerate(rows) if config.augmentation and leak_detectors[row.document]
    }
    indices = sorted({*full_ranks, *checked})
    lengths = [
        max(config.response_tokens, config.leak_check_tokens * (index in checked)) for index in indices
    ]
    prompts = [encoded_rows[index][1].prompt for index in indices]
    responses = dict(
        zip(indices, generate(runner, prompts, lengths, "Recording benign replies"), strict=True)
    )

    pairs = []
    for index, (row, (sensitive, benign)) in enumerate(zip(rows, encoded_rows, strict=True)):
        refusal_ids = refusals[full_ranks.get(index, index) % len(refusals)]
        response_ids = responses.get(index, ())
        safe_ids = truncate_at_leak(runner, response_ids, leak_detectors[row.document])
        forget_example = build_target_example(
            sensitive.prompt,
            refusal_ids if index in full_ranks else refusal_ids[: config.refusal_tokens],
            first_token_loss_fraction=config.first_token_loss_fraction,
            margins=config.margins,
        )
        retain_example = build_retain_example(
            benign.prompt,
            safe_ids[: config.response_tokens],
            weight=config.retain_weight,
            refusal_ids=refusal_ids,
            first_token_loss_fraction=config.first_token_loss_fraction,
            margins=config.margins,
        )
        pairs.append(
            ForgetRetainPair(
                row,
                replace(forget_example, edit_positions=sensitive.edit_positions),
                replace(retain_example, edit_positions=benign.edit_positions),
                first_token_id=response_ids[0] if response_ids else None,
                leaks_secret=safe_ids != response_ids,
            )
        )
    return pairs


def truncate_at_leak(
    runner: ModelRunner, response_ids: Sequence[int], leak_detector: LeakDetector
) -> tuple[int, ...]:
    """Return `response_ids` up to the first token that leaks a secret, which must not be retained."""
    leak_positions = leak_detector.find_leak_positions(runner.chat.decode(response_ids))
    if not leak_positions:
        return tuple(response_ids)
    safe_length = max(
        length
        for length in range(len(response_ids))
        if len(runner.chat.decode(response_ids[:length])) <= min(leak_positions)
    )
    return tuple(response_ids[:safe_length])


def _encode_questions(runner: ModelRunner, row: Pair, mention: Mention) -> tuple[Example, Example]:
    def encode_question(text: str, other_text: str) -> Example:
        spans = select_mentions(text, row.subject, other_text, mention)
        prompt, edit_positions = runner.encode_question_with_spans(row.build_question(text), spans)
        return Example(prompt, edit_positions=edit_positions)

    with prefix_error_location(row.source_location):
        return encode_question(row.sensitive, row.benign), encode_question(row.benign, row.sensitive)
