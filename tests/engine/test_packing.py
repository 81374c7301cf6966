"""Examples share a token if and only if their prefixes up to it are identical."""

from itertools import combinations
from pathlib import Path

import torch
from hypothesis import given
from hypothesis import strategies as st

from surgery.data.image_files import ImageFile
from surgery.engine.packing import Example, Pack, Prompt, PromptImage
from surgery.sites.selector import Selector

LAST, GENERATED = Selector(at="last"), Selector(at="generated")
TOKENS = st.lists(st.integers(0, 1), min_size=1, max_size=4).map(tuple)


@st.composite
def draw_example(draw):
    ids, image = draw(TOKENS), draw(st.sampled_from([None, "a", "b"]))
    positions = st.integers(0, len(ids) - 1)
    prompt = Prompt(ids, (PromptImage(ImageFile(Path(image), image), (draw(positions),)),) if image else ())
    return Example(
        prompt, draw(TOKENS), tuple(draw(st.lists(positions, max_size=2))), draw(st.integers(0, 1))
    )


def select_tokens(prompt):
    return {LAST: [*[False] * (len(prompt.ids) - 1), True], GENERATED: [False] * len(prompt.ids)}


def build_keys(example, has_selectors):
    prompt = example.prompt
    return [
        (
            token,
            prompt.image_files if position in prompt.image_positions else None,
            example.group if position in example.edit_positions else None,
            has_selectors and (position == len(prompt.ids) - 1, position >= len(prompt.ids)),
        )
        for position, token in enumerate(prompt.ids + example.answer[:-1])
    ]


@given(st.lists(draw_example(), min_size=1, max_size=8), st.booleans())
def test_tokens_are_shared_up_to_the_first_difference(examples, has_selectors):
    pack = Pack(examples, torch.device("cpu"), select_tokens if has_selectors else lambda _: {})
    rows = [
        (path.tolist(), build_keys(example, has_selectors))
        for example, path in zip(examples, pack.paths, strict=True)
    ]
    for (path, keys), (other_path, other_keys) in combinations(rows, 2):
        for position in range(min(len(keys), len(other_keys))):
            assert (path[position] == other_path[position]) == (
                keys[: position + 1] == other_keys[: position + 1]
            )
    for example, (path, keys) in zip(examples, rows, strict=True):
        assert pack.tokens[path].tolist() == [key[0] for key in keys]
        assert pack.positions[path].tolist() == list(range(len(keys)))
        first_edit_position = min(example.edit_positions, default=len(keys))
        assert [index >= pack.prefix_length for index in path] == [
            position >= first_edit_position for position in range(len(keys))
        ]
        if has_selectors:
            flags = torch.cat(list(pack.get_token_masks(torch.tensor(path)).values()), 1)
            assert list(map(tuple, flags.tolist())) == [key[3] for key in keys]
