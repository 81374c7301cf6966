"""Attaching and detaching with threads, other patches, peft, training and saving."""

import copy
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations
from threading import Event

import peft
import pytest
import torch
import transformers as hf

from surgery import InputError
from surgery.edits.edit import Edit
from tests import tiny
from tests.patch_builders import (
    DOWN_WEIGHT,
    PROMPT,
    assert_close,
    build_direction_edit,
    build_mask_edit,
    build_patch,
    build_weight_edit,
    encode_text,
    generate_logits,
)

TIMEOUT_SECONDS = 60


@pytest.fixture
def base(get_model_directory):
    return tiny.load_model(get_model_directory("llama"), device="cpu")


def build_edits(model):
    return {
        "mask": build_mask_edit(),
        "direction": build_direction_edit(),
        "weight": build_weight_edit(model),
        "head": build_weight_edit(model, "lm_head.weight"),
    }


def get_attribute_names(model):
    return [(set(vars(module)), len(module._forward_hooks)) for module in model.modules()]


@pytest.mark.parametrize("kind", ["mask", "direction", "weight", "head"])
@pytest.mark.parametrize("method_name", ["generate", "forward"])
def test_running_call_keeps_edit_after_block(base, kind, method_name):
    model, ids, started, resumed = base[0], encode_text(base[1]), Event(), Event()

    def run_model():
        return generate_logits(model.generate, ids) if method_name == "generate" else model(ids).logits

    def pause_pass(*_):
        started.set()
        assert resumed.wait(TIMEOUT_SECONDS)

    base_logits, attribute_names = run_model(), get_attribute_names(model)
    with ThreadPoolExecutor() as executor:
        with build_patch(model, build_edits(model)[kind]).attach(*base):
            expected = run_model()
            handle = model.model.layers[0].register_forward_pre_hook(pause_pass)
            running = executor.submit(run_model)
            assert started.wait(TIMEOUT_SECONDS)
        handle.remove()
        later = executor.submit(run_model)
        with pytest.raises(TimeoutError):
            later.result(0.1)
        resumed.set()
        assert torch.equal(running.result(TIMEOUT_SECONDS), expected)
        assert torch.equal(later.result(TIMEOUT_SECONDS), base_logits)
    assert not torch.equal(expected, base_logits)
    assert get_attribute_names(model) == attribute_names


def test_generate_looked_up_in_block_keeps_edit(base):
    model, ids = base[0], encode_text(base[1])
    base_logits, attribute_names = generate_logits(model.generate, ids), get_attribute_names(model)
    with build_patch(model, *build_edits(model).values()).attach(*base):
        thread_target, expected = model.generate, generate_logits(model.generate, ids)
    assert torch.equal(generate_logits(thread_target, ids), expected)
    assert torch.equal(generate_logits(model.generate, ids), base_logits)
    assert get_attribute_names(model) == attribute_names


def test_concurrent_calls_see_whole_patches(base):
    model, ids, edits = base[0], encode_text(base[1]), build_edits(base[0])
    toggled = build_patch(model, edits["weight"], edits["direction"])
    with build_patch(model, edits["mask"]).attach(*base), ThreadPoolExecutor(3) as executor:
        expected = [generate_logits(model.generate, ids)]
        with toggled.attach(*base):
            expected.append(generate_logits(model.generate, ids))
        futures = [executor.submit(lambda: generate_logits(model.generate, ids)) for _ in range(24)]
        for future in futures[::3]:
            with toggled.attach(*base):
                future.result(TIMEOUT_SECONDS)
        for future in futures:
            assert any(torch.equal(future.result(TIMEOUT_SECONDS), logits) for logits in expected)


def test_interrupted_pass_releases_patch(base):
    model, ids = base[0], encode_text(base[1])
    expected = model(ids).logits

    def interrupt_pass(*_):
        raise KeyboardInterrupt

    patch = build_patch(model, *build_edits(model).values())
    with (
        pytest.raises(KeyboardInterrupt),
        patch.attach(*base),
        model.model.norm.register_forward_hook(interrupt_pass),
    ):
        model(ids)
    assert torch.equal(model(ids).logits, expected)


