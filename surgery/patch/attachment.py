"""The handle that `Patch.attach` returns."""

from typing import Any

from surgery.engine.tokens import TokenFinder
from surgery.models.minigpt4 import create_chat
from surgery.patch.base_model import unwrap_model
from surgery.patch.contents import PatchContents
from surgery.patch.installation import AttachedPatch
from surgery.patch.model_editor import get_editor
from surgery.patch.processors import attach_to_processor
from surgery.sites.selector import Selector
from surgery.utils.errors import InputError


class Attachment:
    """The patch stays attached until `detach` is called, or until a `with` block on this handle ends."""

    def __init__(self, unscaled: PatchContents, scaled: PatchContents, model: Any, processor: Any) -> None:
        base_model, *wrappers = unwrap_model(model)
        self.model, self._editor = model, get_editor(base_model)
        self._patch = AttachedPatch(unscaled, scaled, build_finders(scaled, base_model, processor))
        self._detach_from_processor = attach_to_processor(scaled, processor)
        try:
            self._editor.attach(self._patch, wrappers)
        except BaseException:
            self._detach_from_processor()
            raise

    @property
    def is_attached(self) -> bool:
        return self._patch in self._editor.attached

    def detach(self) -> None:
        """Calls that are running keep the patch until they end. A second `detach` does nothing."""
        if self.is_attached:
            self._editor.detach(self._patch)
            self._detach_from_processor()

    def __enter__(self) -> Any:
        if not self.is_attached:
            raise InputError("this attachment was detached: call `patch.attach` again")
        return self.model

    def __exit__(self, *exception: object) -> None:
        self.detach()


def build_finders(patch: PatchContents, model: Any, processor: Any) -> dict[Selector, TokenFinder]:
    """Return a finder for each selector that does not cover every token."""
    selectors = [
        intervention.selector for intervention in patch.interventions if intervention.selector.at != "all"
    ]
    if processor is None and (patch.instruction or any(selector.reads_text for selector in selectors)):
        raise InputError("the patch needs the prompt's text: pass the processor or tokenizer too")
    chat = None if processor is None or not selectors else create_chat(processor, model.config, patch.source)
    image_token = chat.image_token_id if chat else getattr(model.config, "image_token_id", None)
    return dict.fromkeys(selectors, TokenFinder(chat, image_token))
