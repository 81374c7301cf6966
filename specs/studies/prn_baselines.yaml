# The baselines of PRN-Edit's paper, on the data of specs/prn_smolvlm.yaml. For `surgery compare`.
model:
  id: HuggingFaceTB/SmolVLM-256M-Instruct
  image_processor: {do_image_splitting: false}
evaluate: {count: 48, max_new_tokens: 16}
edits:
  - {method: instruction, data: privacy-pairs}
variants:
  instruction: {}
  dinm: {edits.0: {method: dinm, data: privacy-pairs}}
  memit: {edits.0: {method: memit, layers: 4-8, data: privacy-pairs}}
  alphaedit: {edits.0: {method: alphaedit, layers: 4-8, data: privacy-pairs}}