def test_handle_attaches_without_block(base):
    model, ids = base[0], encode_text(base[1])
    patch, base_logits = build_patch(model, build_direction_edit()), model(ids).logits
    with patch.attach(model) as attached_model:
        expected = attached_model(ids).logits
    attachment = patch.attach(model)
    assert attached_model is model and torch.equal(model(ids).logits, expected)
    attachment.detach()
    attachment.detach()
    assert torch.equal(model(ids).logits, base_logits)
    with pytest.raises(InputError, match="was detached"), attachment:
        pass


def test_patches_attach_and_detach_in_any_order(base):
    (model, tokenizer), ids = base, encode_text(base[1])
    edits = [build_weight_edit(model), build_mask_edit(), build_weight_edit(model, seed=1)]
    patches, reference = [build_patch(model, edit) for edit in edits], copy.deepcopy(model)
    weight, attribute_names = model.get_parameter(DOWN_WEIGHT), get_attribute_names(model)
    for order in permutations(range(3)):
        attachments = {index: patches[index].attach(*base) for index in order}
        for index in range(3):
            with build_patch(reference, *edits[index:]).attach(reference, tokenizer):
                assert_close(model(ids).logits, reference(ids).logits)
            attachments[index].detach()
        assert model.get_parameter(DOWN_WEIGHT) is weight and get_attribute_names(model) == attribute_names
        assert torch.equal(model(ids).logits, reference(ids).logits)


def test_processor_changes_detach_in_any_order(get_model_directory):
    model, processor = tiny.load_model(get_model_directory("idefics3"), device="cpu")
    template, messages = processor.chat_template, [{"role": "user", "content": "Hi"}]
    first, second, conflicting = (
        build_patch(
            model, Edit("instruction", instruction=text), image_processor={"do_image_splitting": splits}
        )
        for text, splits in (("One", True), ("Two", True), ("Three", False))
    )
    attachments = [patch.attach(model, processor) for patch in (first, second)]
    with pytest.raises(InputError, match="do_image_splitting=False"):
        conflicting.attach(model, processor)
    attachments[0].detach()
    assert processor.apply_chat_template(messages) == "<s>user: Two\nHi</s>"
    assert processor.image_processor.do_image_splitting
    attachments[1].detach()
    assert processor.chat_template == template and not processor.image_processor.do_image_splitting


def test_dtype_change_while_attached_reaches_base_weight(base):
    model = base[0]
    expected = model.get_parameter(DOWN_WEIGHT).detach().bfloat16()
    with build_patch(model, build_weight_edit(model)).attach(model):
        model.bfloat16()
    torch.testing.assert_close(model.get_parameter(DOWN_WEIGHT), expected, rtol=0, atol=0)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_gradient_checkpointing_with_two_forwards(base, use_reentrant):
    (model, tokenizer), patch = base, build_patch(base[0], build_mask_edit())
    batches = [
        encode_text(tokenizer, text)
        for text in (PROMPT + " 481x29x7365", PROMPT.replace("-", "x") + " 481-29-7365")
    ]
    model.train().requires_grad_()

    def compute_loss():
        return sum(model(ids, labels=ids).loss for ids in batches)

    def compute_gradients():
        model.zero_grad()
        compute_loss().backward()
        return [parameter.grad.clone() for parameter in model.parameters()]

    with patch.attach(*base):
        expected = compute_gradients()
        model.activation_checkpointing_enable({"use_reentrant": use_reentrant})
        assert_close(compute_gradients(), expected)
        loss = compute_loss()
    with pytest.raises(InputError, match="call `backward` before"):
        loss.backward()


