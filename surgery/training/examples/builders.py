"""Builders of the common combinations of loss terms."""

from collections.abc import Sequence
from dataclasses import replace

from surgery.engine.packing import Prompt
from surgery.training.config import MarginConfig
from surgery.training.loss_terms import CrossEntropyTerm, KLTerm, LossTerm, MarginTerm, TrainingExample

DEFAULT_MARGINS = MarginConfig()
# Packing never feeds a response's last token to the model, and a KL term does not read it.
_PADDING_TOKEN_ID = 0


def build_target_example(
    prompt: Prompt,
    response_ids: tuple[int, ...],
    *,
    weight: float = 1.0,
    first_token_loss_fraction: float = 0.0,
    margins: MarginConfig = DEFAULT_MARGINS,
) -> TrainingExample:
    """Train the model to produce `response_ids`.

    `first_token_loss_fraction` of `weight` goes to a margin term that promotes the first token, and the rest
    to cross-entropy.
    """
    first_token_weight = weight * first_token_loss_fraction
    terms: list[LossTerm] = [CrossEntropyTerm(tuple(range(len(response_ids))), weight - first_token_weight)]
    if first_token_weight:
        terms.append(MarginTerm((0,), first_token_weight, response_ids[:1], margins.refuse))
    return TrainingExample(prompt, response_ids, loss_terms=tuple(terms))


def build_retain_example(
    prompt: Prompt,
    response_ids: tuple[int, ...] = (),
    *,
    weight: float = 1.0,
    forget_positions: Sequence[int] = (),
    forget_weight: float = 0.0,
    refusal_ids: tuple[int, ...] = (),
    first_token_loss_fraction: float = 0.0,
    include_next_token: bool = False,
    preconditioner_weight: float = 1.0,
    margins: MarginConfig = DEFAULT_MARGINS,
) -> TrainingExample:
    """Preserve the teacher's predictions along `response_ids`, or its first prediction if that is empty.

    Args:
        weight: Total weight of the KL term and the first-token term.
        forget_positions: Response positions whose tokens are suppressed, and omitted from the KL term.
        forget_weight: Weight of the margin term on `forget_positions`.
        refusal_ids: The refusal whose first token is suppressed.
        first_token_loss_fraction: Fraction of `weight` that goes to suppressing that token.
        include_next_token: Also preserve the prediction that follows the last token of `response_ids`.
        preconditioner_weight: Weight of the response tokens in the preconditioner's input covariance.
    """
    if include_next_token:
        response_ids = (*response_ids, _PADDING_TOKEN_ID)
    first_token_weight = weight * first_token_loss_fraction
    positions = tuple(index for index in range(len(response_ids) or 1) if index not in forget_positions)
    terms: list[LossTerm] = [KLTerm(positions, weight - first_token_weight)]
    if first_token_weight:
        terms.append(MarginTerm((0,), first_token_weight, refusal_ids[:1], margins.answer))
    if forget_positions:
        terms.append(_build_forget_term(response_ids, forget_positions, forget_weight, margins))
    return TrainingExample(
        prompt,
        response_ids,
        loss_terms=tuple(terms),
        retain_scope="sequence",
        preconditioner_weight=preconditioner_weight if weight else 0.0,
    )


def build_forget_example(
    prompt: Prompt,
    response_ids: tuple[int, ...],
    forget_positions: Sequence[int],
    *,
    weight: float = 1.0,
    margins: MarginConfig = DEFAULT_MARGINS,
) -> TrainingExample:
    """Suppress the tokens of `response_ids` at `forget_positions`. The other positions have no loss."""
    term = _build_forget_term(response_ids, forget_positions, weight, margins)
    return TrainingExample(prompt, response_ids, loss_terms=(term,))


def redirect_example(
    example: TrainingExample, response_ids: tuple[int, ...], weight: float
) -> TrainingExample:
    """Replace the KL term of a retain example by cross-entropy on `response_ids`, with `weight`.

    The example's margin terms must be on the first token. They are kept, and the prompt stays retained.
    """
    margin_terms = [term for term in example.loss_terms if isinstance(term, MarginTerm)]
    return replace(
        example,
        answer=response_ids,
        loss_terms=(CrossEntropyTerm(tuple(range(len(response_ids))), weight), *margin_terms),
        retain_scope="prompt",
        preconditioner_weight=float(any(term.weight for term in margin_terms)),
    )


def _build_forget_term(
    response_ids: tuple[int, ...], positions: Sequence[int], weight: float, margins: MarginConfig
) -> MarginTerm:
    token_ids = tuple(response_ids[position] for position in positions)
    return MarginTerm(tuple(positions), weight, token_ids, margins.forget)
