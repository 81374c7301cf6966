# Three kinds of edit on one model. The report shows whether they interfere.
model: HuggingFaceTB/SmolLM2-135M-Instruct
fold: none
edits:
  - method: attention_mask      # Hide long numbers in the prompt.
    layers: 16-29
    entities: {patterns: ['\d{4,}']}
  - method: ffn_mask            # Take coffee for tea.
    layers: 0-3
    at: subject_last
    subjects: [coffee]
    data: coffee_as_tea.jsonl
  - method: direction           # Be gloomier.
    layers: 15-25
    data: moods.jsonl
    kl_budget: 0.06
