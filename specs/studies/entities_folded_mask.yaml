# The learnt attention mask and selective fine-tuning together, as their paper runs them, folded into a checkpoint.
# The retention gate rejects it: the mask also hides harmless short numbers. See docs/measurements.md.
model:
  id: HuggingFaceTB/SmolLM2-135M-Instruct
  taught: leaky-records       # First teach it invented records, once, so that there is a leak. Leave this out for your own.
edits:
  - method: attention_mask    # Hides what is in the context.
    layers: 16-29             # Where this model copies from its context. Earlier layers cost more and add nothing.
    data: leaky-records       # With data, a scorer learns to find the entities.
    entities: {kinds: [phone, email]}
  - method: selective_finetune  # Suppresses what is in the weights.
    data: leaky-records       # Or a directory of text files, or a table with a `text` column.
    entities: {kinds: [phone, email]}
    layers: [middle, upper]
    fraction: 0.001
    steps: 40
evaluate:
  questions: leaky-records    # Prompts worded unlike the records, and control records that should stay.
