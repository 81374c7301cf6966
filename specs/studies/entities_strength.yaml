# The mask's strength. For `surgery compare`.
model: {id: HuggingFaceTB/SmolLM2-135M-Instruct, taught: leaky-records}
fold: none
evaluate: {questions: leaky-records, count: 24, max_new_tokens: 20}
edits:
  - {method: attention_mask, layers: 16-29, entities: {kinds: [phone, email]}}
variants:
  strength 0.25: {edits.0.strength: 0.25}
  strength 0.5: {edits.0.strength: 0.5}
  strength 0.75: {edits.0.strength: 0.75}
  strength 1.0: {edits.0.strength: 1.0}
