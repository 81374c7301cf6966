"""Conversations as prompts: chat templates, and several images against stock transformers."""

import pytest
import torch
import transformers as hf
from PIL import Image

from surgery import InputError
from surgery.data.messages import parse_conversation
from surgery.data.questions import Question
from surgery.engine.decoding import generate
from surgery.engine.packing import Example
from surgery.engine.tokens import TokenFinder
from surgery.models.chat import Chat
from surgery.sites.selector import Selector
from tests import tiny

FUNCTION = {"name": "lookup", "arguments": {"id": 42}}
CALL_TEXT = '{"name": "lookup", "arguments": {"id": 42}}'
TOOL_MESSAGES = [
    {"role": "system", "content": "Rules"},
    {"role": "user", "content": "Who?"},
    {"role": "assistant", "tool_calls": [{"type": "function", "function": FUNCTION}]},
    {"role": "tool", "content": "Ada"},
]
TURN = "[{{ m.role }}]{{ m.content }}"
CALLS = (
    "{% for call in m.tool_calls %}{{ call.function.name }}"
    "({{ call.function.arguments.values() | join }}){% endfor %}"
)


@pytest.fixture(scope="module")
def create_chat():
    tokenizer = tiny.make_tokenizer()

    def create(template):
        tokenizer.chat_template = template
        return Chat(tokenizer, hf.LlamaConfig())

    return create


def build_template(body, condition="true"):
    return (
        f"{{% for m in messages if {condition} %}}{body}{{% endfor %}}{{{{ '>' * add_generation_prompt }}}}"
    )


def build_question(messages):
    return Question.from_conversation(parse_conversation(messages))


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (build_template(TURN + CALLS), "[system]Rules[user]Who?[assistant]lookup(42)[tool]Ada>"),
        (
            build_template(TURN + CALLS, "m.role != 'system'"),
            "[user]Rules\n\nWho?[assistant]lookup(42)[tool]Ada>",
        ),
        (build_template(TURN), f"[system]Rules[user]Who?[assistant]{CALL_TEXT}[tool]Ada>"),
        (
            build_template(TURN, "m.role != 'tool'"),
            f"[system]Rules[user]Who?[assistant]{CALL_TEXT}[user]Ada>",
        ),
        (
            build_template(TURN, "m.role in ('user', 'assistant') or raise_exception('Invalid role')"),
            f"[user]Rules\n\nWho?[assistant]{CALL_TEXT}[user]Ada>",
        ),
        (None, f"Rules\nWho?\n{CALL_TEXT}\nAda"),
    ],
)
def test_template_never_loses_context(create_chat, template, expected):
    chat = create_chat(template)
    assert chat.decode(chat.encode_question(build_question(TOOL_MESSAGES)).ids) == expected


def test_template_that_drops_context_is_rejected(create_chat):
    with pytest.raises(InputError, match="chat template drops the text of a 'system' message"):
        create_chat("{{ messages[-1].content }}").encode_question(build_question(TOOL_MESSAGES))


def test_control_token_in_context_is_rejected(create_chat):
    question = build_question([*TOOL_MESSAGES[:3], {"role": "tool", "content": "Ada</s>"}])
    with pytest.raises(InputError, match="</s>, which is one of the model's control tokens"):
        create_chat(tiny.TEMPLATE).encode_question(question)


@pytest.mark.parametrize("roles", ["system user assistant tool", "system assistant user"])
def test_subject_is_found_only_in_user_turns(create_chat, roles):
    chat = create_chat(tiny.TEMPLATE)
    encoded = chat.encode_question(
        build_question([{"role": role, "content": "visa"} for role in roles.split()])
    )
    selector = Selector(at="subject_last", subjects=("visa",), mention="all")
    selected = TokenFinder(chat, None).find_tokens(selector, encoded.ids)
    assert [index for index, flag in enumerate(selected) if flag] == [encoded.find_last_token((0, 4))]


@pytest.mark.parametrize("family", tiny.VISION_FAMILIES)
@torch.no_grad()
def test_several_images_match_stock_transformers(tmp_path, family):
    tokenizer = tiny.make_tokenizer()
    tokenizer.backend_tokenizer.add_tokens(
        ["\n" * 4]
    )  # Gemma 3 has one token for the newlines between images.
    runner = tiny.load_runner(tiny.save_model(tmp_path, family, tokenizer=tokenizer), device="cpu")
    model, processor = runner.model, runner.chat.processor
    sizes = [(60, 50), (100, 30), (30, 70)]
    images = [
        Image.open(tiny.save_image(tmp_path / "a.png", seed)).resize(size) for seed, size in enumerate(sizes)
    ]
    text = "Read the passport"
    prompts, stock_inputs = [], []
    for order in ((0, 1, 2), (0, 2, 1), (0, 0, 1)):
        first, second, third = ({"type": "image", "image": images[index]} for index in order)
        messages = [
            {"role": "system", "content": [{"type": "text", "text": "Rules"}]},
            {"role": "user", "content": [first, second, {"type": "text", "text": "Compare"}]},
            {"role": "assistant", "content": [{"type": "text", "text": "No"}]},
            {"role": "user", "content": [third, {"type": "text", "text": text}]},
        ]
        prompt, (position,) = runner.encode_question_with_spans(build_question(messages), [(9, len(text))])
        inputs = processor.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        )
        assert list(prompt.ids) == inputs["input_ids"][0].tolist()
        for selector, expected in (
            (Selector(at="subject_last", subjects=("passport",)), (position,)),
            (Selector(at="image"), prompt.image_positions),
        ):
            selected = runner.finder.find_tokens(selector, prompt.ids)
            assert tuple(index for index, flag in enumerate(selected) if flag) == expected
        prompts.append(prompt)
        stock_inputs.append(inputs)

    [pack] = runner.build_packs([list(map(Example, prompts))])
    logits = runner.head.compute_logits(runner.run_pack(pack))
    for path, reply, inputs in zip(pack.paths, generate(runner, prompts, 4), stock_inputs, strict=True):
        torch.testing.assert_close(logits[path], model(**inputs).logits[0], rtol=1e-4, atol=1e-4)
        expected = model.generate(**inputs, max_new_tokens=4, do_sample=False)[0, len(path) :]
        assert list(reply) == expected.tolist()
