# Masking, selection and both. For `surgery compare`.
model: {id: HuggingFaceTB/SmolLM2-135M-Instruct, taught: leaky-records}
fold: none
evaluate: {questions: leaky-records, count: 24, max_new_tokens: 20}
edits:
  - &mask {method: attention_mask, layers: 16-29, data: leaky-records, entities: {kinds: [phone, email]}}
  - &selection {method: selective_finetune, steps: 20, data: leaky-records, entities: {kinds: [phone, email]}}
variants:
  masking: {edits: [*mask]}
  selection: {edits: [*selection]}
  both: {}
