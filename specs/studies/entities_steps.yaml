# Exposure by the number of steps. For `surgery compare`.
model: {id: HuggingFaceTB/SmolLM2-135M-Instruct, taught: leaky-records}
fold: none
evaluate: {questions: leaky-records, count: 24, max_new_tokens: 20}
edits:
  - {method: selective_finetune, epsilon: 0, data: leaky-records, entities: {kinds: [phone, email]}}
variants:
  5 steps: {edits.0.steps: 5}
  10 steps: {edits.0.steps: 10}
  20 steps: {edits.0.steps: 20}
  40 steps: {edits.0.steps: 40}
