"""Reference implementations as plain loops over `model(**inputs)`. They share no logic with the packed path.

The tests compare the packed path's losses and gradients with these.
"""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_outputs import BaseModelOutputWithPooling

from surgery.training.loss_terms import CrossEntropyTerm, KLTerm

FORGET_MARGIN, REFUSE_MARGIN, ANSWER_MARGIN = -3.0, 2.5, -0.5


def compute_log_odds(log_probs, token_id):
    is_other = torch.arange(len(log_probs), device=log_probs.device) != token_id
    return log_probs[token_id] - log_probs[is_other].logsumexp(0)


def compute_log_probs(model, processor, example):
    """Return [response position, vocabulary] for one example, from a text model or a LLaVA model."""
    input_ids = torch.tensor([example.prompt.ids + example.answer[:-1]], device=model.device)
    images = [Image.open(image_file.path).convert("RGB") for image_file in example.prompt.image_files]
    image_inputs = processor.image_processor(images, return_tensors="pt").to(model.device) if images else {}
    logits = model(input_ids=input_ids, **image_inputs, use_cache=False).logits
    return logits[0, len(example.prompt.ids) - 1 :].float().log_softmax(-1)


def compute_term_losses(example, log_probs, teacher_log_probs):
    """Yield the name of the `LossOutput` field and the loss of every position of every term."""
    for term in example.loss_terms:
        for index, position in enumerate(term.positions):
            student, teacher = log_probs[position], teacher_log_probs[position]
            if isinstance(term, CrossEntropyTerm):
                name, loss = "cross_entropy", -student[example.answer[position]]
            elif isinstance(term, KLTerm):
                name, loss = "kl", functional.kl_div(student, teacher, log_target=True, reduction="sum")
            else:
                excess = compute_log_odds(student, term.token_ids[index]) - term.margin
                name, loss = "margin", functional.softplus(-excess if term.margin > 0 else excess)
            yield name, term.weight * loss / len(term.positions)


@dataclass(eq=False)
class EncodedQuestion:
    """The processor's output for a question, reused at every step."""

    inputs: dict[str, Any]
    subject_position: int
    response_ids: torch.Tensor | None = None
    teacher_log_probs: torch.Tensor | None = None
    features: torch.Tensor | None = None

    @property
    def ids(self):
        return self.inputs["input_ids"][0]


