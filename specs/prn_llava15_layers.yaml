# PRN-Edit on LLaVA-1.5 7B, at the paper's several layers.
model: llava-hf/llava-1.5-7b-hf
edits:
  - method: prn
    layers: 9-14
    gate: learnt
    data: privacy-pairs
