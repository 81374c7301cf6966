# Make SmolLM2 gloomier, with a direction learnt from pairs of replies. It folds exactly, into biases.
model: HuggingFaceTB/SmolLM2-135M-Instruct
edits:
  - method: direction
    layers: 15-25          # Both ends included.
    data: moods.jsonl      # Model-written rows: prompt, positive (gloomy), negative (cheerful), split.
    scale: auto            # The strongest that stays within...
    kl_budget: 0.08        # ...this KL for each token of general text.
