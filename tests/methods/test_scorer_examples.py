"""The entity labels of the attention scorer's examples."""

import pytest

from surgery.data.messages import parse_conversation
from surgery.data.questions import Question
from surgery.methods.attention_mask.examples import build_label_tensor, build_question_example
from surgery.sites.entities import Entities
from surgery.training.loss_terms import KLTerm
from tests import tiny

SELECTOR = Entities(patterns=[r"\d{4,}"]).selector
QUESTION_TURN = {"role": "user", "content": "Is it 2222 or 33?"}
MESSAGES = [
    {"role": "system", "content": "Call 1111."},
    QUESTION_TURN,
    {"role": "assistant", "content": "Checking."},
    {"role": "tool", "content": "Found 4444."},
]


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        (Question(QUESTION_TURN["content"], answer="No"), "2222"),
        (Question(QUESTION_TURN["content"], previous_turns=("Note 1111.", "Noted 5555.")), "111155552222"),
        (Question.from_conversation(parse_conversation(MESSAGES)), "111122224444"),
    ],
)
def test_entities_in_every_turn_are_labeled_and_omitted_from_kl(get_model_directory, question, expected):
    runner = tiny.load_runner(get_model_directory("llama"))
    example = build_question_example(runner, SELECTOR, question)
    (pack,) = runner.build_packs([[example]])
    assert runner.chat.decode(pack.tokens[build_label_tensor(pack).bool()].tolist()) == expected
    (term,) = example.loss_terms
    retained_text = runner.chat.decode([example.answer[position] for position in term.positions])
    assert isinstance(term, KLTerm)
    assert retained_text.strip().startswith("Is it  or 33?") and "4" not in retained_text