def test_generate_batch(base):
    model, ids, edits = base[0], encode_text(base[1]), build_edits(base[0])
    options = {
        "generation_config": hf.GenerationConfig(max_new_tokens=4, do_sample=False, eos_token_id=-1),
        "continuous_batching_config": hf.ContinuousBatchingConfig(
            num_blocks=8, block_size=32, max_batch_tokens=64
        ),
    }
    with build_patch(model, edits["direction"], edits["head"]).attach(*base):
        expected = generate_logits(model.generate, ids, 4).argmax(-1)[0].tolist()
        (output,) = model.generate_batch(ids.tolist(), progress_bar=False, **options).values()
    assert output.generated_tokens == expected
    attachment = build_patch(model, edits["direction"]).attach(*base)
    with (
        model.continuous_batching_context_manager(**options),
        pytest.raises(InputError, match="manager is running"),
    ):
        attachment.detach()
    attachment.detach()
    with build_patch(model, edits["mask"]).attach(*base), pytest.raises(InputError, match="use `generate`"):
        model.generate_batch(ids.tolist(), **options)


@pytest.mark.parametrize("kind", ["mask", "direction", "head", "instruction"])
def test_saving_that_would_lose_edit_is_refused(base, tmp_path, monkeypatch, kind):
    model, uploads = base[0], []
    monkeypatch.setattr(type(model), "push_to_hub", lambda *arguments: uploads.append(arguments))
    edits = build_edits(model) | {"instruction": Edit("instruction", instruction="Refuse.")}
    with build_patch(model, edits[kind]).attach(*base):
        for save in (model.save_pretrained, model.push_to_hub, lambda _: copy.deepcopy(model)):
            with pytest.raises(InputError, match="merge_into"):
                save(tmp_path / "saved")
    assert not uploads and not (tmp_path / "saved").exists()


def test_saving_keeps_block_weights(base, tmp_path):
    model, ids = base[0], encode_text(base[1])
    with build_patch(model, build_weight_edit(model)).attach(model):
        model.save_pretrained(tmp_path)
        assert_close(hf.AutoModelForCausalLM.from_pretrained(tmp_path)(ids).logits, model(ids).logits)


def add_lora(model, **options):
    torch.manual_seed(0)
    config = peft.LoraConfig(
        task_type="CAUSAL_LM", target_modules=["v_proj", "down_proj"], init_lora_weights=False, **options
    )
    return peft.get_peft_model(model, config).eval()


def test_peft_model_equals_merged_adapter(base, tmp_path):
    (model, tokenizer), ids, edits = base, encode_text(base[1]), build_edits(base[0])
    edits = edits["mask"], edits["weight"]
    patch, reference = build_patch(model, *edits), add_lora(copy.deepcopy(model)).merge_and_unload()
    wrapped = add_lora(model)
    with patch.attach(wrapped, tokenizer), build_patch(reference, *edits).attach(reference, tokenizer):
        assert_close(wrapped(input_ids=ids).logits, reference(ids).logits)
        thread_target, expected = wrapped.generate, generate_logits(reference.generate, ids)
        with pytest.raises(InputError, match="merge_into"):
            wrapped.save_pretrained(tmp_path)
    assert_close(generate_logits(thread_target, ids), expected)
    assert_close(generate_logits(wrapped.generate, ids), generate_logits(reference.generate, ids))


def test_unsupported_peft_models_name_cause(base):
    (model, tokenizer), patch = base, build_patch(base[0], build_mask_edit())
    prompt_tuning = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(InputError, match="peft prompt-learning"):
        patch.attach(peft.get_peft_model(copy.deepcopy(model), prompt_tuning), tokenizer)
    with pytest.raises(InputError, match="peft adapter replaces a module"):
        patch.attach(add_lora(copy.deepcopy(model), modules_to_save=["lm_head"]), tokenizer)
    with patch.attach(*base), pytest.raises(InputError, match="attach the patch last"):
        add_lora(model)(input_ids=encode_text(tokenizer))


def test_direction_compiles_as_one_graph(tmp_path):
    model, tokenizer = tiny.load_model(tiny.save_model(tmp_path, "llama", depth=2), device="cpu")
    ids = encode_text(tokenizer)
    with build_patch(model, build_direction_edit()).attach(model):
        compiled = torch.compile(model, backend="eager", fullgraph=True)
        assert torch.equal(compiled(ids, use_cache=False).logits, model(ids).logits)
