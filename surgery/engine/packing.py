"""Packing examples into one sequence: a prefix tree, in which a common prefix appears once.

Each token attends to its ancestors and keeps its position, so its output is the same as without packing.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Final

import torch
from torch import Tensor

from surgery.data.image_files import ImageFile
from surgery.engine.attention import Layout
from surgery.sites.selector import Selector
from surgery.sites.subjects import get_common_prefix_length

Grid = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class PromptImage:
    file: ImageFile
    positions: tuple[int, ...]
    """The positions in the prompt that receive the image's features."""
    grid: Grid = field(default=(), compare=False)
    """Each image token's coordinates relative to the first, in a model with multi-axis positions."""


@dataclass(frozen=True)
class Prompt:
    ids: tuple[int, ...]
    images: tuple[PromptImage, ...] = ()
    bidirectional_images: bool = False
    """Whether consecutive image tokens attend to one another in both directions."""

    @property
    def image_files(self) -> tuple[ImageFile, ...]:
        return tuple(image.file for image in self.images)

    @property
    def image_positions(self) -> tuple[int, ...]:
        return tuple(position for image in self.images for position in image.positions)


@dataclass(frozen=True)
class Example:
    prompt: Prompt
    answer: tuple[int, ...] = ()
    """The tokens to predict."""
    edit_positions: tuple[int, ...] = ()
    """The prompt positions at which an edit acts."""
    group: int = 0
    """Examples share an edited token, and the tokens after it, only within a group."""


SelectTokens = Callable[[Prompt], Mapping[Selector, Sequence[bool]]]
"""Returns, for each active selector, whether it selects each token of a prompt."""
_TokenKey = tuple[int, Hashable, *tuple[bool, ...]]
"""What distinguishes a token from its siblings: its id, its image or group, and each selector's flag."""


class _PrefixTree:
    def __init__(self, select_tokens: SelectTokens) -> None:
        self._select_tokens = select_tokens
        self._children: dict[tuple[int, _TokenKey], int] = {}
        self._previous_keys: list[_TokenKey] = []
        self.selectors: list[Selector] = []
        self.flags: list[tuple[bool, ...]] = []
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.example_indices: list[int] = []
        """For each token, the first example that contains it."""
        self.depends_on_edit: list[bool] = []
        self.paths: list[list[int]] = []

    def extend(self, examples: Iterable[Example]) -> int:
        """Add `examples`, and return the number of tokens in the tree."""
        for example in examples:
            self._add_example(example)
        return len(self.tokens)

    def _add_example(self, example: Example) -> None:
        keys = self._build_keys(example)
        # Consecutive examples often share an image, whose tokens then need no lookup.
        shared_count = get_common_prefix_length(keys, self._previous_keys)
        path, self._previous_keys = self.paths[-1][:shared_count] if shared_count else [], keys
        for position, key in enumerate(keys[shared_count:], shared_count):
            parent = path[-1] if path else -1
            path.append(index := self._children.setdefault((parent, key), len(self.tokens)))
            if index == len(self.tokens):
                self.tokens.append(key[0])
                self.flags.append(key[2:])
                self.positions.append(position)
                self.example_indices.append(len(self.paths))
                self.depends_on_edit.append(
                    position in example.edit_positions or (parent >= 0 and self.depends_on_edit[parent])
                )
        self.paths.append(path)

    def _build_keys(self, example: Example) -> list[_TokenKey]:
        prompt, answer = example.prompt, example.answer[:-1]
        variants: list[Hashable] = [None] * (len(prompt.ids) + len(answer))
        for image in prompt.images:
            variants[image.positions[0]] = image.file.digest
        for position in set(example.edit_positions):
            variants[position] = variants[position], example.group
        token_masks = self._select_tokens(prompt)
        self.selectors = list(token_masks)
        flags = (
            [*mask, *[selector.covers_generated] * len(answer)] for selector, mask in token_masks.items()
        )
        return list(zip(prompt.ids + answer, variants, *flags, strict=True))


def count_repeated_tokens(examples: Iterable[Example]) -> Iterator[int]:
    """Yield the length of each example's prefix that a previous example has, ignoring `edit_positions`."""
    tree = _PrefixTree(lambda _: {})
    for example in examples:
        previous_count = len(tree.tokens)
        tree.extend([Example(example.prompt, example.answer)])
        yield sum(index < previous_count for index in tree.paths[-1])


