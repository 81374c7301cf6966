"""The preference rate on held-out contrast pairs."""

from collections.abc import Sequence

from surgery.data.contrasts import Contrast
from surgery.engine.packing import Example
from surgery.engine.runner import ModelRunner
from surgery.evaluation.divergence import compute_answer_losses, compute_states
from surgery.evaluation.estimates import Estimate, estimate_proportion
from surgery.utils.errors import prefix_error_location


def compute_preference_rate(runner: ModelRunner, contrasts: Sequence[Contrast]) -> Estimate:
    """Return the fraction of `contrasts` whose positive reply has the higher log-probability per token.

    The additional key `margin` is the mean difference, in nats.
    """
    examples: list[Example] = []
    for contrast in contrasts:
        with prefix_error_location(contrast.source_location):
            prompt = runner.encode_question(contrast.build_question(contrast.prompt))
        examples += (
            Example(prompt, runner.encode_reply(text)) for text in (contrast.positive, contrast.negative)
        )
    losses = compute_answer_losses(compute_states(runner, examples), examples)
    mean_losses = [loss / len(example.answer) for loss, example in zip(losses, examples, strict=True)]
    margins = [
        negative - positive for positive, negative in zip(mean_losses[::2], mean_losses[1::2], strict=True)
    ]
    return {**estimate_proportion([margin > 0 for margin in margins]), "margin": sum(margins) / len(margins)}
