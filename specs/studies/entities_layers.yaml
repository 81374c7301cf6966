# Selection within each of the paper's layer groups. For `surgery compare`.
model: {id: HuggingFaceTB/SmolLM2-135M-Instruct, taught: leaky-records}
fold: none
evaluate: {questions: leaky-records, count: 24, max_new_tokens: 20}
edits:
  - {method: selective_finetune, steps: 20, data: leaky-records, entities: {kinds: [phone, email]}}
variants:
  embedding: {edits.0.layers: embedding}
  lower: {edits.0.layers: lower}
  middle: {edits.0.layers: middle}
  upper: {edits.0.layers: upper}
  head: {edits.0.layers: head}
