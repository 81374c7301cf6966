"""One edit of a spec, with its plan and its data."""

from dataclasses import dataclass, replace

from surgery.data.in_memory import TableSource
from surgery.data.questions import Question
from surgery.data.splits import Split
from surgery.data.texts import AnnotatedText
from surgery.datasets.probes import build_prefix_questions
from surgery.edits.plan import EditPlan
from surgery.evaluation.evaluators import COMPARED_TOKENS
from surgery.methods.base import MethodConfig
from surgery.models.chat import Chat
from surgery.sites.selector import Selector
from surgery.spec.schema import Spec


@dataclass(frozen=True)
class PlannedEdit:
    config: MethodConfig
    plan: EditPlan
    table: TableSource | None
    split: Split | None

    @property
    def pairs(self) -> list:
        """All rows if they are question pairs, or else none."""
        return self.split.pairs if self.split else []

    @property
    def entity_selectors(self) -> list[tuple[Selector, tuple[str, ...]]]:
        """The entity selectors of the interventions, each with its word list if that is known."""
        entities = self.config.target_entities
        if entities and self.plan.interventions:
            return [(entities.selector, entities.words)]
        return [(selector, ()) for selector in self.plan.selectors if selector.at == "entities"]

    @property
    def masks_context(self) -> bool:
        """Whether the edit masks entities in the prompt."""
        masks_values = any(intervention.site.point == "values" for intervention in self.plan.interventions)
        return masks_values and bool(self.entity_selectors)

    @property
    def is_privacy_edit(self) -> bool:
        return bool(self.split and (self.split.pairs or self.split.texts)) or self.masks_context

    def annotate_texts(self) -> list[AnnotatedText]:
        """Return the edit's texts with their entity spans. An edit without `entities` has none."""
        entities = self.config.target_entities
        return self.split.annotate_texts(entities.selector) if self.split and entities else []

    def build_prefix_questions(self, spec: Spec, chat: Chat) -> list[Question]:
        """Return a prompt for each entity in the texts: the text that precedes it.

        Only a weight edit has them, because a mask is not meant to remove memorized entities.
        """
        questions = build_prefix_questions(self.annotate_texts() if self.plan.weights else [])
        return [replace(question, text=_truncate_prefix(spec, chat, question.text)) for question in questions]


def fits_context(spec: Spec, chat: Chat, question: Question | str) -> bool:
    """Whether `question` and its longest evaluated reply fit in the model's context."""
    return chat.fits_context(question, max(COMPARED_TOKENS, spec.evaluate.max_new_tokens))


def _truncate_prefix(spec: Spec, chat: Chat, text: str) -> str:
    """Remove the model's control tokens from `text`, and truncate it from the left to fit the context."""
    for token in chat.control_ids.values():
        text = text.replace(token, " ")
    while len(text) > 1 and not fits_context(spec, chat, text):
        text = text[len(text) // 2 :]
    return text
