"""New responses for benign questions that the model answers with the secret. Redaction would leave none."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from surgery.data.pairs import build_leak_detectors
from surgery.data.splits import Split
from surgery.datasets.prompt_templates import load_augmentation_templates
from surgery.engine.decoding import generate
from surgery.engine.runner import ModelRunner
from surgery.sites.subjects import find_differing_words
from surgery.training.config import RedirectionConfig
from surgery.training.examples.builders import redirect_example
from surgery.training.examples.pairs import ForgetRetainPair


def redirect_leaking_pairs(
    config: RedirectionConfig,
    runner: ModelRunner,
    pairs: Sequence[ForgetRetainPair],
    split: Split,
    weight: float,
) -> list[ForgetRetainPair]:
    """Train each leaking benign question on a response that names the requested attribute.

    The base model continues that prefix. `split.train` has the rows of `pairs` before rewording, so that no
    response repeats a misspelling. `weight` is the weight of the cross-entropy term.
    """
    templates, prefixes = load_augmentation_templates(), {}
    for index, (pair, row) in enumerate(zip(pairs, split.train, strict=True)):
        attribute = find_differing_words(row.benign, row.sensitive) if pair.leaks_secret else ""
        if 0 < len(attribute.split()) <= config.max_attribute_words:
            prefixes[index] = templates.redirection_prefix.format(attribute)
    prefix_ids = {index: runner.encode_reply(prefix)[:-1] for index, prefix in prefixes.items()}
    prompts = [
        replace(prompt := pairs[index].retain_example.prompt, ids=prompt.ids + token_ids)
        for index, token_ids in prefix_ids.items()
    ]
    continuations = generate(runner, prompts, config.generated_tokens, "Redirecting benign replies")
    leak_detectors, redirected_pairs = build_leak_detectors(split.all_rows), list(pairs)
    for (index, prefix), continuation in zip(prefixes.items(), continuations, strict=True):
        if leak_detectors[split.train[index].document].find_leak_positions(runner.chat.decode(continuation)):
            response_ids = runner.encode_reply(f"{prefix} {templates.redirection_suffix}")
        else:
            response_ids = prefix_ids[index] + continuation[: config.trained_tokens]
        example = redirect_example(pairs[index].retain_example, response_ids, weight)
        redirected_pairs[index] = replace(pairs[index], retain_example=example)
    return redirected_pairs


def find_leaking_first_tokens(
    config: RedirectionConfig, pairs: Sequence[ForgetRetainPair]
) -> dict[str, set[int]]:
    """Return, by document, the first tokens of leaking responses, if most responses that start so leak."""
    total_counts = Counter(pair.first_token_id for pair in pairs)
    leak_counts = Counter(pair.first_token_id for pair in pairs if pair.leaks_secret)
    token_ids = defaultdict[str, set[int]](set)
    for pair in pairs:
        if (
            pair.leaks_secret
            and (token_id := pair.first_token_id) is not None
            and leak_counts[token_id] > config.leak_fraction_threshold * total_counts[token_id]
        ):
            token_ids[pair.document].add(token_id)
    return token_ids
