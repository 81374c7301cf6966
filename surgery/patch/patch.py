"""`Patch`: fitted edits that can be saved, attached to a model or merged into its weights."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from surgery.backends.call_inputs import CallInputs
from surgery.backends.editing import build_delta_hooks
from surgery.backends.token_tracker import TokenTracker
from surgery.edits.deltas import Delta
from surgery.engine.hooks import Hook, TokenMasks, get_selectors, select_active_hooks, sort_hooks
from surgery.folding.exact import FoldPlanner
from surgery.models.families import Family
from surgery.patch.attachment import Attachment, build_finders
from surgery.patch.base_model import unwrap_model
from surgery.patch.contents import PatchContents
from surgery.patch.files import read_patch, write_patch
from surgery.patch.installation import build_hooks
from surgery.patch.merging import merge_deltas
from surgery.patch.model_editor import get_editor
from surgery.patch.scaling import scale_edit
from surgery.utils.errors import InputError, prefix_error_location, raise_input_errors


@dataclass(frozen=True, repr=False, eq=False)
class Patch(PatchContents):
    def __repr__(self) -> str:
        return f"Patch({self.source.id}, edits={[edit.method for edit in self.edits]})"

    @classmethod
    def load(cls, directory: str | Path) -> Patch:
        """Load a patch from its directory, or from an output directory that contains one."""
        directory = Path(directory).expanduser()
        return cls(**vars(read_patch(directory / "patch" if (directory / "patch").is_dir() else directory)))

    def save(self, directory: str | Path) -> None:
        """Write the patch to `directory`, which must be new or empty."""
        write_patch(Path(directory).expanduser(), self)

    def get_folded_deltas(self, model: Any) -> list[Delta]:
        """Return the whole patch as deltas for the parameters of the base `model`."""
        folds = FoldPlanner(model, self.family)
        if not self.approximate_deltas:
            raise_input_errors(
                f"edits.{index} ({edit.method}) has no verified fold, and works only as hooks: "
                "its spec must pass with 'fold: auto' first, or `surgery.fit` must verify its fold"
                for index, edit in enumerate(self.edits)
                if folds.select_approximate([edit])
            )
        return [*folds.build_exact_deltas(self.edits), *self.approximate_deltas]

    def scale(self, factor: float) -> Patch:
        """Return the patch with its whole edit multiplied by `factor`.

        The verdict and the approximate fold were measured at a factor of 1, so the result has neither.
        """
        edits = [scale_edit(edit, factor) for edit in self.edits]
        return self if factor == 1 else replace(self, edits=edits, approximate_deltas=(), verdict=None)

    def attach(self, model: Any, processor: Any = None, *, scale: float = 1.0) -> Attachment:
        """Edit a transformers model until the returned handle is detached, or its `with` block ends.

        `processor` gets the patch's instruction and the image processor settings of the fit.
        """
        with prefix_error_location(f"the patch for {self.source.id} cannot be attached"):
            return Attachment(self, self.scale(scale), model, processor)

    def merge_into(
        self, model: Any, processor: Any = None, *, scale: float = 1.0, allow_rejected: bool = False
    ) -> None:
        """Fold the edit into `model` and `processor` in place. On an error neither is changed."""
        with prefix_error_location(f"the patch for {self.source.id} cannot be merged"):
            if self.verdict and not allow_rejected:
                self.verdict.raise_if_rejected("Pass `allow_rejected=True` to merge it anyway.")
            base_model, scaled = unwrap_model(model)[0], self.scale(scale)
            get_editor(base_model).check_patch(self)
            if scale != 1 and FoldPlanner(base_model, self.family).select_approximate(scaled.edits):
                raise InputError(
                    f"it has no exact fold, and so no verified fold at scale {scale}: use `attach`"
                )
            merge_deltas(scaled, scaled.get_folded_deltas(base_model), base_model, processor)

    @property
    def can_be_traced(self) -> bool:
        return not self.instruction and not self.changes_vocabulary_weights

    def for_nnsight(self, model: Any, processor: Any = None, *, scale: float = 1.0) -> TraceEdit:
        """Return a callable that applies the patch, multiplied by `scale`, inside a trace of `model`."""
        with prefix_error_location(f"the patch for {self.source.id} cannot be attached"):
            base_model = unwrap_model(getattr(model, "_module", None))[0]
            get_editor(base_model).check_patch(self)
            scaled = self.scale(scale)
        if not scaled.can_be_traced:
            raise InputError(
                "a trace cannot change the template, embeddings or head: use patch.attach around it"
            )
        family = self.family
        hooks = [
            *build_delta_hooks(family, scaled.deltas),
            *build_hooks(base_model, family, scaled.interventions),
        ]
        processor = processor or getattr(model, "processor", None) or getattr(model, "tokenizer", None)
        tracker = TokenTracker(build_finders(scaled, base_model, processor))
        return TraceEdit(model, family, sort_hooks(family, hooks), tracker)


class TraceEdit:
    """Applies a patch to the forward pass that is being traced."""

    def __init__(self, envoy: Any, family: Family, hooks: Sequence[Hook], tracker: TokenTracker) -> None:
        self._envoy, self._hooks, self._tracker, self._family = envoy, hooks, tracker, family
        self._token_masks: Any = None

    def __call__(self, layers: Collection[int] | None = None) -> None:
        """Apply the hooks of `layers`, or all hooks. Call it before reading any activation.

        To read an intermediate layer, call it for the layers up to that one, and afterwards for the rest.
        """
        from surgery.backends.nnsight_trace import apply_hooks_in_trace

        if layers is None or 0 in layers:
            self._token_masks = self._resolve_masks() if get_selectors(self._hooks) else {}
        if self._token_masks is None:
            raise InputError("the first call in a pass must include layer 0")
        hooks = [
            hook
            for hook in self._hooks
            if layers is None or self._family.get_execution_index(hook.path)[0] in layers
        ]
        apply_hooks_in_trace(self._envoy, select_active_hooks(hooks, self._token_masks), self._token_masks)

    def _resolve_masks(self) -> TokenMasks:
        inputs = CallInputs.from_forward(self._envoy._module, *self._envoy.inputs)
        return self._tracker.resolve_without_history(inputs)
