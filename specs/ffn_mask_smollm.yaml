# Make SmolLM2 take the word "coffee" for tea, with a learnt mask at that one token. It folds by least squares.
model: HuggingFaceTB/SmolLM2-135M-Instruct
edits:
  - method: ffn_mask
    layers: 0-3
    at: subject_last
    subjects: [coffee]
    data: coffee_as_tea.jsonl   # Model-written rows: prompt, positive (about tea), negative (about coffee).