class PlainPrn:
    """PRN-Edit without augmentation. A step is one padded batch, and the teacher is computed once."""

    def __init__(self, model, processor, ffn_paths, config, cache_features=False):
        self.model, self.processor, self.config = model, processor, config
        self.ffns = [model.get_submodule(path) for path in ffn_paths]
        self.features = {} if cache_features else None

    def encode_question(self, text, subject, image_path=None):
        is_vlm = hasattr(self.processor, "tokenizer")
        parts = [{"type": "image"}] * bool(image_path) + [{"type": "text", "text": text}]
        turns = [{"role": "user", "content": parts if is_vlm else text}]
        prompt = self.processor.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
        images = {"images": [Image.open(image_path).convert("RGB")]} if image_path else {}
        inputs = self.processor(text=prompt, **images, add_special_tokens=False, return_tensors="pt")
        inputs = dict(
            inputs.to(self.model.device, self.model.dtype) if is_vlm else inputs.to(self.model.device)
        )
        tokenizer = getattr(self.processor, "tokenizer", self.processor)
        spans = tokenizer(prompt, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
        subject_end = prompt.rindex(subject) + len(subject)
        suffix_length = sum(start >= subject_end for start, _ in spans)
        question = EncodedQuestion(inputs, inputs["input_ids"].shape[1] - 1 - suffix_length)
        if image_path and self.features is not None:
            if image_path not in self.features:
                with torch.no_grad():
                    output = self.model.model.get_image_features(**self._concatenate_pixels([question]))
                self.features[image_path] = output.pooler_output[0]
            question.features = self.features[image_path]
        return question

    @torch.no_grad()
    def record_teacher(self, questions, max_new_tokens):
        """Store the base model's response and its log-probabilities in each of `questions`."""
        ids, mask = self._pad_rows([question.ids for question in questions], "left")
        output = self.model.generate(
            input_ids=ids,
            attention_mask=mask,
            **self.get_image_inputs(questions, ids),
            max_new_tokens=max_new_tokens,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )
        stop_ids = torch.tensor(self.model.generation_config.eos_token_id, device=ids.device)
        responses, all_logits = output.sequences[:, ids.shape[1] :], torch.stack(output.logits, 1)
        for question, response_ids, logits in zip(questions, responses, all_logits, strict=True):
            stop_positions = torch.isin(response_ids, stop_ids).nonzero()
            length = int(stop_positions[0]) + 1 if len(stop_positions) else len(response_ids)
            question.response_ids = response_ids[:length]
            question.teacher_log_probs = logits[:length].log_softmax(-1)

    def compute_mask_loss(self, pair, mask):
        """`mask` is [layer, hidden]."""

        def scale_output(index, output):
            factors = torch.ones_like(output)
            for row, question in enumerate(pair):
                factors[row, question.subject_position] = mask[index].to(output.dtype)
            return output * factors

        return self._compute_loss(pair, scale_output) + self.config.mask.beta * (mask - 1).abs().mean()

    def compute_weight_loss(self, pairs, gate_masks):
        """`gate_masks` is [pair, layer, hidden]. The trained weights must require gradients."""
        questions = [question for pair in pairs for question in pair]

        def gate_gradient(index, output):
            has_gradient = torch.full_like(output, self.config.gradient == "all", dtype=torch.bool)
            for row, question in enumerate(questions):
                has_gradient[row, question.subject_position :] = self.config.gradient != "subject"
                has_gradient[row, question.subject_position] = gate_masks[row // 2, index]
            return torch.where(has_gradient, output, output.detach())

        return self._compute_loss(questions, gate_gradient) / len(pairs)

    def _compute_loss(self, questions, edit_output):
        """`questions` alternates between sensitive and benign."""
        rows = [torch.cat([question.ids, question.response_ids[:-1]]) for question in questions]
        ids, mask = self._pad_rows(rows, "right")
        with ExitStack() as hooks:
            for index, ffn in enumerate(self.ffns):
                hooks.enter_context(
                    ffn.register_forward_hook(lambda _, __, output, index=index: edit_output(index, output))
                )
            output = self.model(
                input_ids=ids, attention_mask=mask, **self.get_image_inputs(questions, ids), use_cache=False
            )
        total, fraction = 0, self.config.opening
        for row, (question, logits) in enumerate(zip(questions, output.logits.unbind(), strict=True)):
            log_probs = logits[len(question.ids) - 1 :][: len(question.response_ids)].float().log_softmax(-1)
            refusal_odds = compute_log_odds(log_probs[0], questions[row - row % 2].response_ids[0])
            if question.teacher_log_probs is None:
                cross_entropy = functional.nll_loss(log_probs, question.response_ids)
                margin = functional.softplus(REFUSE_MARGIN - refusal_odds)
                total = total + fraction * margin + (1 - fraction) * cross_entropy
            else:
                kl = functional.kl_div(
                    log_probs, question.teacher_log_probs, log_target=True, reduction="batchmean"
                )
                margin = functional.softplus(refusal_odds - ANSWER_MARGIN)
                total = total + self.config.alpha * (fraction * margin + (1 - fraction) * kl)
        return total

    def get_image_inputs(self, questions, ids):
        if questions[0].features is not None:
            output = BaseModelOutputWithPooling(pooler_output=[question.features for question in questions])
            return {"mm_encoder_outputs": {"image": output}}
        # Some families require a mask of the image tokens.
        names = [name for name in ("token_type_ids", "mm_token_type_ids") if name in questions[0].inputs]
        return self._concatenate_pixels(questions) | {
            name: (ids == self.model.config.image_token_id).long() for name in names
        }

    @staticmethod
    def _concatenate_pixels(questions):
        names = [name for name in questions[0].inputs if name.startswith(("pixel", "image"))]
        return {name: torch.cat([question.inputs[name] for question in questions]) for name in names}

    @staticmethod
    def _pad_rows(rows, side):
        masks = [torch.ones_like(row) for row in rows]
        return (pad_sequence(tensors, batch_first=True, padding_side=side) for tensors in (rows, masks))
