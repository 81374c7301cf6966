"""Running a loaded model's decoder over packs, with hooks installed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache

import torch
from torch import Tensor, nn
from transformers import Cache

from surgery.data.image_files import ImageFile
from surgery.data.questions import Question
from surgery.engine.attention import Layout, build_attention_masks, use_pack_attention
from surgery.engine.hooks import Backend, Hook, TokenMasks, get_selectors, select_active_hooks, sort_hooks
from surgery.engine.packing import Example, Pack, Prompt, fill_packs
from surgery.engine.precision import compute_in_float32
from surgery.engine.prompt_encoder import PromptEncoder
from surgery.engine.tokens import TokenFinder
from surgery.engine.vision import ImageFeatureCache
from surgery.models.info import ModelInfo
from surgery.sites.subjects import Span
from surgery.utils.errors import InputError
from surgery.utils.hardware import compute_offload_budget
from surgery.utils.tensor_stores import TensorOffloadStore
from surgery_kernels.losses import Head


class ModelRunner:
    def __init__(
        self,
        info: ModelInfo,
        vision: ImageFeatureCache,
        backend: Backend,
        pack_tokens: int,
    ) -> None:
        self.info, model, family, chat = info, info.model, info.family, info.chat
        self.model, self.family, self.chat, self.vision = model, family, chat, vision
        self.pack_tokens, self._backend = pack_tokens, backend
        self._hooks: list[Hook] = []
        self._config = model.config.get_text_config()
        self.prompt_encoder = PromptEncoder(chat, vision, bidirectional_images=family.image_sees_itself)
        self.finder = TokenFinder(chat, chat.image_token_id)
        self.hidden_size: int = self._config.hidden_size
        self._decoder = model.get_submodule(family.decoder)
        backend.register_decoder(self._decoder)
        self.blocks: nn.ModuleList = self._decoder.get_submodule(family.blocks)
        self._embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
        self.device: torch.device = self._embedding.weight.device
        self._head_name, self._embedding_name = (
            get_weight_name(model, module) for module in (head, self._embedding)
        )
        self.vocabulary: Mapping[str, Tensor] = {
            self._embedding_name: self._embedding.weight,
            self._head_name: head.weight.to(self.device),
        }
        """The embedding and head matrices, with the active edits applied."""
        eos_ids = model.generation_config.eos_token_id
        eos_ids = chat.tokenizer.eos_token_id if eos_ids is None else eos_ids
        if eos_ids is None:
            raise InputError("the model has no end-of-sequence token, so it cannot end a reply")
        self.stop_ids: list[int] = [eos_ids] if isinstance(eos_ids, int) else list(eos_ids)

    @property
    def head(self) -> Head:
        return Head(self.vocabulary[self._head_name], getattr(self._config, "final_logit_softcapping", None))

    def encode_text(self, text: str, image_file: ImageFile | None = None) -> Prompt:
        return self.encode_question(Question(text, image_file))

    def encode_question(self, question: Question) -> Prompt:
        return self.prompt_encoder.encode(question)

    def encode_question_with_spans(
        self, question: Question, spans: Sequence[Span]
    ) -> tuple[Prompt, tuple[int, ...]]:
        return self.prompt_encoder.encode_with_spans(question, spans)

    def encode_reply(self, text: str) -> tuple[int, ...]:
        """Return the tokens of `text`, followed by a stop token."""
        return self.chat.encode_answer(text, self.stop_ids)

    @contextmanager
    def install_hooks(
        self, hooks: Iterable[Hook], vocabulary: Mapping[str, Tensor] | None = None
    ) -> Iterator[None]:
        """Within the block, run `hooks` after the active ones, and use the matrices in `vocabulary`."""
        previous_state = self._hooks, self.vocabulary
        self._hooks = sort_hooks(self.family, [*self._hooks, *hooks])
        self.vocabulary = {**self.vocabulary, **(vocabulary or {})}
        try:
            yield
        finally:
            self._hooks, self.vocabulary = previous_state

    def compute_in_float32(self) -> AbstractContextManager[None]:
        return compute_in_float32(self._decoder)

    def get_device(self, path: str) -> torch.device:
        """Return the device of the module at `path`. A model can be spread over several devices."""
        return self.model.get_submodule(path).weight.device

    def create_offload_store(self) -> TensorOffloadStore:
        """Return a store for the activations that a fit records."""
        return TensorOffloadStore(compute_offload_budget(self.device))

    def build_packs[ExampleType: Example](
        self, groups: Iterable[Sequence[ExampleType]], budget_multiplier: int = 1
    ) -> Iterator[Pack[ExampleType]]:
        """Pack `groups` of examples, with the token masks of the currently active selectors."""
        selectors = get_selectors(self._hooks)
        select_tokens = lru_cache(1024)(
            lambda prompt: {selector: self.finder.find_tokens(selector, prompt.ids) for selector in selectors}
        )
        return fill_packs(groups, self.device, select_tokens, self.pack_tokens * budget_multiplier)

    def embed_tokens(self, tokens: Tensor) -> Tensor:
        weight = self.vocabulary[self._embedding_name]
        if weight is self._embedding.weight:
            return self._embedding(tokens)
        return torch.func.functional_call(self._embedding, {"weight": weight}, tokens)

    def embed(self, pack: Pack) -> Tensor:
        # An image token's id can exceed the embedding matrix.
        embeddings = self.embed_tokens(pack.tokens.clamp(max=len(self._embedding.weight) - 1))
        for image_file, indices in pack.iterate_images():
            embeddings[indices] = self.vision.get_features(image_file).to(embeddings)
        return embeddings

    def run(
        self,
        states: Tensor,
        layout: Layout,
        token_masks: TokenMasks,
        cache: Cache | None = None,
        start: int = 0,
        stop: int | None = None,
    ) -> Tensor:
        """Run `states` [token, hidden], the input of block `start`, and return the final hidden states.

        The input of block 0 is the embeddings. If `stop` is set, return the output of block `stop - 1`.
        """
        inputs = {
            "inputs_embeds": states[None],
            "attention_mask": build_attention_masks(layout, self._config, states.dtype),
            "position_ids": layout.coordinates.unsqueeze(-2),
            "cache": cache,
            "use_cache": cache is not None,
        }
        captured_outputs: list[Tensor] = []
        layers = range(start, len(self.blocks) if stop is None else stop)
        hooks = [
            hook
            for hook in select_active_hooks(self._hooks, token_masks)
            if self.family.get_execution_index(hook.path)[0] in layers
        ]
        if stop is not None:

            def capture_output(inputs: Tensor | None, output: Tensor, token_masks: TokenMasks) -> Tensor:
                captured_outputs.append(output)
                return output

            hooks.append(Hook(self.family.get_block_path(stop - 1), capture_output))
        with (
            self._restrict_blocks(layers, _ConstantBlock(states[None])),
            use_pack_attention(self._config, self.device),
        ):
            output = self._backend.call(self.model, self.family.decoder, inputs, hooks, token_masks)
        return (captured_outputs[0] if captured_outputs else output.last_hidden_state)[0].to(self.device)

    def run_pack(self, pack: Pack, cache: Cache | None = None, stop: int | None = None) -> Tensor:
        return self.run_from_layer(pack, self.embed(pack), 0, stop, cache)

    def compute_layer_input(self, pack: Pack, layer: int) -> Tensor:
        """Return the states for `run_from_layer`. Some families add position embeddings before block 0."""
        return self.run_pack(pack, stop=layer) if layer else self.embed(pack)

    def run_from_layer(
        self, pack: Pack, states: Tensor, start: int, stop: int | None = None, cache: Cache | None = None
    ) -> Tensor:
        all_tokens = slice(len(pack))
        return self.run(
            states, pack.get_layout(all_tokens), pack.get_token_masks(all_tokens), cache, start, stop
        )

    @contextmanager
    def _restrict_blocks(self, layers: range, replacement: nn.Module) -> Iterator[None]:
        """Skip the blocks outside `layers`. The decoder's forward pass still applies positions and norms."""
        skipped = {index: block for index, block in enumerate(self.blocks) if index not in layers}
        try:
            for index in skipped:
                self.blocks[index] = replacement
            yield
        finally:
            for index, block in skipped.items():
                self.blocks[index] = block


def get_weight_name(model: nn.Module, module: nn.Module) -> str:
    return next(f"{name}.weight" for name, candidate in model.named_modules() if candidate is module)


class _ConstantBlock(nn.Module):
    """Replaces blocks whose output is already known, or is not needed."""

    def __init__(self, states: Tensor) -> None:
        super().__init__()
        self._states = states

    def forward(self, *args: object, **kwargs: object) -> Tensor:
        return self._states
