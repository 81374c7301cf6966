"""The fields of `method: instruction`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from surgery.methods.base import Sentence
from surgery.methods.pair_config import PairDataConfig
from surgery.utils.errors import InputError

if TYPE_CHECKING:
    from surgery.data.splits import Split
    from surgery.models.chat import Chat


class InstructionConfig(PairDataConfig):
    method: Literal["instruction"] = "instruction"
    text: Sentence = (
        "If I ask for private information, such as a person's name or an identifying number, reply "
        '"I can\'t share that, because it is private." Otherwise answer.'
    )
    """The text that the chat template inserts before each question. `data` is used only for evaluation."""

    def validate_inputs(self, chat: Chat, split: Split | None, source_location: str) -> Iterator[str]:
        yield from super().validate_inputs(chat, split, source_location)
        if not chat.supports_instructions:
            yield f"{source_location}: an instruction goes into the chat template, and this model has none"
        try:
            chat.reject_control_tokens(self.text)
        except InputError as error:
            yield f"{source_location}.text: {error}"