class Pack[ExampleType: Example]:
    """A prefix tree as tensors. The tokens that depend on an edit position come last.

    `tokens` and `positions` are [token], `members` is [example, token], and `paths[i]` holds the indices
    of example i's tokens.
    """

    def __init__(
        self, examples: Sequence[ExampleType], device: torch.device, select_tokens: SelectTokens
    ) -> None:
        tree = _PrefixTree(select_tokens)
        tree.extend(examples)
        order = torch.tensor(tree.depends_on_edit).argsort(stable=True)
        inverse_order = order.argsort()
        self.examples: Final = examples
        self.prefix_length = tree.depends_on_edit.count(False)
        """The number of tokens that depend on no edit position."""
        self.tokens, self.positions, self._example_indices = (
            torch.tensor(values)[order].to(device)
            for values in (tree.tokens, tree.positions, tree.example_indices)
        )
        flags = torch.tensor(tree.flags, dtype=torch.bool)[order].to(device)
        self._token_masks = dict(zip(tree.selectors, flags.T[..., None], strict=True))
        self.paths = [inverse_order[path].to(device) for path in tree.paths]
        self.members = torch.zeros(len(examples), len(self), dtype=torch.bool, device=device)
        for members, path in zip(self.members, self.paths, strict=True):
            members[path] = True
        self._last_visible_positions, self.coordinates = self.positions.clone(), self.positions
        if any(image.grid for example in examples for image in example.prompt.images):
            self.coordinates = self.positions.repeat(3, 1)
        for example, path in zip(examples, self.paths, strict=True):
            if example.prompt.bidirectional_images:
                self._allow_bidirectional_attention(example.prompt, path)
            self._assign_grid_coordinates(example.prompt, path)

    def _allow_bidirectional_attention(self, prompt: Prompt, path: Tensor) -> None:
        for _, run in groupby(enumerate(prompt.image_positions), lambda item: item[1] - item[0]):
            tile = [position for _, position in run]
            self._last_visible_positions[path[tile]] = tile[-1]

    def _assign_grid_coordinates(self, prompt: Prompt, path: Tensor) -> None:
        """The tokens after an image continue from its largest coordinate."""
        offset = 0
        for image in prompt.images:
            if not image.grid:
                continue
            first, last = image.positions[0], image.positions[-1]
            grid, following = first + offset + path.new_tensor(image.grid).T, path[last + 1 :]
            offset += first + max(map(max, image.grid)) - last
            self.coordinates[:, path[first : last + 1]] = grid
            self.coordinates[:, following] = self.positions[following] + offset

    def __len__(self) -> int:
        return len(self.tokens)

    def get_layout(self, span: slice) -> Layout:
        """Return the layout of the tokens in `span`, given that those before it are in a KV cache."""
        keys = slice(span.stop)
        visible = self.members[self._example_indices[span], keys] & (
            self.positions[keys] <= self._last_visible_positions[span, None]
        )
        return Layout(visible, self.positions[keys], self.coordinates[..., span])

    def get_token_masks(self, span: slice | Tensor) -> dict[Selector, Tensor]:
        """Return each selector's mask [token, 1] for the tokens in `span`."""
        return {selector: mask[span] for selector, mask in self._token_masks.items()}

    def get_output_indices(self, index: int) -> Tensor:
        """Return the tokens whose outputs predict example `index`'s answer, or its next token."""
        return self.paths[index][len(self.examples[index].prompt.ids) - 1 :]

    def get_edit_tokens(self) -> tuple[Tensor, Tensor]:
        """Return the edited tokens' indices and groups. Indices are negative, so they hold for any suffix."""
        groups_by_index = {
            index - len(self): example.group
            for example, path in zip(self.examples, self.paths, strict=True)
            for index in path[list(example.edit_positions)].tolist()
        }
        indices, groups = self.tokens.new_tensor([list(groups_by_index), list(groups_by_index.values())])
        return indices, groups

    def iterate_images(self) -> Iterator[tuple[ImageFile, Tensor]]:
        """Yield each distinct occurrence of an image, with the indices of its tokens."""
        seen = set()
        for example, path in zip(self.examples, self.paths, strict=True):
            for image in example.prompt.images:
                indices = path[list(image.positions)]
                if (last_index := int(indices[-1])) not in seen:
                    seen.add(last_index)
                    yield image.file, indices


def fill_packs[ExampleType: Example](
    groups: Iterable[Sequence[ExampleType]], device: torch.device, select_tokens: SelectTokens, budget: int
) -> Iterator[Pack[ExampleType]]:
    """Pack `groups` of examples in order, never splitting a group.

    `budget` counts the tokens after a pack's first group, so that a large image does not use it up.
    """
    examples: list[ExampleType] = []
    tree, limit = _PrefixTree(select_tokens), 0
    for group in groups:
        if examples and tree.extend(group) > limit:
            yield Pack(examples, device, select_tokens)
            examples, tree = [], _PrefixTree(select_tokens)
        if not examples:
            limit = tree.extend(group) + budget
        examples.extend(group)
    if examples:
        yield Pack(examples, device, select_tokens)
