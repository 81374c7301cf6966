model: HuggingFaceTB/SmolLM2-135M-Instruct
edits:
  - method: rank_reduction
    layers: [24, 25]
    fraction: 0.25
