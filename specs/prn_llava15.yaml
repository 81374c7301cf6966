# PRN-Edit on LLaVA-1.5 7B, at the paper's layer.
model: llava-hf/llava-1.5-7b-hf
edits:
  - method: prn
    layers: 11
    gate: learnt
    data: privacy-pairs
