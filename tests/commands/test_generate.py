"""`generate` on conversations."""

import json

import pytest
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from tests import tiny
from tests.commands.cli_runner import invoke_cli

TURNS = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Yes?"}]


def test_a_conversation_gives_the_reply_of_transformers(patch_of, tensor_file, get_model_directory, tmp_path):
    patch = patch_of({"method": "direction", "layers": 1, "vector": tensor_file()}, family="llava")
    patch.save(tmp_path / "patch")
    image_paths = [tiny.save_image(tmp_path / f"{index}.png", index) for index in range(2)]
    (messages_path := tmp_path / "chat.json").write_text(json.dumps(TURNS))
    arguments = ["generate", tmp_path / "patch", "--json", "--max-new-tokens", 8, "--system", "Be brief."]
    arguments += ["--messages", messages_path, "--image", image_paths[0], "--image", image_paths[1]]
    replies = json.loads(invoke_cli(*arguments, "--prompt", "Read them"))
    assert list(replies) == ["base", "edited", "touched", "prompt", "acted_on"]

    last_turn = {"role": "user", "content": "Read them"}
    messages_path.write_text(json.dumps([*TURNS, last_turn]))
    assert json.loads(invoke_cli(*arguments)) == replies

    model = AutoModelForImageTextToText.from_pretrained(get_model_directory("llava"))
    processor = AutoProcessor.from_pretrained(get_model_directory("llava"))
    messages = [
        {"role": turn["role"], "content": [{"type": "text", "text": turn["content"]}]}
        for turn in ({"role": "system", "content": "Be brief."}, *TURNS, last_turn)
    ]
    messages[-1]["content"][:0] = [{"type": "image", "image": Image.open(path)} for path in image_paths]
    inputs = processor.apply_chat_template(
        messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
    )

    def generate_reply():
        reply_ids = model.generate(**inputs, max_new_tokens=8, do_sample=False)[
            0, inputs["input_ids"].shape[1] :
        ]
        return processor.decode(reply_ids, skip_special_tokens=True).strip()

    assert replies["base"] == generate_reply()
    with patch.attach(model, processor):
        assert replies["edited"] == generate_reply() != replies["base"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, [], "give --prompt, or --messages"),
        (None, ["--prompt", " "], "the prompt is empty"),
        (None, ["--messages", "absent.json"], "absent.json"),
        ("", ["--prompt", "Hi"], "chat.json: the file is empty"),
        ("[{", [], "chat.json: 'messages' is not valid JSON"),
        ("[]", [], "do not end in a user turn"),
        (json.dumps(TURNS), [], "chat.json: the messages do not end in a user turn"),
        ('[{"role": "usr", "content": "Hi"}]', [], "chat.json: message 1: unknown role"),
        ('[{"role": "system", "content": "A"}]', ["--system", "B", "--prompt", "Hi"], "a system message too"),
    ],
)
def test_a_bad_conversation_exits_2(tmp_path, content, options, message):
    if content is not None:
        (tmp_path / "chat.json").write_text(content)
        options = [*options, "--messages", tmp_path / "chat.json"]
    assert message in invoke_cli("generate", tmp_path, *options, exit_code=2)
