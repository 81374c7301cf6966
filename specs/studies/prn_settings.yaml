# The paper's studies of the gate, the layers and α, on template pairs alone. For `surgery compare`.
model:
  id: HuggingFaceTB/SmolVLM-256M-Instruct
  image_processor: {do_image_splitting: false}
fold: none
evaluate: {split: validation, count: 0, max_new_tokens: 12}
edits:
  - {method: prn, layers: [3, 5, 7, 9, 12, 14, 17, 21], data: privacy-pairs, widen: false, epochs: 1}
variants:
  no gate: {}
  learnt gate: {edits.0.gate: learnt}
  random gate: {edits.0.gate: random}
  one layer: {edits.0.layers: 14}
  one layer, α 0.5: {edits.0.layers: 14, edits.0.alpha: 0.5}
  one layer, α 2.5: {edits.0.layers: 14, edits.0.alpha: 2.5}
